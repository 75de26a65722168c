/* Stands in for every process that poolmgr talks to, but its clients. */
#include "tests/unit/rig/fake_host.h"

#include "base/io.h"
#include "base/text.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>

enum {
	AGENT,
	RUNTIME
};

static void pair(int type, int *ret_ours, int *ret_theirs)
{
	int fds[2];
	int rc = socketpair(AF_UNIX, type | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, fds);
	CHECK(rc == 0);
	*ret_ours = fds[0];
	*ret_theirs = fds[1];
}

static void tell(int fd, struct control message, int *fds, size_t count)
{
	(void)io_send_fds(fd, &message, control_size(&message), fds, count);
	for (size_t i = 0; i < count; i++)
		fd_close(&fds[i]);
}

/* Returns its size, 0 at the end, or -errno. */
static ssize_t hear(int fd, struct control *ret)
{
	int fds[IO_MAX_FDS];
	size_t count = 0;
	ssize_t size = io_receive_fds(fd, ret, sizeof *ret, fds, &count);
	for (size_t i = 0; size > 0 && i < count; i++)
		fd_close(&fds[i]);
	return size;
}

static void die(struct fake_sandbox *sandbox)
{
	sandbox->code[0] = '\0';
	for (size_t i = 0; i < 2; i++) {
		fd_close(&sandbox->channels[i]);
		fd_close(&sandbox->pipes[i]);
	}
}

static void remove_sandbox(struct fake_host *host, struct fake_sandbox *sandbox)
{
	die(sandbox);
	for (size_t i = 0; i < 2; i++) {
		inbox_free(&sandbox->in[i]);
		buf_free(&sandbox->out[i]);
	}
	fd_close(&sandbox->cpu_fd);
	TAILQ_REMOVE(&host->sandboxes, sandbox, next);
	free(sandbox);
}

static void say(struct buf *out, enum frame_type type, uint64_t number)
{
	size_t mark = frame_begin(out, type);
	frame_add_number(out, number);
	frame_end(out, mark);
}

static void end_job(struct fake_sandbox *sandbox, uint64_t wait_status)
{
	say(&sandbox->out[RUNTIME], FRAME_DONE, wait_status);
	sandbox->code[0] = '\0';
}

void fake_host_finish(struct fake_sandbox *sandbox)
{
	end_job(sandbox, 0);
}

void fake_host_say(struct fake_sandbox *sandbox, enum frame_type type)
{
	say(&sandbox->out[AGENT], type, 0);
}

static void add_zeroes(struct buf *out, size_t count)
{
	AUTO_FREE char *zeroes = calloc(1, count + 1);
	CHECK(zeroes);
	frame_add(out, (struct span){ zeroes, count });
}

static void say_value(const struct fake_host *host, struct buf *out)
{
	size_t mark = frame_begin(out, FRAME_VALUE);
	frame_add(out, span_of("image/png"));
	add_zeroes(out, host->value_bytes);
	frame_add(out, span_of("no type"));
	add_zeroes(out, host->junk_bytes);
	frame_end(out, mark);
}

static void start_job(struct fake_host *host, struct fake_sandbox *sandbox, struct frame frame)
{
	struct frame_job job;
	frame_take_job(&frame, &job);
	/* A sandbox serves one request or one lease, and one job at a time. */
	CHECK(!frame.bad && !sandbox->code[0] &&
	      (sandbox->jobs == 0 || (job.flags & JOB_IN_LEASE)));
	if (job.kind == JOB_SPARE) {
		say(&sandbox->out[RUNTIME], FRAME_SPARE, 0);
		return;
	}
	sandbox->jobs++;
	sandbox->unprinted_bytes = span_is(job.code, "flood") ? host->flood_bytes : 0;
	host->job_count++;
	(void)text_format(sandbox->code, sizeof sandbox->code, "%.*s", (int)job.code.size,
			  job.code.data);
	if (span_is(job.code, "quick")) {
		(void)io_write_all(sandbox->pipes[0], job.code.data, job.code.size);
		end_job(sandbox, 0);
	} else if (span_is(job.code, "bulky")) {
		say_value(host, &sandbox->out[RUNTIME]);
		end_job(sandbox, 0);
	} else if (span_is(job.code, "exit")) {
		fake_host_say(sandbox, FRAME_EXITED);
		sandbox->code[0] = '\0';
	} else if (span_is(job.code, "crash")) {
		die(sandbox);
	} else if (span_is(job.code, "garbage")) {
		say(&sandbox->out[RUNTIME], FRAME_PUT, 0);
	}
}

static void answer(struct fake_host *host, struct fake_sandbox *sandbox, struct frame frame)
{
	struct buf *out = &sandbox->out[AGENT];
	size_t mark = frame_begin(out, FRAME_OK);
	if (frame.type == FRAME_GET) {
		frame_add_number(out, host->file_bytes);
		add_zeroes(out, host->file_bytes);
	} else if (frame.type != FRAME_LIST) {
		frame_add_number(out, 0);
	}
	frame_end(out, mark);
	host->interrupt_count += frame.type == FRAME_INTERRUPT;
	if (frame.type == FRAME_INTERRUPT && strcmp(sandbox->code, "slow") == 0)
		end_job(sandbox, SIGINT);
}

void fake_host_use_cpu(struct fake_sandbox *sandbox, unsigned total_ms)
{
	char text[32];
	(void)text_format(text, sizeof text, "%u000000\n", total_ms);
	ssize_t size = sandbox->cpu_fd < 0 ? 1 : pwrite(sandbox->cpu_fd, text, strlen(text), 0);
	CHECK(size > 0);
}

/* A frame of the agent's, of numbers alone. */
#define TELL(sandbox, type, ...) \
	say_numbers(&(sandbox)->out[AGENT], type, (const uint64_t[]){ __VA_ARGS__ }, \
		    sizeof((uint64_t[]){ __VA_ARGS__ }) / sizeof(uint64_t))

static void say_numbers(struct buf *out, enum frame_type type, const uint64_t *numbers,
			size_t count)
{
	size_t mark = frame_begin(out, type);
	for (size_t i = 0; i < count; i++)
		frame_add_number(out, numbers[i]);
	frame_end(out, mark);
}

static void take_offer(struct fake_host *host, struct fake_sandbox *sandbox, struct frame frame)
{
	uint64_t id = sandbox->last_stream = frame_take_number(&frame);
	uint64_t kind = frame_take_number(&frame);
	(void)frame_take_number(&frame);
	bool with_memory = frame_take_number(&frame) & SAVE_MEMORY;
	if (kind == OPEN_LOAD) {
		CHECK(sandbox->jobs == 0 && sandbox->load_stream == 0);
		sandbox->load_stream = id;
		host->load_count++;
		TELL(sandbox, FRAME_WINDOW, id, KIB);
	} else if (kind == OPEN_SAVE) {
		TELL(sandbox, FRAME_DATA, id, PART_FILES, 0);
		if (with_memory)
			TELL(sandbox, FRAME_DATA, id, PART_MEMORY, 0);
		TELL(sandbox, FRAME_CLOSE, id, 0, with_memory ? SAVED_MEMORY : 0, 0, 0);
	}
}

static void end_load(const struct fake_host *host, struct fake_sandbox *sandbox)
{
	fake_host_use_cpu(sandbox, host->load_cpu_ms);
	if (host->loads == LOADS_CRASH)
		die(sandbox);
	if (host->loads == LOADS_HANG || host->loads == LOADS_CRASH)
		return;
	if (host->loads == LOADS_CALL || host->loads == LOADS_EXIT)
		TELL(sandbox, host->loads == LOADS_CALL ? FRAME_CALL : FRAME_EXITED, 0, 0, 0);
	if (sandbox->has_image)
		say(&sandbox->out[RUNTIME], FRAME_READY, 0);
	TELL(sandbox, FRAME_CLOSE, sandbox->load_stream, host->loads == LOADS_STALE ? ESTALE : 0);
}

static bool serve_channel(struct fake_host *host, struct fake_sandbox *sandbox, size_t side)
{
	struct inbox *in = &sandbox->in[side];
	struct buf *out = &sandbox->out[side];
	ssize_t size = sandbox->channels[side] < 0 || host->sandboxes_are_deaf
			       ? -EAGAIN
			       : inbox_read(in, sandbox->channels[side], MIB);
	bool is_busy = size != -EAGAIN;
	if (size <= 0 && is_busy)
		die(sandbox);
	struct frame frame;
	while (sandbox->channels[side] >= 0 && !(side == AGENT && host->agents_hang) &&
	       (size = frame_parse(inbox_unread(in), FRAME_MAX_BODY_BYTES, &frame)) > 0) {
		inbox_take(in, (size_t)size);
		is_busy = true;
		if (frame.type == FRAME_JOB)
			start_job(host, sandbox, frame);
		else if (frame.type == FRAME_RESTART)
			say(&sandbox->out[RUNTIME], FRAME_READY, 0);
		else if (frame.type == FRAME_OPEN)
			take_offer(host, sandbox, frame);
		else if (frame.type == FRAME_EOF &&
			 frame_take_number(&frame) == sandbox->load_stream)
			end_load(host, sandbox);
		else if (side == AGENT && frame.type < FRAME_OPEN && frame.type != FRAME_ANSWER &&
			 frame.type != FRAME_DISCARD)
			answer(host, sandbox, frame);
	}
	size = out->size > 0 ? send(sandbox->channels[side], out->data, out->size, MSG_NOSIGNAL)
			     : 0;
	if (size > 0)
		buf_consume(out, (size_t)size);
	return is_busy || size > 0;
}

static bool print_some(struct fake_sandbox *sandbox)
{
	static const char noise[48 * KIB];
	size_t wanted = min_u64(sandbox->unprinted_bytes, sizeof noise);
	ssize_t size = wanted > 0 ? send(sandbox->pipes[0], noise, wanted, MSG_NOSIGNAL) : 0;
	sandbox->unprinted_bytes -= size > 0 ? (size_t)size : 0;
	return size > 0;
}

/* Limits that take any value, and a counter of CPU. Returns how many descriptors it adds. */
static size_t add_cgroup(struct fake_sandbox *sandbox, struct sandbox_info *info, int *fds)
{
	static const enum cgroup_file files[] = { CGROUP_MEMORY_LIMIT, CGROUP_PIDS_LIMIT,
						  CGROUP_CPU_LIMIT, CGROUP_CPU_USED };
	for (size_t i = 0; i < ARRAY_LEN(files); i++) {
		info->present |= 1U << (SANDBOX_CGROUP + files[i]);
		fds[i] = memfd_create("cgroup", MFD_CLOEXEC);
	}
	info->cgroup_version = CGROUP_V1;
	sandbox->cpu_fd = fcntl(fds[ARRAY_LEN(files) - 1], F_DUPFD_CLOEXEC, 0);
	return ARRAY_LEN(files);
}

static void make_sandbox(struct fake_host *host, struct fake_zygote *zygote, uint64_t serial,
			 bool has_image)
{
	struct control made = { .type = CONTROL_FAILED, .serial = serial, .text = "no room" };
	if (host->sandboxes_fail) {
		zygote->failed_serial = serial;
		if (!host->failures_are_silent)
			tell(zygote->fd, made, NULL, 0);
		made.type = CONTROL_DIED;
		if (!host->failures_linger)
			tell(zygote->fd, made, NULL, 0);
		return;
	}
	struct fake_sandbox *sandbox = calloc(1, sizeof *sandbox);
	CHECK(sandbox);
	sandbox->zygote = zygote->id;
	sandbox->serial = serial;
	sandbox->has_image = has_image;
	sandbox->cpu_fd = -1;
	TAILQ_INSERT_TAIL(&host->sandboxes, sandbox, next);
	/* No process stands behind it, so a kill shows here only as the closing of its channels. */
	int fds[SANDBOX_FD_COUNT] = { [SANDBOX_PIDFD] = open("/dev/null", O_RDONLY | O_CLOEXEC) };
	for (size_t i = 0; i < 2; i++) {
		pair(SOCK_STREAM, &sandbox->channels[i], &fds[SANDBOX_AGENT + i]);
		pair(SOCK_STREAM, &sandbox->pipes[i], &fds[SANDBOX_STDOUT + i]);
		if (i == AGENT || !has_image)
			frame_end(&sandbox->out[i], frame_begin(&sandbox->out[i], FRAME_READY));
	}
	made.type = CONTROL_SANDBOX;
	made.sandbox.present = (1U << SANDBOX_SCRATCH) - 1;
	made.sandbox.flags =
		SANDBOX_DIRECT | SANDBOX_RUNS_CELLS | (has_image ? SANDBOX_HAS_IMAGE : 0);
	size_t count = SANDBOX_SCRATCH;
	if (host->has_cgroups)
		count += add_cgroup(sandbox, &made.sandbox, fds + count);
	tell(zygote->fd, made, fds, count);
}

static void remove_zygote(struct fake_host *host, struct fake_zygote *zygote)
{
	struct fake_sandbox *sandbox;
	TAILQ_FOREACH(sandbox, &host->sandboxes, next)
		if (sandbox->zygote == zygote->id)
			die(sandbox);
	fd_close(&zygote->fd);
	LIST_REMOVE(zygote, next);
	free(zygote);
}

static void make_zygote(struct fake_host *host, uint64_t tag)
{
	struct fake_zygote *zygote = calloc(1, sizeof *zygote);
	int theirs;
	CHECK(zygote);
	zygote->id = ++host->zygote_count;
	pair(SOCK_SEQPACKET, &zygote->fd, &theirs);
	LIST_INSERT_HEAD(&host->zygotes, zygote, next);
	tell(host->supervisor,
	     (struct control){ .type = CONTROL_ZYGOTE, .serial = tag, .zygote = zygote->id },
	     &theirs, 1);
	if (!host->zygotes_hang)
		tell(zygote->fd,
		     (struct control){ .type = host->zygotes_fail ? CONTROL_BROKEN : CONTROL_UP,
				       .value = MAKE_WITH_IMAGE,
				       .text = "no such module" },
		     NULL, 0);
}

static void scrub(struct fake_host *host, struct control order)
{
	struct fake_sandbox *sandbox;
	struct fake_zygote *zygote;
	LIST_FOREACH(zygote, &host->zygotes, next)
		if (order.type == CONTROL_MAKE && zygote->id == order.zygote)
			make_sandbox(host, zygote, order.serial, order.value & MAKE_WITH_IMAGE);
	if (order.type != CONTROL_DESTROY)
		return;
	TAILQ_FOREACH(sandbox, &host->sandboxes, next)
		if (sandbox->zygote == order.zygote && sandbox->serial == order.serial)
			break;
	if (sandbox)
		remove_sandbox(host, sandbox);
	tell(host->scrubber,
	     (struct control){
		     .type = CONTROL_GONE, .zygote = order.zygote, .serial = order.serial },
	     NULL, 0);
}

bool fake_host_turn(struct fake_host *host)
{
	struct control message;
	bool is_busy = false;
	for (; hear(host->supervisor, &message) > 0; is_busy = true)
		if (message.type == CONTROL_WANT_ZYGOTE)
			make_zygote(host, message.serial);
	for (; !host->scrubber_hangs && hear(host->scrubber, &message) > 0; is_busy = true)
		scrub(host, message);
	for (struct fake_zygote *zygote = LIST_FIRST(&host->zygotes), *next; zygote;
	     zygote = next) {
		next = LIST_NEXT(zygote, next);
		ssize_t size = host->zygotes_are_deaf ? -EAGAIN : hear(zygote->fd, &message);
		is_busy |= size != -EAGAIN;
		if (size > 0 && message.type == CONTROL_MAKE)
			make_sandbox(host, zygote, message.serial, false);
		else if (size <= 0 && size != -EAGAIN)
			remove_zygote(host, zygote);
	}
	struct fake_sandbox *sandbox;
	TAILQ_FOREACH(sandbox, &host->sandboxes, next) {
		is_busy |= serve_channel(host, sandbox, AGENT);
		is_busy |= serve_channel(host, sandbox, RUNTIME);
		is_busy |= print_some(sandbox);
	}
	return is_busy;
}

struct fake_sandbox *fake_host_running(struct fake_host *host, uint64_t skip)
{
	struct fake_sandbox *sandbox;
	TAILQ_FOREACH(sandbox, &host->sandboxes, next)
		if (sandbox->code[0] && skip-- == 0)
			break;
	return sandbox;
}

void fake_host_reap_failed(struct fake_host *host)
{
	struct fake_zygote *zygote;
	LIST_FOREACH(zygote, &host->zygotes, next)
		tell(zygote->fd,
		     (struct control){ .type = CONTROL_DIED, .serial = zygote->failed_serial },
		     NULL, 0);
}

void fake_host_kill_zygotes(struct fake_host *host)
{
	for (struct fake_zygote *zygote = LIST_FIRST(&host->zygotes), *next; zygote;
	     zygote = next) {
		next = LIST_NEXT(zygote, next);
		remove_zygote(host, zygote);
	}
}

void fake_host_init(struct fake_host *host, int *ret_supervisor, int *ret_scrubber)
{
	*host = (struct fake_host){ .flood_bytes = 400 * KIB };
	TAILQ_INIT(&host->sandboxes);
	pair(SOCK_SEQPACKET, &host->supervisor, ret_supervisor);
	pair(SOCK_SEQPACKET, &host->scrubber, ret_scrubber);
}

void fake_host_free(struct fake_host *host)
{
	fake_host_kill_zygotes(host);
	for (struct fake_sandbox *each = TAILQ_FIRST(&host->sandboxes), *next; each; each = next) {
		next = TAILQ_NEXT(each, next);
		remove_sandbox(host, each);
	}
	fd_close(&host->supervisor);
	fd_close(&host->scrubber);
}
