/*
 * A sandbox's runsc parent. It starts with capabilities in the pool's user namespace. By the time
 * that the sandbox can take a request it has none, holds no descriptor, and only waits.
 */
#include "zygote/gvisor/sandbox.h"

#include "zygote/confine.h"
#include "zygote/gvisor/runsc_parent.h"
#include "zygote/report.h"
#include "zygote/sandbox_cgroup.h"

#include <sys/syscall.h>
#include <sys/wait.h>

/*
 * The host's tasks are not the code's: gVisor has threads of its own, and several for each of the
 * code's processes. So gVisor's kernel counts the code's, and the cgroup bounds gVisor.
 */
enum {
	EXTRA_PIDS = 1024
};

struct sandbox {
	struct runsc_parent parent; /* first, so that this serves as the state of its steps */
	const struct control *request;
	struct sandbox_info info;
	struct sandbox_cgroup cgroup;
	bool announced;
};

static int enter_cgroup(void *state)
{
	struct sandbox *sandbox = state;
	const struct gvisor_pool *pool = sandbox->parent.pool;
	sandbox->info.extra_pids = EXTRA_PIDS;
	sandbox->info.extra_memory_bytes = pool->extra_memory_bytes;
	return sandbox_cgroup_enter(pool->common, sandbox->request->serial, &sandbox->info,
				    &sandbox->cgroup);
}

static int take_uid(void *state)
{
	return confine_become_hidden(((struct runsc_parent *)state)->id);
}

static int announce(void *state)
{
	struct sandbox *sandbox = state;
	const struct runsc_parent *parent = &sandbox->parent;
	const struct zygote_pool *pool = parent->pool->common;
	int pidfd = or_errno(syscall(SYS_pidfd_open, 1, 0));
	if (pidfd < 0)
		return pidfd;
	bool is_python = pool->launch.pool.runtime == RUNTIME_PYTHON;
	sandbox->info.flags = SANDBOX_INNER_LIMITS | (is_python ? SANDBOX_DIRECT_LIMITS : 0);
	const int fds[SANDBOX_CGROUP] = {
		[SANDBOX_PIDFD] = pidfd,
		[SANDBOX_AGENT] = parent->outside[GUEST_AGENT],
		[SANDBOX_RUNTIME] = parent->outside[GUEST_RUNTIME],
		[SANDBOX_STDOUT] = parent->outside[GUEST_STDOUT],
		[SANDBOX_STDERR] = parent->outside[GUEST_STDERR],
		[SANDBOX_SCRATCH] = parent->scratch.mount_fd,
		[SANDBOX_SCRATCH_CONFIG] = parent->scratch.config_fd,
		[SANDBOX_STDOUT_BUFFER] = -1,
	};
	sandbox_announce(pool, sandbox->request, &sandbox->info, fds, &sandbox->cgroup.files);
	sandbox->announced = true;
	return 0;
}

static const struct confine_step steps[] = {
	{ "mount", runsc_parent_mount },
	{ "enter-cgroup", enter_cgroup },
	{ "start-runsc", runsc_parent_start_runsc },
	{ "take-uid", take_uid }, /* after start-runsc, which maps uids */
	/* Here, so that the pipes count against this uid. */
	{ "open-channels", runsc_parent_open_channels },
	{ "announce", announce }, /* before the waits, so that poolmgr can end one that hangs */
	{ "await-staged", runsc_parent_await_staged },
	{ "hand-over", runsc_parent_hand_over },
};

static void report_failure(struct sandbox *sandbox, struct control *failure)
{
	runsc_parent_explain(&sandbox->parent, failure->text, sizeof failure->text);
	if (sandbox->announced)
		confine_report_failure(sandbox->parent.inside[GUEST_AGENT], failure->text);
	else
		report_send(failure, NULL, 0);
}

pid_t gvisor_sandbox_start(void *gvisor_pool, const struct control *request)
{
	pid_t pid = runsc_parent_clone();
	if (pid != 0)
		return pid;

	struct sandbox sandbox = { .parent = runsc_parent_new(gvisor_pool, request->slot),
				   .request = request };
	sandbox.parent.hurry = request->value & MAKE_HURRY;
	struct control failure = { .type = CONTROL_FAILED, .serial = request->serial };
	if (CONFINE_TAKE_STEPS(steps, &sandbox, failure.text) < 0) {
		report_failure(&sandbox, &failure);
		_exit(EXIT_FAILURE);
	}
	/* Its children are now gVisor's kernel and its gofer, and neither is any use alone. */
	if (close_range(0, ~0U, 0) == 0)
		(void)TEMP_FAILURE_RETRY(wait(NULL));
	_exit(EXIT_SUCCESS);
}
