/*
 * A sandbox's init, confined like the code that it serves. It trusts poolmgr. This is its loop,
 * which has no timer: a waiting sandbox uses no CPU.
 */
#include "zygote/agent/agent.h"

#include "base/text.h"
#include "zygote/agent/baseline.h"
#include "zygote/agent/calls.h"
#include "zygote/agent/collect.h"
#include "zygote/agent/file_streams.h"
#include "zygote/agent/files.h"
#include "zygote/agent/input.h"
#include "zygote/agent/jobs.h"
#include "zygote/agent/load.h"
#include "zygote/agent/ports.h"
#include "zygote/agent/processes.h"
#include "zygote/agent/proxy.h"
#include "zygote/agent/save.h"
#include "zygote/agent/uplink.h"
#include "zygote/agent/upload.h"
#include "zygote/confine.h"
#include "zygote/layout.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/signalfd.h>

enum {
	FIRST_READ_BYTES = 2 * KIB,
	BULK_READ_BYTES = 192 * KIB,
	/* A larger buffer is given back when it empties: it counts against the code's memory. */
	KEPT_BUFFER_BYTES = 64 * KIB,
	KEPT_FOR_STREAMS_BYTES = 512 * KIB,
};

enum watch {
	WATCH_CHANNEL,
	WATCH_CHILDREN,
	WATCH_INPUT,
	WATCH_RUNTIME,
	WATCH_SCRIPT,
	WATCH_EVENTS,
	WATCH_PROXY,
	WATCH_CALLS, /* and those that follow */
};

struct agent {
	int channel_fd;
	int signal_fd;
	bool has_cgroup;
	struct buf received;
	struct buf snapshot;
	struct uploads uploads;
	struct input input;
	struct jobs jobs;
	struct processes processes;
	struct calls calls;
	struct proxy proxy;
	struct events events;
	struct file_helpers file_helpers;
	struct saves saves;
	struct stream_set streams;
};

static int open_stream(void *owner, struct stream_offer *offer)
{
	struct agent *agent = owner;
	switch (offer->kind) {
	case OPEN_FILES:
		return file_streams_open(&agent->file_helpers, offer);
	case OPEN_PORT:
		return ports_connect(&agent->events, offer);
	case OPEN_PROCESS:
		return processes_spawn(&agent->processes, offer);
	case OPEN_OUTPUT:
		return processes_read(&agent->processes, offer);
	case OPEN_SIGNAL:
		return processes_signal(&agent->processes, offer);
	case OPEN_RESIZE:
		return processes_resize(&agent->processes, offer);
	case OPEN_MEMORY:
		return jobs_relieve_memory(&agent->jobs, offer);
	case OPEN_SAVE:
		return saves_open(&agent->saves, offer);
	case OPEN_LOAD:
		return load_open(&agent->jobs, &agent->events, offer);
	default:
		return -EPROTO;
	}
}

static void send_stream_frame(struct stream_set *set, const struct buf *head, struct span rest)
{
	uplink_send_parts(CONTAINER_OF(set, struct agent, streams)->channel_fd, head, rest);
}

static int begin(struct agent *agent, struct frame *request)
{
	uint64_t count = frame_take_number(request);
	struct frame patterns = *request;
	for (uint64_t i = 0; i < count && !request->bad; i++)
		frame_take(request);
	patterns.rest.size -= request->rest.size;
	struct span data = frame_take(request);
	if (request->bad)
		return -EBADMSG;
	buf_free(&agent->snapshot);
	int rc = count > 0 ? baseline_take(&agent->snapshot, patterns) : 0;
	return rc < 0 ? rc : input_begin(&agent->input, data);
}

static int set_limits(struct agent *agent, struct frame *request)
{
	if (agent->has_cgroup && !agent->jobs.limits.only_pids)
		return 0;
	return rlimits_update(&agent->jobs.limits, request, agent->jobs.runtime_pid);
}

static int finish(struct agent *agent, struct frame *request)
{
	char main_name[COMMAND_NAME_BYTES];
	jobs_main_name(&agent->jobs, main_name);
	return collect_finish(agent->channel_fd, request, &agent->snapshot, main_name);
}

static int acknowledge(const struct agent *agent, int rc)
{
	if (rc >= 0)
		uplink_send_empty(agent->channel_fd, FRAME_OK);
	return rc;
}

/* Returns -errno if the answer is to be FAILED. */
static int serve(struct agent *agent, struct frame *request)
{
	switch (request->type) {
	case FRAME_LIMITS:
		return acknowledge(agent, set_limits(agent, request));
	case FRAME_CLEAR:
		return acknowledge(agent,
				   unlink(SANDBOX_SCRIPT_PATH) < 0 && errno != ENOENT ? -errno : 0);
	case FRAME_PUT:
		return upload_put(&agent->uploads, agent->channel_fd, request);
	case FRAME_DISCARD:
		upload_discard(&agent->uploads, request);
		return 0;
	case FRAME_GET:
		return files_get(agent->channel_fd, request);
	case FRAME_LIST:
		return files_list(agent->channel_fd, request);
	case FRAME_TRUST:
		return acknowledge(agent, proxy_add_trust(request));
	case FRAME_BEGIN:
		return acknowledge(agent, begin(agent, request));
	case FRAME_FOLDER:
		return acknowledge(agent, jobs_check_folder(request));
	case FRAME_INTERRUPT:
		return acknowledge(agent, jobs_interrupt(&agent->jobs, request));
	case FRAME_SPARE:
		return acknowledge(agent, jobs_suspect_spare(&agent->jobs, request));
	case FRAME_FINISH:
		return finish(agent, request);
	case FRAME_JOB:
		jobs_start(&agent->jobs, request);
		return 0;
	case FRAME_RESTART:
		jobs_restart_runtime(&agent->jobs);
		return 0;
	case FRAME_ANSWER:
		calls_answer(&agent->calls, request);
		return 0;
	default:
		if (request->type < FRAME_OPEN)
			return -EPROTO;
		if (stream_set_take(&agent->streams, *request) < 0)
			_exit(EXIT_FAILURE);
		return 0;
	}
}

static void read_channel(struct agent *agent)
{
	struct buf *received = &agent->received;
	char *room = buf_reserve(received, received->size > 0 ? BULK_READ_BYTES : FIRST_READ_BYTES);
	if (!room)
		_exit(EXIT_FAILURE);
	ssize_t count = TEMP_FAILURE_RETRY(
		read(agent->channel_fd, room, received->capacity - received->size));
	if (count <= 0)
		_exit(count == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
	received->size += (size_t)count;

	size_t used = 0;
	for (;;) {
		struct frame request;
		struct span rest = { received->data + used, received->size - used };
		ssize_t size = frame_parse(rest, FRAME_MAX_BODY_BYTES, &request);
		if (size < 0)
			_exit(EXIT_FAILURE);
		if (size == 0)
			break;
		used += (size_t)size;
		int rc = serve(agent, &request);
		if (rc < 0)
			uplink_send_number(agent->channel_fd, FRAME_FAILED, (uint64_t)-rc);
	}
	buf_consume(received, used);
	size_t kept =
		stream_set_is_empty(&agent->streams) ? KEPT_BUFFER_BYTES : KEPT_FOR_STREAMS_BYTES;
	if (received->size == 0 && received->capacity > kept)
		buf_free(received);
}

static void wait_and_act(struct agent *agent)
{
	struct pollfd watches[WATCH_CALLS + CALLS_MAX_WATCHES] = {
		[WATCH_CHANNEL] = { .fd = agent->channel_fd, .events = POLLIN },
		[WATCH_CHILDREN] = { .fd = agent->signal_fd, .events = POLLIN },
		[WATCH_INPUT] = { .fd = agent->input.write_fd, .events = POLLOUT },
		[WATCH_RUNTIME] = waiter_watch(&agent->jobs.runtime),
		[WATCH_SCRIPT] = waiter_watch(&agent->jobs.script),
		[WATCH_EVENTS] = { .fd = agent->events.fd, .events = POLLIN },
		[WATCH_PROXY] = { .fd = proxy_watch(&agent->proxy), .events = POLLIN },
	};
	size_t count = WATCH_CALLS + calls_watch(&agent->calls, watches + WATCH_CALLS);
	if (TEMP_FAILURE_RETRY(poll(watches, count, -1)) < 0)
		_exit(EXIT_FAILURE);

	calls_continue(&agent->calls, watches + WATCH_CALLS);
	if (watches[WATCH_INPUT].revents)
		input_continue(&agent->input);
	if (watches[WATCH_RUNTIME].revents)
		jobs_continue_runtime(&agent->jobs);
	if (watches[WATCH_SCRIPT].revents)
		waiter_continue(&agent->jobs.script);
	if (watches[WATCH_CHILDREN].revents) {
		struct signalfd_siginfo ignored;
		(void)!read(agent->signal_fd, &ignored, sizeof ignored);
		jobs_reap(&agent->jobs);
	}
	if (watches[WATCH_PROXY].revents)
		proxy_accept(&agent->proxy);
	if (watches[WATCH_EVENTS].revents)
		events_dispatch(&agent->events);
	/* Last: a request may change what the watches above refer to. */
	if (watches[WATCH_CHANNEL].revents)
		read_channel(agent);
	saves_continue(&agent->saves);
}

static int watch_children(struct agent *agent)
{
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	agent->signal_fd = or_errno(signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC));
	/* Linux spares PID 1 the signals from a hang-up or from the code; gVisor does not. */
	sigfillset(&signals);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	return agent->signal_fd;
}

static void require(const struct agent *agent, int rc, const char *step)
{
	if (rc >= 0)
		return;
	char why[128];
	(void)text_format(why, sizeof why, "%s: %s", step, strerror(-rc));
	confine_report_failure(agent->channel_fd, why);
	_exit(EXIT_FAILURE);
}

_Noreturn void agent_run(const struct agent_setup *setup)
{
	static const struct stream_transport transport = { .send = send_stream_frame };
	struct agent agent = {
		.channel_fd = setup->channel_fd,
		.has_cgroup = setup->has_cgroup,
		.input.write_fd = -1,
		.events.fd = -1,
		.file_helpers.events = &agent.events,
		.saves = { .jobs = &agent.jobs, .events = &agent.events },
	};
	stream_set_init(&agent.streams, &transport, STREAM_END_INNER);
	agent.streams.offered = open_stream;
	agent.streams.owner = &agent;
	require(&agent, or_errno(fcntl(agent.channel_fd, F_SETFD, FD_CLOEXEC)), "keep the channel");
	require(&agent, watch_children(&agent), "watch for children");
	require(&agent, calls_listen(&agent.calls, agent.channel_fd, setup->stdout_buffer_fd),
		"listen for host calls");
	agent.proxy = (struct proxy){ .events = &agent.events, .streams = &agent.streams };
	require(&agent, proxy_listen(&agent.proxy), "listen as the proxy");
	require(&agent, jobs_init(&agent.jobs, setup), "start the interpreter");
	processes_init(&agent.processes, &agent.jobs, &agent.events);
	uplink_send_empty(agent.channel_fd, FRAME_READY);
	for (;;)
		wait_and_act(&agent);
}
