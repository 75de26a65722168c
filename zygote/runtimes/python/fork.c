/*
 * A Python template, with capabilities in its pool's user namespace, and each worker until it has
 * none. It trusts the sandboxes that send it requests: no code has run in them yet.
 */
#include "zygote/runtimes/python/fork.h"

#include "base/io.h"
#include "zygote/confine.h"
#include "zygote/environment.h"
#include "zygote/layout.h"
#include "zygote/process/fork_request.h"

#include <sched.h>
#include <sys/eventfd.h>
#include <sys/wait.h>

struct worker {
	struct span lock_filter;
	int fds[IO_MAX_FDS];
	size_t fd_count;
	int reaped_fd; /* an eventfd, on which the template says so */
};

/* The intermediate process stays in the sandbox as a zombie until the template has reaped it. */
static int wait_for_init(void *state)
{
	eventfd_t ignored;
	if (TEMP_FAILURE_RETRY(eventfd_read(((struct worker *)state)->reaped_fd, &ignored)) < 0)
		return -errno;
	bool is_alone = getppid() == 1 && getsid(FORKED_WORKER_PID - 1) < 0;
	return is_alone && getpid() == FORKED_WORKER_PID ? 0 : -ESRCH;
}

static int join_cgroup(void *state)
{
	struct worker *worker = state;
	return confine_join_cgroup(worker->fds + FORK_CGROUP, worker->fd_count - FORK_CGROUP);
}

static int join_namespaces(void *state)
{
	const int namespaces = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC |
			       CLONE_NEWUTS | CLONE_NEWCGROUP;
	if (setns(((struct worker *)state)->fds[FORK_PIDFD], namespaces) < 0)
		return -errno;
	return or_errno(chdir(SANDBOX_WORK_DIR));
}

static int take_uid(void *state)
{
	(void)state;
	return confine_become(ENVIRONMENT_UID);
}

static int lock_filter(void *state)
{
	return confine_load_filter(((struct worker *)state)->lock_filter);
}

static int close_the_rest(void *state)
{
	struct worker *worker = state;
	static const int to[] = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO, RUNTIME_CHANNEL_FD };
	return io_keep_only(worker->fds, to, ARRAY_LEN(to));
}

static const struct confine_step steps[] = {
	/* First: while it has the zygote's uid, and before it copies pages. */
	{ "join-cgroup", join_cgroup },
	{ "join-namespaces", join_namespaces },
	{ "take-uid", take_uid },
	{ "limit-resources", confine_limit_resources },
	{ "lock-filter", lock_filter }, /* forbids the steps above */
	/* Until the intermediate process, which shares the template's memory, is gone. */
	{ "wait-for-init", wait_for_init },
	{ "close-the-rest", close_the_rest }, /* close-on-exec does nothing for a fork */
	/* Last: while it has them, no process of the sandbox can open its memory or descriptors. */
	{ "drop-capabilities", confine_drop_capabilities },
};

static void confine(struct worker *worker)
{
	char why[256];
	if (CONFINE_TAKE_STEPS(steps, worker, why) == 0)
		return;
	confine_report_failure(worker->fds[FORK_RUNTIME], why);
	_exit(EXIT_FAILURE);
}

/*
 * Returns true in a new child of the sandbox's init, so that init reports its end and it owes the
 * template nothing. An intermediate process forks it and exits at once; being a vfork, it copies no
 * page table. The fork itself is libc's, which keeps the thread id and the atfork handlers right.
 */
__attribute__((noinline)) static bool fork_orphan(void)
{
	/* NOLINTBEGIN(clang-analyzer-unix.Vfork,clang-analyzer-security.insecureAPI.vfork) */
	pid_t between = vfork();
	if (between == 0) {
		/* In a session of its own, no group's signal reaches another sandbox. */
		if (setsid() > 0 && fork() == 0)
			return true;
		_exit(EXIT_SUCCESS);
	}
	/* NOLINTEND(clang-analyzer-unix.Vfork,clang-analyzer-security.insecureAPI.vfork) */
	if (between > 0)
		(void)TEMP_FAILURE_RETRY(waitpid(between, NULL, 0));
	return false;
}

uint64_t fork_serve(const struct fork_hooks *hooks)
{
	struct buf filter = { 0 };
	CHECK(confine_read_lock(&filter) == 0);
	struct worker worker = { .lock_filter = buf_span(&filter) };

	for (;;) {
		struct fork_request request;
		if (io_receive_fds(TEMPLATE_FD, &request, sizeof request, worker.fds,
				   &worker.fd_count) != sizeof request)
			_exit(EXIT_SUCCESS);

		/* If this fails, poolmgr sees the runtime's socket close, and destroys the sandbox.
		 */
		worker.reaped_fd = eventfd(0, 0);
		if (worker.fd_count >= FORK_CGROUP && worker.reaped_fd >= 0 &&
		    setns(worker.fds[FORK_PIDFD], CLONE_NEWPID) == 0) {
			hooks->before();
			if (fork_orphan()) {
				confine(&worker);
				return request.flags;
			}
			(void)eventfd_write(worker.reaped_fd, 1);
			hooks->in_parent();
		}
		fd_close(&worker.reaped_fd);
		while (worker.fd_count > 0)
			close(worker.fds[--worker.fd_count]);
	}
}
