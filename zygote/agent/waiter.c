/* The agent, confined like the code. Hands jobs to a waiting shell or Node.js; trusts neither. */
#include "zygote/agent/waiter.h"

#include "base/io.h"
#include "zygote/cgroup_view.h"
#include "zygote/layout.h"

#include <inttypes.h>
#include <sys/socket.h>

/* Together, more than the socket holds. */
enum {
	READ_BYTES = 8 * KIB,
	MAX_READS = 256
};

const char *waiter_main_name(enum runtime runtime)
{
	return runtime == RUNTIME_NODE ? "main.js" : "main.sh";
}

/* Left to itself, Node.js would stop at half of the limit. This would override NODE_OPTIONS. */
static void add_heap_size(struct waiter *waiter, struct span variables, struct buf *arguments)
{
	waiter->memory_bytes = cgroup_view_memory_bytes();
	bool is_given = variables.size > 0 && (strstr(variables.data, "max-old-space") ||
					       strstr(variables.data, "max_old_space"));
	if (waiter->memory_bytes > 0 && !is_given)
		buf_printf(arguments, "--max-old-space-size=%" PRIu64 "%c",
			   waiter->memory_bytes / MIB, '\0');
}

pid_t waiter_start(struct waiter *waiter, const struct pool_settings *pool, struct spawn spawn)
{
	waiter_close(waiter);
	AUTO_BUF struct buf arguments = { 0 };
	AUTO_BUF struct buf environment = { 0 };
	spawn_add(&arguments, span_of(pool->interpreter));
	buf_append(&environment, spawn.environment.data, spawn.environment.size);
	if (pool->runtime == RUNTIME_NODE) {
		add_heap_size(waiter, spawn.environment, &arguments);
		spawn_add(&arguments, span_of("--require=" SANDBOX_GUEST_DIR "/node/waiter.js"));
	} else {
		spawn_add(&environment, span_of("BASH_ENV=" SANDBOX_GUEST_DIR "/shell/waiter.sh"));
	}
	spawn_add(&arguments, span_of(waiter_main_name(pool->runtime)));
	if (spawn.is_runtime && !spawn.is_unannounced)
		buf_printf(&environment, "SANDPOOL_ANNOUNCE=%s%c", spawn.is_hurried ? "hurry" : "1",
			   '\0');
	if (arguments.failed || environment.failed)
		return -ENOMEM;

	int pair[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return -errno;
	AUTO_CLOSE int theirs = pair[1];
	waiter->fd = pair[0];
	waiter->is_unused = true;
	int rc = io_set_nonblocking(waiter->fd, true);
	if (rc < 0)
		return rc;
	spawn.arguments = buf_span(&arguments);
	spawn.environment = buf_span(&environment);
	spawn.waiter_fd = theirs;
	spawn.state = buf_span(&waiter->state.saved);
	waiter->state.is_untried = spawn.state.size > 0;
	return spawn_start(&spawn);
}

void waiter_find_options(enum runtime runtime, const struct frame_job *job, struct frame strings,
			 struct buf *out)
{
	static const char name[] = "NODE_OPTIONS=";
	/* A cell's own variables must not outlast it. */
	bool only_leases = job->kind == JOB_CELL && (job->flags & JOB_IN_LEASE);
	uint64_t end = only_leases ? job->arg_count + job->lease_env_count : UINT64_MAX;
	for (uint64_t i = 0; runtime == RUNTIME_NODE && i < end && frame_has_more(&strings); i++) {
		struct span entry = frame_take(&strings);
		if (i >= job->arg_count && entry.size >= strlen(name) &&
		    memcmp(entry.data, name, strlen(name)) == 0) {
			out->size = 0;
			spawn_add(out, entry);
		}
	}
}

bool waiter_is_outdated(const struct waiter *waiter, enum runtime runtime, struct span options)
{
	return runtime == RUNTIME_NODE && waiter->is_unused &&
	       (options.size > 0 || waiter->memory_bytes != cgroup_view_memory_bytes());
}

static void add_number(struct buf *message, uint64_t number)
{
	buf_printf(message, "%" PRIu64 "%c", number, '\0');
}

/* Bash cannot hold a NUL, and skips those in a script too. */
static void add_without_nuls(struct buf *message, struct span code)
{
	for (size_t at = 0; at < code.size;) {
		size_t size = strnlen(code.data + at, code.size - at);
		buf_append(message, code.data + at, size);
		at += size + 1;
	}
	buf_append(message, "", 1);
}

static void describe_job(struct buf *body, enum runtime runtime, const struct frame_job *job,
			 struct frame strings, bool wants_state)
{
	uint64_t count = 0;
	for (struct frame rest = strings; frame_has_more(&rest); count++)
		(void)frame_take(&rest);

	bool is_bare = count == 0 && job->cwd.size == 0 && !(job->flags & JOB_SEEDED);
	spawn_add(body, span_of(job->kind == JOB_CELL ? "cell" : is_bare ? "bare" : "script"));
	if (job->flags & JOB_SEEDED)
		add_number(body, job->seed);
	else
		spawn_add(body, span_of(""));
	add_number(body, max_u64(2, (job->millicpus + 999) / 1000));
	spawn_add(body, span_of(wants_state ? "report" : ""));
	spawn_add(body, job->cwd);
	add_number(body, job->arg_count);
	add_number(body, job->lease_env_count);
	add_number(body, count - job->arg_count - job->lease_env_count);
	while (frame_has_more(&strings))
		spawn_add(body, frame_take(&strings));

	struct span code = job->kind == JOB_CELL ? job->code : span_of("");
	if (runtime == RUNTIME_SHELL)
		add_without_nuls(body, code);
	else
		spawn_add(body, code);
}

int waiter_send(struct waiter *waiter, enum runtime runtime, const struct frame_job *job,
		struct frame strings)
{
	/* The last cell's answer may not have been read yet, and must not count for this one. */
	waiter_continue(waiter);
	if (waiter->fd < 0)
		return -EPIPE;
	waiter->interruptible = job->kind != JOB_CELL;
	waiter->is_unused = false;

	AUTO_BUF struct buf body = { 0 };
	AUTO_BUF struct buf message = { 0 };
	describe_job(&body, runtime, job, strings,
		     (job->flags & JOB_IN_LEASE) && !waiter->state.is_too_large);
	add_number(&message, body.size);
	buf_append(&message, body.data, body.size);
	if (body.failed || message.failed)
		return -ENOMEM;
	return feed_start(&waiter->feed, waiter->fd, buf_span(&message));
}

struct pollfd waiter_watch(const struct waiter *waiter)
{
	return (struct pollfd){ .fd = waiter->fd,
				.events = feed_is_done(&waiter->feed) ? POLLIN : POLLIN | POLLOUT };
}

static void take_answers(struct waiter *waiter, struct span bytes)
{
	struct shell_state *state = &waiter->state;
	for (size_t at = 0, size; at < bytes.size; at += size + 1) {
		size = strnlen(bytes.data + at, bytes.size - at);
		bool is_ended = at + size < bytes.size;
		if (size > 0 || waiter->is_reporting) {
			shell_state_add(state, (struct span){ bytes.data + at, size }, is_ended);
		} else {
			waiter->interruptible = true;
			state->is_untried = false;
		}
		waiter->is_reporting = !is_ended;
	}
}

void waiter_continue(struct waiter *waiter)
{
	if (waiter->fd < 0)
		return;
	feed_continue(&waiter->feed, waiter->fd);
	for (int reads = 0; reads < MAX_READS; reads++) {
		char bytes[READ_BYTES];
		ssize_t count = read(waiter->fd, bytes, sizeof bytes);
		if (count == 0 || (count < 0 && errno != EAGAIN))
			waiter_close(waiter);
		if (count <= 0)
			return;
		take_answers(waiter, (struct span){ bytes, (size_t)count });
	}
}

void waiter_close(struct waiter *waiter)
{
	fd_close(&waiter->fd);
	feed_clear(&waiter->feed);
	waiter->is_reporting = false;
}
