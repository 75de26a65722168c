/* poolmgr. One sandbox's descriptors, and the reading of them. All that it sends is hostile. */
#include "poolmgr/pool/sandbox.h"

#include "base/text.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#define CHANNEL_READ_BYTES (4 * KIB)
#define CHANNEL_BULK_BYTES (256 * KIB)
/* With this much unsent, streams send no data. */
#define STREAMS_FULL_BYTES (512 * KIB)
/* A host call fits, with its name, and so does any frame of a stream. */
#define IDLE_MAX_BODY_BYTES (MIB + 64 * KIB)
/* More than a pipe or a socket can be made to hold. */
#define DRAIN_MAX_BYTES (2 * MIB)
#define MAX_UNSENT_BYTES (2 * FRAME_MAX_BODY_BYTES)
/* Far more than an agent can provoke between two of its reads. */
#define MAX_PROVOKED_BYTES (256 * KIB)
/* A burst of frames begins no sooner than this after the last. */
#define BURST_NS (4 * NS_PER_MS)
#define SMALL_READ_BYTES (4 * KIB)
#define CHATTY_PAUSE_NS NS_PER_MS
#define FULL_PAUSE_NS (4 * NS_PER_MS)
#define IDLE_PAUSE_NS (20 * NS_PER_MS)

enum {
	SMALL_READS_PER_PAUSE = 8,
	IDLE_READS_PER_PAUSE = 4,
	FRAMES_PER_BURST = 256,
	MAX_UNSENT_ANSWERS = 4096,
	REASON_BYTES = 1024,
};

#define TYPE(name) (UINT32_C(1) << FRAME_##name)

static const uint32_t types_from[SIDE_COUNT] = {
	[SIDE_AGENT] = TYPE(READY) | TYPE(BROKEN) | TYPE(DONE) | TYPE(OK) | TYPE(FAILED) |
		       TYPE(FILE) | TYPE(EXITED) | TYPE(CALL) | TYPE(SPARE),
	[SIDE_RUNTIME] = TYPE(READY) | TYPE(BROKEN) | TYPE(DONE) | TYPE(EXCEPTION) | TYPE(VALUE) |
			 TYPE(DISPLAY) | TYPE(SPARE) | TYPE(SYNC),
};

static int channel_fd(const struct sandbox *sandbox, enum side side)
{
	return sandbox->fds[side == SIDE_AGENT ? SANDBOX_AGENT : SANDBOX_RUNTIME];
}

static int pipe_fd(const struct sandbox *sandbox, enum std_stream stream)
{
	return sandbox->fds[stream == STREAM_OUT ? SANDBOX_STDOUT : SANDBOX_STDERR];
}

static bool is_dying(const struct sandbox *sandbox)
{
	return sandbox->state == SLOT_DYING;
}

/* Leased, with nothing asked of it: what it sends then is read slowly, and mostly dropped. */
static bool is_idle(const struct sandbox *sandbox)
{
	return sandbox->user && !sandbox->user->output && sandbox->answers_due == 0;
}

static void set_reading(struct event *event, bool reading)
{
	if (reading)
		event_add(event, NULL);
	else
		event_del(event);
}

static void set_channel_paused(struct sandbox_channel *channel, bool paused)
{
	if (channel->open && !channel->resting && paused != channel->paused)
		set_reading(&channel->readable, !paused);
	channel->paused = paused;
}

static void set_paused(struct sandbox *sandbox, bool pipes, bool channels)
{
	for (size_t i = 0; i < STREAM_COUNT && pipes != sandbox->pipes_paused; i++)
		if (sandbox->pipe_open[i])
			set_reading(&sandbox->pipes[i], !pipes);
	sandbox->pipes_paused = pipes;
	set_channel_paused(&sandbox->channels[SIDE_RUNTIME], channels);
	/* Streams are paced by their windows, and by count_frame. */
	set_channel_paused(&sandbox->channels[SIDE_AGENT],
			   channels && stream_set_is_empty(&sandbox->streams));
}

static void pause_reading(struct sandbox *sandbox, bool channels_too, uint64_t delay_ns)
{
	set_paused(sandbox, true, channels_too);
	sandbox->small_reads = sandbox->idle_reads = 0;
	timer_start(&sandbox->resume, delay_ns);
}

static void on_resume(void *sandbox)
{
	set_paused(sandbox, false, false);
}

static void count_idle_read(struct sandbox *sandbox)
{
	if (is_idle(sandbox) && ++sandbox->idle_reads >= IDLE_READS_PER_PAUSE)
		pause_reading(sandbox, true, IDLE_PAUSE_NS);
}

void sandbox_set_user(struct sandbox *sandbox, const struct sandbox_user *user, void *context)
{
	sandbox->user = user;
	sandbox->context = context;
	sandbox->small_reads = sandbox->idle_reads = 0;
	if (sandbox->pipes_paused && user->is_patient && user->is_patient(sandbox))
		pause_reading(sandbox, false, CHATTY_PAUSE_NS);
	else
		set_paused(sandbox, false, false);
}

void sandbox_note_startup_stderr(struct sandbox *sandbox, struct span data)
{
	(void)text_format(sandbox->startup_stderr, sizeof sandbox->startup_stderr, ": %.*s",
			  (int)data.size, data.data);
}

/* Returns how many bytes it read. */
static size_t read_pipe(struct sandbox *sandbox, enum std_stream stream)
{
	char space[LOOP_READ_BYTES];
	if (!sandbox->pipe_open[stream] || is_dying(sandbox))
		return 0;
	ssize_t size = read(pipe_fd(sandbox, stream), space, sizeof space);
	if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR)) {
		sandbox->pipe_open[stream] = false;
		event_del(&sandbox->pipes[stream]);
	}
	if (size <= 0)
		return 0;

	struct span data = { space, (size_t)size };
	if (sandbox->user && sandbox->user->output)
		sandbox->user->output(sandbox, stream, data);
	else if (sandbox_is_starting(sandbox) && stream == STREAM_ERR && !span_is(data, "\n"))
		sandbox_note_startup_stderr(sandbox, data);
	return data.size;
}

void sandbox_drain_output(struct sandbox *sandbox)
{
	for (enum std_stream stream = 0; stream < STREAM_COUNT; stream++)
		for (size_t total = 0, size = 1; size > 0 && total < DRAIN_MAX_BYTES; total += size)
			size = read_pipe(sandbox, stream);
}

static void on_pipe(evutil_socket_t fd, short events, void *context)
{
	struct sandbox *sandbox = context;
	const struct sandbox_user *user = sandbox->user;
	(void)events;
	if (user && user->is_full && user->is_full(sandbox)) {
		pause_reading(sandbox, false, FULL_PAUSE_NS);
		return;
	}
	size_t size =
		read_pipe(sandbox, fd == pipe_fd(sandbox, STREAM_OUT) ? STREAM_OUT : STREAM_ERR);
	if (is_dying(sandbox))
		return;
	/* Waking for each short line would slow the writer too: let some gather. */
	sandbox->small_reads = size < SMALL_READ_BYTES ? sandbox->small_reads + 1 : 0;
	if (is_idle(sandbox))
		count_idle_read(sandbox);
	else if (sandbox->small_reads >= SMALL_READS_PER_PAUSE)
		pause_reading(sandbox, false, CHATTY_PAUSE_NS);
}

static void fail(struct sandbox *sandbox, const char *reason)
{
	if (is_dying(sandbox))
		return;
	sandbox->dead = sandbox->agent_ended = true;
	if (sandbox->user) {
		sandbox->user->broken(sandbox, reason);
		return;
	}
	char text[REASON_BYTES];
	sandbox_drain_output(sandbox);
	(void)text_format(text, sizeof text, "%s%s", reason, sandbox->startup_stderr);
	sandbox->set->handlers->failed(sandbox, text);
}

static int take_unleased_frame(struct sandbox *sandbox, enum side side, struct frame frame)
{
	struct sandbox_channel *channels = sandbox->channels;
	if (frame.type == FRAME_BROKEN) {
		char reason[REASON_BYTES];
		struct span text = frame_take(&frame);
		(void)text_format(reason, sizeof reason, "%.*s", (int)text.size, text.data);
		fail(sandbox, reason);
		return 0;
	}
	if (frame.type == FRAME_EXITED) {
		sandbox_drain_channels(sandbox);
		fail(sandbox, "a sandbox's interpreter ended before use");
		return 0;
	}
	if (frame.type != FRAME_READY || channels[side].ready)
		return -EBADMSG;
	channels[side].ready = true;
	if (channels[SIDE_AGENT].ready &&
	    (channels[SIDE_RUNTIME].ready || (sandbox->made_with & MAKE_WITH_IMAGE))) {
		sandbox_drain_output(sandbox);
		set_paused(sandbox, true, false);
		sandbox->set->handlers->ready(sandbox);
	}
	return 0;
}

static size_t unsent(const struct sandbox_channel *channel)
{
	return channel->backlog.size + channel->out.size;
}

/* One that could go on without reading would make all that it is sent pile up here. */
static bool has_skipped_reading(const struct sandbox *sandbox, enum side side, enum frame_type type)
{
	size_t size = unsent(&sandbox->channels[side]);
	if (side == SIDE_RUNTIME)
		return type == FRAME_DONE && size > 0;
	return sandbox->provoked_bytes > MAX_PROVOKED_BYTES ||
	       (sandbox->answers_due == 0 && size > MAX_UNSENT_BYTES);
}

/* Windows bound a stream's bytes but not its frames, and no job's limit counts them. */
static void count_frame(struct sandbox *sandbox)
{
	struct sandbox_channel *channel = &sandbox->channels[SIDE_AGENT];
	if (++sandbox->burst_frames < FRAMES_PER_BURST)
		return;
	uint64_t now_ns = clock_now_ns();
	sandbox->burst_frames = 0;
	sandbox->burst_ns = max_u64(now_ns, sandbox->burst_ns + BURST_NS);
	channel->resting = true;
	event_del(&channel->readable);
	timer_start(&sandbox->rest, sandbox->burst_ns - now_ns);
}

static int take_frame(struct sandbox *sandbox, enum side side, struct frame frame)
{
	bool is_of_stream = frame.type >= FRAME_OPEN && side == SIDE_AGENT && sandbox->user;
	if (is_of_stream || (side == SIDE_AGENT && is_idle(sandbox)))
		count_frame(sandbox);
	if (is_of_stream)
		return has_skipped_reading(sandbox, side, frame.type)
			       ? -EBADMSG
			       : stream_set_take(&sandbox->streams, frame);
	uint32_t types = types_from[side] | (sandbox_is_one_process(sandbox) ? TYPE(EXCEPTION) : 0);
	if (frame.type > FRAME_SYNC || !(types & UINT32_C(1) << frame.type))
		return -EBADMSG;
	if (!sandbox->user)
		return take_unleased_frame(sandbox, side, frame);
	if (frame.type == FRAME_BROKEN ||
	    (frame.type == FRAME_READY && sandbox->channels[side].ready))
		return -EBADMSG;
	sandbox->channels[side].ready |= frame.type == FRAME_READY;
	if (frame.type == FRAME_OK || frame.type == FRAME_FAILED) {
		/* The last answer ends the loans, so it must not come before they have been
		 * written. */
		if (sandbox->answers_due == 0 ||
		    (sandbox->answers_due == 1 && sandbox->channels[SIDE_AGENT].backlog.loans > 0))
			return -EBADMSG;
		sandbox->answers_due--;
	}
	if (has_skipped_reading(sandbox, side, frame.type))
		return -EBADMSG;
	return sandbox->user->frame(sandbox, side, frame);
}

/* Takes the next frame, or drops it. Returns 1, or 0 if more must arrive, or -errno. */
static int take_next(struct sandbox *sandbox, enum side side)
{
	struct sandbox_channel *channel = &sandbox->channels[side];
	struct span rest = inbox_unread(&channel->in);
	struct frame frame;
	ssize_t size = frame_parse(rest, FRAME_MAX_BODY_BYTES, &frame);
	if (size >= (ssize_t)BACKLOG_LEAST_LOAN_BYTES) {
		channel->large_frame = inbox_detach(&channel->in, (size_t)size);
		if (frame_parse(buf_span(&channel->large_frame), FRAME_MAX_BODY_BYTES, &frame) <= 0)
			return -ENOMEM;
	} else if (size > 0) {
		inbox_take(&channel->in, (size_t)size);
	}
	if (size > 0) {
		int rc = take_frame(sandbox, side, frame);
		discards_add(&sandbox->set->loop->discards, &channel->large_frame);
		return rc < 0 ? rc : 1;
	}
	if (size < 0 || (sandbox->user && !is_idle(sandbox)) ||
	    frame_parse(rest, IDLE_MAX_BODY_BYTES, &frame) == 0)
		return (int)size;
	uint32_t body_size;
	memcpy(&body_size, rest.data, sizeof body_size);
	channel->skip = FRAME_HEADER_BYTES + le32toh(body_size) - rest.size;
	inbox_take(&channel->in, rest.size);
	return 0;
}

struct buf sandbox_keep_frame(struct sandbox *sandbox, enum side side)
{
	struct buf kept = sandbox->channels[side].large_frame;
	sandbox->channels[side].large_frame = (struct buf){ 0 };
	return kept;
}

static void take_frames(struct sandbox *sandbox, enum side side)
{
	struct sandbox_channel *channel = &sandbox->channels[side];
	struct inbox *in = &channel->in;
	channel->skip -= inbox_take(in, min_u64(channel->skip, inbox_unread(in).size)).size;
	int rc = 1;
	channel->dispatching = true;
	while (rc > 0 && !channel->resting && !is_dying(sandbox))
		rc = take_next(sandbox, side);
	if (rc < 0) {
		sandbox->set->loop->counters.of[COUNTER_SANDBOX_VIOLATIONS]++;
		fail(sandbox, "the sandbox wrote nonsense to its control channel");
	}
	channel->dispatching = false;
	inbox_trim(in, CHANNEL_READ_BYTES);
}

static void on_rested(void *context)
{
	struct sandbox *sandbox = context;
	struct sandbox_channel *channel = &sandbox->channels[SIDE_AGENT];
	channel->resting = false;
	set_reading(&channel->readable, channel->open && !channel->paused);
	take_frames(sandbox, SIDE_AGENT);
}

/* Returns how many bytes it read. A plain read drops any descriptor that was sent along. */
static size_t read_channel(struct sandbox *sandbox, enum side side)
{
	struct sandbox_channel *channel = &sandbox->channels[side];
	if (!channel->open || channel->dispatching || is_dying(sandbox))
		return 0;
	bool is_bulk = inbox_unread(&channel->in).size + channel->skip > 0;
	ssize_t size = inbox_read(&channel->in, channel_fd(sandbox, side),
				  is_bulk ? CHANNEL_BULK_BYTES : CHANNEL_READ_BYTES);
	if (size > 0) {
		take_frames(sandbox, side);
		return (size_t)size;
	}
	if (size == -ENOMEM)
		fail(sandbox, "the daemon is out of memory");
	if (size == -ENOMEM || size == -EAGAIN)
		return 0;
	channel->open = false;
	event_del(&channel->readable);
	/* Code may close the runtime's socket and go on; only the agent knows when it has ended. */
	if (side == SIDE_AGENT) {
		sandbox->dead = sandbox->agent_ended = true;
		sandbox_drain_channels(sandbox);
		fail(sandbox, "the sandbox's init ended");
	}
	return 0;
}

void sandbox_drain_channels(struct sandbox *sandbox)
{
	const enum side order[] = { SIDE_RUNTIME, SIDE_AGENT };
	for (size_t i = 0; i < (sandbox->user ? 1 : ARRAY_LEN(order)); i++)
		for (size_t total = 0, size = 1; size > 0 && total < DRAIN_MAX_BYTES; total += size)
			size = read_channel(sandbox, order[i]);
}

void sandbox_forget_runtime(struct sandbox *sandbox)
{
	struct sandbox_channel *channel = &sandbox->channels[SIDE_RUNTIME];
	inbox_free(&channel->in);
	backlog_free(&channel->backlog);
	buf_free(&channel->out);
	channel->skip = 0;
	channel->ready = false;
	if (cgroup_has_guest(&sandbox->cgroup))
		(void)send(sandbox->cgroup.fds[CGROUP_GUEST_LIMITS], &(char){ RELAY_DROP_JOBS }, 1,
			   MSG_DONTWAIT | MSG_NOSIGNAL);
}

void sandbox_trim_buffers(struct sandbox *sandbox)
{
	for (enum side side = 0; side < SIDE_COUNT; side++)
		if (sandbox->channels[side].in.bytes.capacity > 2 * IDLE_MAX_BODY_BYTES)
			take_frames(sandbox, side);
}

static void on_channel(evutil_socket_t fd, short events, void *context)
{
	struct sandbox *sandbox = context;
	enum side side = fd == channel_fd(sandbox, SIDE_AGENT) ? SIDE_AGENT : SIDE_RUNTIME;
	if (events & EV_WRITE) {
		(void)sandbox_flush(sandbox, side);
		return;
	}
	bool was_idle = is_idle(sandbox) &&
			(side == SIDE_RUNTIME || stream_set_is_empty(&sandbox->streams));
	read_channel(sandbox, side);
	if (was_idle)
		count_idle_read(sandbox);
}

static ssize_t write_channel(void *context, struct span bytes)
{
	const int *fd = context;
	ssize_t size = send(*fd, bytes.data, min_u64(bytes.size, LOOP_WRITE_BYTES), MSG_NOSIGNAL);
	return size < 0 && (errno == EAGAIN || errno == EINTR) ? 0 : or_errno(size);
}

static void flush_streams(struct deferred *deferred);

int sandbox_flush(struct sandbox *sandbox, enum side side)
{
	struct sandbox_channel *channel = &sandbox->channels[side];
	int fd = channel_fd(sandbox, side);
	/* What was lent to a dying one may be gone. */
	ssize_t rc = is_dying(sandbox)
			     ? -EPIPE
			     : backlog_write(&channel->backlog, &channel->out, write_channel, &fd);
	if (rc > 0 && side == SIDE_AGENT)
		sandbox->provoked_bytes -= min_u64(sandbox->provoked_bytes, (uint64_t)rc);
	if (rc > 0 && sandbox->streams.has_waiting && unsent(channel) < STREAMS_FULL_BYTES)
		loop_defer_first(sandbox->set->loop, &sandbox->flushing, flush_streams);
	if (rc >= 0 && unsent(channel) > 0)
		return event_add(&channel->writable, NULL) < 0 ? -ENOMEM : 0;
	backlog_free(&channel->backlog);
	if (channel->out.capacity > CHANNEL_READ_BYTES || rc < 0)
		buf_free(&channel->out);
	if (side == SIDE_AGENT)
		sandbox->unsent_answers = 0;
	return rc < 0 ? (int)rc : 0;
}

static void flush_streams(struct deferred *deferred)
{
	struct sandbox *sandbox = CONTAINER_OF(deferred, struct sandbox, flushing);
	if (is_dying(sandbox))
		return;
	stream_set_resume(&sandbox->streams);
	if (sandbox_flush(sandbox, SIDE_AGENT) == -ENOMEM)
		fail(sandbox, "the daemon is out of memory");
}

/* All that a turn has for the streams goes in one write. */
static void send_stream_frame(struct stream_set *set, const struct buf *head, struct span rest)
{
	struct sandbox *sandbox = CONTAINER_OF(set, struct sandbox, streams);
	struct sandbox_channel *channel = &sandbox->channels[SIDE_AGENT];
	channel->out.failed |= head->failed;
	buf_append(&channel->out, head->data, head->size);
	buf_append(&channel->out, rest.data, rest.size);
	if (channel->dispatching && rest.size == 0)
		sandbox->provoked_bytes += head->size;
	set_channel_paused(channel, false);
	loop_defer_first(sandbox->set->loop, &sandbox->flushing, flush_streams);
}

static bool is_full_for_streams(struct stream_set *set)
{
	return unsent(&CONTAINER_OF(set, struct sandbox, streams)->channels[SIDE_AGENT]) >=
	       STREAMS_FULL_BYTES;
}

bool sandbox_is_jammed(const struct sandbox *sandbox)
{
	return unsent(&sandbox->channels[SIDE_AGENT]) > FRAME_MAX_BODY_BYTES + 16 * MIB;
}

void sandbox_end_frame_with(struct sandbox *sandbox, size_t mark, struct span field)
{
	struct sandbox_channel *channel = &sandbox->channels[SIDE_AGENT];
	frame_end_before(&channel->out, mark, field.size);
	backlog_lend(&channel->backlog, &channel->out, field);
}

int sandbox_answer(struct sandbox *sandbox, uint64_t number, bool succeeded, struct span text)
{
	struct sandbox_channel *channel = &sandbox->channels[SIDE_AGENT];
	if (++sandbox->unsent_answers > MAX_UNSENT_ANSWERS || unsent(channel) > MAX_UNSENT_BYTES)
		return -EBADMSG;
	size_t mark = frame_begin(&channel->out, FRAME_ANSWER);
	frame_add_number(&channel->out, number);
	frame_add_number(&channel->out, succeeded);
	frame_add(&channel->out, text);
	frame_end(&channel->out, mark);
	/* Sent on the next turn, so that a flood of calls costs one write. */
	event_add(&channel->writable, NULL);
	return 0;
}

void sandbox_kill(struct sandbox *sandbox)
{
	if (!sandbox->killed && sandbox->fds[SANDBOX_PIDFD] >= 0)
		(void)syscall(SYS_pidfd_send_signal, sandbox->fds[SANDBOX_PIDFD], SIGKILL, NULL, 0);
	sandbox->killed = sandbox->dead = true;
}

void sandbox_destroy(struct sandbox *sandbox)
{
	if (!is_dying(sandbox))
		sandbox_kill(sandbox);
	sandbox_give_back(sandbox);
}

void sandbox_give_back(struct sandbox *sandbox)
{
	if (is_dying(sandbox))
		return;
	sandbox->dead = true;
	sandbox->user = NULL;
	sandbox->since_ns = clock_now_ns();
	sandbox->set->handlers->dying(sandbox);
	stream_set_close(&sandbox->streams, -ESHUTDOWN);
}

struct sandbox *sandbox_new(struct sandbox_set *set, uint64_t zygote_id)
{
	static const struct stream_transport transport = { send_stream_frame, is_full_for_streams };
	struct sandbox *sandbox = calloc(1, sizeof *sandbox);
	if (!sandbox)
		return NULL;
	stream_set_init(&sandbox->streams, &transport, STREAM_END_OUTER);
	sandbox->set = set;
	sandbox->since_ns = clock_now_ns();
	for (size_t i = 0; i < ARRAY_LEN(sandbox->fds); i++)
		sandbox->fds[i] = -1;
	id_map_add(&set->by_serial, &sandbox->by_serial, zygote_id,
		   loop_new_id(set->loop, 's', sandbox->id));
	return sandbox;
}

struct sandbox *sandbox_find(const struct sandbox_set *set, uint64_t zygote_id, uint64_t serial)
{
	struct id_entry *entry = id_map_find(&set->by_serial, zygote_id, serial);
	return entry ? CONTAINER_OF(entry, struct sandbox, by_serial) : NULL;
}

static bool watch(struct sandbox *sandbox, struct event *event, int fd, event_callback_fn callback)
{
	event_assign(event, sandbox->set->loop->base, fd, EV_READ | EV_PERSIST, callback, sandbox);
	return fd >= 0 && io_set_nonblocking(fd, true) == 0 && event_add(event, NULL) == 0;
}

int sandbox_attach(struct sandbox *sandbox, struct control_message *message)
{
	const uint32_t needed = 1U << SANDBOX_PIDFD | 1U << SANDBOX_AGENT | 1U << SANDBOX_STDOUT |
				1U << SANDBOX_STDERR;
	const struct sandbox_info *info = &message->control.sandbox;
	if ((info->present & needed) != needed || info->present >> SANDBOX_FD_COUNT ||
	    message->fd_count != (size_t)__builtin_popcount(info->present))
		return -EMFILE;

	for (size_t i = 0, next = 0; i < SANDBOX_FD_COUNT; i++) {
		int *fd = i < SANDBOX_CGROUP ? &sandbox->fds[i]
					     : &sandbox->cgroup.fds[i - SANDBOX_CGROUP];
		*fd = info->present & 1U << i ? fd_move(&message->fds[next++]) : -1;
	}
	sandbox->info = *info;
	sandbox->cgroup.version = (enum cgroup_version)info->cgroup_version;
	sandbox->attached = true;
	sandbox->set->rootless = info->host_uid == getuid();

	bool watched = true;
	timer_init(&sandbox->resume, sandbox->set->loop->base, on_resume, sandbox);
	timer_init(&sandbox->rest, sandbox->set->loop->base, on_rested, sandbox);
	for (enum std_stream stream = 0; stream < STREAM_COUNT; stream++) {
		sandbox->pipe_open[stream] =
			watch(sandbox, &sandbox->pipes[stream], pipe_fd(sandbox, stream), on_pipe);
		watched &= sandbox->pipe_open[stream];
	}
	for (enum side side = 0; side < SIDE_COUNT; side++) {
		struct sandbox_channel *channel = &sandbox->channels[side];
		int fd = channel_fd(sandbox, side);
		channel->backlog.discards = &sandbox->set->loop->discards;
		event_assign(&channel->writable, sandbox->set->loop->base, fd, EV_WRITE, on_channel,
			     sandbox);
		channel->open = watch(sandbox, &channel->readable, fd, on_channel);
		channel->ready = fd < 0;
		watched &= channel->open || fd < 0;
	}
	return watched ? 0 : -EMFILE;
}
