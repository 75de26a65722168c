/*
 * A holder, with capabilities in the pool's user namespace. It has heard nothing of any request,
 * and neither has the sandbox while the holder listens to it.
 */
#include "zygote/gvisor/holder.h"

#include "base/io.h"
#include "base/text.h"
#include "zygote/gvisor/yard.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum {
	KEPT_LOG_BYTES = 700
};

pid_t holder_clone(void)
{
	/* Old versions of runsc listen on an abstract socket, named after the container. */
	const unsigned long namespaces = CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET;
	return or_errno(syscall(SYS_clone, namespaces | SIGCHLD, NULL, NULL, NULL, NULL));
}

struct holder holder_new(const struct gvisor_pool *pool, uint32_t slot)
{
	return (struct holder){
		.pool = pool,
		.id = pool->launch->rootless ? 0 : slot + 1,
		.log_fd = -1,
		.outside = { -1, -1, -1, -1 },
		.inside = { -1, -1, -1, -1 },
	};
}

/* A tmpfs of the host's, which the gofer serves: gVisor's own cannot change size at a lease. */
static int mount_scratch(struct holder *holder)
{
	uint64_t bytes = holder->pool->launch->pool.standard.of[LIMIT_SCRATCH];
	int rc = scratch_mount(YARD_SCRATCH, bytes, &holder->scratch);
	if (rc < 0)
		return rc;
	for (size_t i = 0; i < YARD_PLACE_COUNT; i++)
		if (mkdir(yard_places[i].folder, 0) < 0 ||
		    chmod(yard_places[i].folder, yard_places[i].mode) < 0)
			return -errno;
	return 0;
}

int holder_mount(void *state)
{
	const unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOEXEC;
	if (mount("proc", "/proc", "proc", flags, NULL) < 0 ||
	    mount("tmpfs", YARD_STATE, "tmpfs", flags, "size=1m,mode=700") < 0)
		return -errno;
	return mount_scratch(state);
}

int holder_start_runsc(void *state)
{
	struct holder *holder = state;
	const struct gvisor_pool *pool = holder->pool;
	int pair[2];
	int log[2];
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0 ||
	    pipe2(log, O_CLOEXEC) < 0)
		return -errno;
	AUTO_CLOSE int theirs = pair[1];
	holder->guest_fd = pair[0];
	holder->log_fd = log[0];
	holder->log_writer_fd = log[1];
	int rc = io_set_nonblocking(holder->log_fd, true);
	if (rc < 0)
		return rc;
	holder->runsc_pid = runsc_start(&pool->runsc, pool->verb, holder->id, theirs, log[1]);
	return holder->runsc_pid;
}

static int open_pair(struct holder *holder, enum guest_fd which)
{
	int ends[2];
	bool is_pipe = which == GUEST_STDOUT || which == GUEST_STDERR;
	if ((is_pipe ? pipe(ends) : socketpair(AF_UNIX, SOCK_STREAM, 0, ends)) < 0)
		return -errno;
	holder->outside[which] = ends[0];
	holder->inside[which] = ends[1];
	/* gVisor checks this mode when the code opens /dev/stdout. */
	return is_pipe ? or_errno(fchmod(ends[1], 0666)) : 0;
}

static size_t channel_count(const struct holder *holder)
{
	return holder->pool->guest.pool.runtime == RUNTIME_COMMAND ? GUEST_RUNTIME : GUEST_FD_COUNT;
}

int holder_open_channels(void *state)
{
	int rc = 0;
	for (size_t i = 0; rc == 0 && i < channel_count(state); i++)
		rc = open_pair(state, (enum guest_fd)i);
	return rc;
}

static void read_log(struct holder *holder)
{
	(void)io_read_tail(holder->log_fd, KEPT_LOG_BYTES, &holder->log);
}

/* Keeps the log's pipe empty meanwhile, or a talkative `preload` would block. */
static int await_readable(struct holder *holder, int fd)
{
	for (;;) {
		struct pollfd watched[] = { { .fd = fd, .events = POLLIN },
					    { .fd = holder->log_fd, .events = POLLIN } };
		if (TEMP_FAILURE_RETRY(poll(watched, ARRAY_LEN(watched), -1)) < 0)
			return -errno;
		read_log(holder);
		if (watched[0].revents)
			return 0;
	}
}

static int await_success(struct holder *holder, pid_t pid)
{
	int status = 0;
	AUTO_CLOSE int pidfd = or_errno(syscall(SYS_pidfd_open, pid, 0));
	int rc = pidfd < 0 ? pidfd : await_readable(holder, pidfd);
	if (rc == 0)
		rc = or_errno(waitpid(pid, &status, 0));
	return rc < 0 ? rc : status == 0 ? 0 : -ECHILD;
}

static int hear(struct holder *holder, void *message, size_t size)
{
	int rc = await_readable(holder, holder->guest_fd);
	return rc < 0 ? rc : io_read_all(holder->guest_fd, message, size);
}

int holder_await_staged(void *state)
{
	struct holder *holder = state;
	const struct gvisor_pool *pool = holder->pool;
	int rc = await_success(holder, holder->runsc_pid);
	if (rc < 0 || pool->verb == RUNSC_RESTORE)
		return rc;
	rc = io_write_all(holder->guest_fd, &pool->guest, sizeof pool->guest);
	return rc < 0 ? rc : hear(holder, &holder->staged, sizeof holder->staged);
}

int holder_checkpoint(void *state)
{
	struct holder *holder = state;
	pid_t pid = runsc_start(&holder->pool->runsc, RUNSC_CHECKPOINT, holder->id, STDIN_FILENO,
				holder->log_writer_fd);
	return pid < 0 ? pid : await_success(holder, pid);
}

int holder_hand_over(void *state)
{
	struct holder *holder = state;
	char byte = (char)holder->hurry;
	int rc = io_send_fds(holder->guest_fd, &byte, 1, holder->inside, channel_count(holder));
	if (rc == 0)
		rc = hear(holder, &byte, 1);
	/*
	 * gVisor has made the pipes non-blocking, and would return from a large write with a part
	 * of it written. Linux never does, and an unbuffered Python or Node.js would drop the rest.
	 */
	for (size_t i = GUEST_STDOUT; rc == 0 && i <= GUEST_STDERR; i++)
		rc = io_set_nonblocking(holder->inside[i], false);
	return rc < 0 ? rc : io_write_all(holder->guest_fd, &byte, 1);
}

void holder_explain(struct holder *holder, char *why, size_t capacity)
{
	read_log(holder);
	struct span words = span_without_last_newlines(buf_span(&holder->log));
	if (words.size > 0)
		(void)text_format(why, capacity, "under runsc (%s): %.*s",
				  holder->pool->runsc.platform, (int)words.size, words.data);
}
