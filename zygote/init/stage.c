/* The init of a sandbox that has a kernel of its own. It has heard nothing of any request. */
#include "zygote/init/stage.h"

#include "base/log.h"
#include "zygote/agent/agent.h"
#include "zygote/init/image_env.h"
#include "zygote/layout.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/wait.h>

/* The process tier's policy, so that code meets the same refusals, and less of its kernel. */
int stage_load_filters(void *state)
{
	return guest_plan_load_filters(&((struct guest *)state)->plan);
}

int stage_take_image_env(void *state)
{
	(void)state;
	return image_env_apply();
}

static _Noreturn void become_worker(const struct pool_settings *pool, int socket_fd)
{
	if (setpgid(0, 0) == 0 && dup2(socket_fd, STAGE_FD) >= 0 &&
	    fcntl(STAGE_FD, F_SETFD, 0) == 0)
		execl(pool->interpreter, pool->interpreter, SANDBOX_GUEST_DIR "/python/runner.py",
		      "staged", pool->preload, NULL);
	log_error("cannot execute %s: %s", pool->interpreter, strerror(errno));
	_exit(EXIT_FAILURE);
}

static int start_worker(void *state)
{
	struct guest *guest = state;
	int pair[2];
	guest->stage_fd = -1;
	if (guest->plan.pool.runtime != RUNTIME_PYTHON)
		return 0;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return -errno;
	AUTO_CLOSE int theirs = pair[1];
	guest->stage_fd = pair[0];

	/* The agent knows a worker that it did not start by its pid. */
	for (;;) {
		pid_t pid = fork();
		if (pid == 0 && getpid() == FORKED_WORKER_PID)
			become_worker(&guest->plan.pool, theirs);
		if (pid == 0)
			_exit(EXIT_SUCCESS);
		if (pid == FORKED_WORKER_PID)
			return 0;
		if (pid < 0 || waitpid(pid, NULL, 0) < 0)
			return -errno;
		if (pid > FORKED_WORKER_PID)
			return -ESRCH;
	}
}

static int report_staged(void *state)
{
	struct guest *guest = state;
	if (guest->stage_fd >= 0 &&
	    io_read_all(guest->stage_fd, &guest->staged, sizeof guest->staged) < 0)
		_exit(EXIT_FAILURE); /* the interpreter has said why */
	return io_write_all(guest->parent_fd, &guest->staged, sizeof guest->staged);
}

static int take_channels(void *state)
{
	struct guest *guest = state;
	char byte;
	size_t count = 0;
	ssize_t size = io_receive_fds(guest->parent_fd, &byte, 1, guest->fds, &count);
	if (size < 0)
		return (int)size;
	if (count < GUEST_RUNTIME)
		return -EBADMSG;
	if (count == GUEST_RUNTIME)
		guest->fds[GUEST_RUNTIME] = -1;

	int rc = 0;
	for (size_t i = 0; rc == 0 && i < count; i++)
		rc = io_set_nonblocking(guest->fds[i], false);
	if (rc < 0 || guest->stage_fd < 0)
		return rc;
	rc = io_send_fds(guest->stage_fd, &byte, 1, guest->fds + GUEST_STDOUT,
			 GUEST_FD_COUNT - GUEST_STDOUT);
	fd_close(&guest->stage_fd);
	return rc;
}

static int detach_from_parent(void *state)
{
	struct guest *guest = state;
	sigset_t children;
	if (confine_block_sigchld(&children) < 0 ||
	    dup2(guest->fds[GUEST_STDOUT], STDOUT_FILENO) < 0 ||
	    dup2(guest->fds[GUEST_STDERR], STDERR_FILENO) < 0)
		return -errno;
	fd_close(&guest->fds[GUEST_STDOUT]);
	fd_close(&guest->fds[GUEST_STDERR]);
	char byte = 0;
	int rc = io_write_all(guest->parent_fd, &byte, 1);
	if (rc == 0)
		rc = io_read_all(guest->parent_fd, &byte, 1);
	fd_close(&guest->parent_fd);
	return rc;
}

void stage_take_steps(const struct confine_step *steps, size_t count, void *state)
{
	char why[128];
	if (confine_take_steps(steps, count, state, why, sizeof why) < 0) {
		log_error("%s", why);
		_exit(EXIT_FAILURE);
	}
}

void stage_serve(struct guest *guest, struct agent_setup setup)
{
	static const struct confine_step steps[] = {
		{ "start-worker", start_worker }, /* so `preload` runs fully confined */
		{ "report-staged", report_staged },
		{ "take-channels", take_channels }, /* a restored sandbox wakes here */
		{ "detach-from-parent", detach_from_parent },
	};
	STAGE_TAKE_STEPS(steps, guest);
	setup.pool = &guest->plan.pool;
	setup.channel_fd = guest->fds[GUEST_AGENT];
	setup.runtime_fd = guest->fds[GUEST_RUNTIME];
	setup.image_fd = setup.stdout_buffer_fd = -1;
	setup.forked_worker = guest->plan.pool.runtime == RUNTIME_PYTHON;
	agent_run(&setup);
}
