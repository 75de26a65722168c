/*
 * A sandbox, from its clone until it is the agent. It starts with capabilities in the pool's user
 * namespace and ends with none. It has heard nothing of any request.
 */
#include "zygote/process/sandbox.h"

#include "base/io.h"
#include "base/text.h"
#include "protocol/stdout_buffer.h"
#include "zygote/agent/agent.h"
#include "zygote/cgroup_view.h"
#include "zygote/confine.h"
#include "zygote/layout.h"
#include "zygote/process/fork_request.h"
#include "zygote/process/overlay.h"
#include "zygote/report.h"
#include "zygote/sandbox_cgroup.h"
#include "zygote/sandbox_scratch.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

enum {
	INIT_PIDS = 1, /* what init itself adds to the cgroup */
	AGENT_FD = 3,
	RUNTIME_FD,
	STDOUT_BUFFER_FD,
	IMAGE_FD
};
enum {
	OUTSIDE,
	INSIDE
};

struct sandbox {
	const struct sandbox_plan *plan;
	const struct control *request;
	struct snapshot_fds snapshot;
	const struct zygote_launch *launch;
	unsigned id; /* its uid and gid in the pool's user namespace */
	struct sandbox_info info;
	struct sandbox_cgroup cgroup;
	struct scratch_fds scratch;
	struct buf why; /* a failed step's own words, if it has any */
	int pidfd;
	int stdout_buffer;
	/* A pipe's read end comes first, and so is OUTSIDE for the two that carry output. */
	int input[2], output[2], errors[2], agent[2], runtime[2];
};

static bool has_runtime(const struct sandbox *sandbox)
{
	return sandbox->launch->pool.runtime != RUNTIME_COMMAND;
}

static bool has_forked_worker(const struct sandbox *sandbox)
{
	return sandbox->plan->template_fd >= 0 && sandbox->snapshot.image < 0;
}

static int mount_proc(void *state)
{
	return mounts_add_proc(&((struct sandbox *)state)->plan->mounts);
}

static int mount_ptys(void *state)
{
	(void)state;
	return mounts_add_ptys();
}

static int mount_overlays(void *state)
{
	return mounts_add_overlays(&((struct sandbox *)state)->plan->mounts);
}

static int mount_whole_scratch(void *state)
{
	struct sandbox *sandbox = state;
	const struct sandbox_plan *plan = sandbox->plan;
	int rc = sandbox_scratch_mount(plan->pool, SANDBOX_WORK_DIR, &sandbox->scratch,
				       &sandbox->why);
	/* Without the flag, poolmgr has the files copied in. */
	if (rc == 0 && sandbox->snapshot.tree >= 0 &&
	    overlay_mount(&plan->mounts, plan->pool->overlay_maker_fd, sandbox->snapshot.tree,
			  sandbox->id) == 0)
		sandbox->info.flags |= SANDBOX_HAS_TREE;
	return rc;
}

static int mount_scratch(void *state)
{
	struct sandbox *sandbox = state;
	int rc = mounts_add_scratch(&sandbox->plan->mounts, sandbox->id, mount_whole_scratch,
				    sandbox);
	if (rc == 0)
		rc = sandbox_scratch_limit(sandbox->plan->pool, &sandbox->scratch);
	return rc < 0 ? rc : or_errno(chdir(SANDBOX_WORK_DIR));
}

static int enter_cgroup(void *state)
{
	struct sandbox *sandbox = state;
	sandbox->info.extra_pids = INIT_PIDS;
	int rc = sandbox_cgroup_enter(sandbox->plan->pool, sandbox->request->serial, &sandbox->info,
				      &sandbox->cgroup);
	return rc < 0 ? rc : or_errno(unshare(CLONE_NEWCGROUP));
}

static int mount_cgroup(void *state)
{
	return cgroup_view_mount(((struct sandbox *)state)->plan->pool->cgroups.version);
}

static int take_uid(void *state)
{
	return confine_become(((struct sandbox *)state)->id);
}

static int enter_user_namespace(void *state)
{
	return confine_enter_user_namespace(((struct sandbox *)state)->id);
}

static int hide(void *state)
{
	(void)state;
	return setsid() < 0 ? -errno : or_errno(prctl(PR_SET_DUMPABLE, 0));
}

static int open_channels(void *state)
{
	struct sandbox *sandbox = state;
	if (pipe(sandbox->input) < 0 || pipe(sandbox->output) < 0 || pipe(sandbox->errors) < 0 ||
	    socketpair(AF_UNIX, SOCK_STREAM, 0, sandbox->agent) < 0 ||
	    (has_runtime(sandbox) && socketpair(AF_UNIX, SOCK_STREAM, 0, sandbox->runtime) < 0))
		return -errno;
	fd_close(&sandbox->input[1]);
	sandbox->pidfd = or_errno(syscall(SYS_pidfd_open, 1, 0));
	return sandbox->pidfd;
}

/* A debugger would show the signals that it takes to use one. */
static int make_stdout_buffer(void *state)
{
	struct sandbox *sandbox = state;
	const struct pool_settings *pool = &sandbox->launch->pool;
	if (pool->runtime != RUNTIME_PYTHON || pool->debugging)
		return 0;
	int fd = sandbox->stdout_buffer = memfd_create("stdout", MFD_ALLOW_SEALING);
	if (fd < 0 || ftruncate(fd, sizeof(struct stdout_buffer)) < 0)
		return -errno;
	return or_errno(fcntl(fd, F_ADD_SEALS, F_SEAL_GROW | F_SEAL_SHRINK | F_SEAL_SEAL));
}

static int request_worker(void *state)
{
	struct sandbox *sandbox = state;
	if (!has_forked_worker(sandbox))
		return 0;
	int fds[FORK_CGROUP + CONTROLLER_COUNT] = {
		[FORK_STDIN] = sandbox->input[0],        [FORK_STDOUT] = sandbox->output[INSIDE],
		[FORK_STDERR] = sandbox->errors[INSIDE], [FORK_RUNTIME] = sandbox->runtime[INSIDE],
		[FORK_PIDFD] = sandbox->pidfd,
	};
	memcpy(fds + FORK_CGROUP, sandbox->cgroup.join_fds, sizeof sandbox->cgroup.join_fds);
	struct fork_request request = { .flags = sandbox->request->value };
	return io_send_fds(sandbox->plan->template_fd, &request, sizeof request, fds,
			   FORK_CGROUP + sandbox->cgroup.join_count);
}

static int lock_filter(void *state)
{
	return confine_load_filter(buf_span(&((struct sandbox *)state)->plan->lock_filter));
}

static int announce(void *state)
{
	struct sandbox *sandbox = state;
	sandbox->info.flags |=
		(sandbox->info.cgroup_version == CGROUP_NONE ? SANDBOX_INNER_LIMITS : 0) |
		(sandbox->snapshot.image >= 0 ? SANDBOX_HAS_IMAGE : 0);
	const int fds[SANDBOX_CGROUP] = {
		[SANDBOX_PIDFD] = sandbox->pidfd,
		[SANDBOX_AGENT] = sandbox->agent[OUTSIDE],
		[SANDBOX_RUNTIME] = sandbox->runtime[OUTSIDE],
		[SANDBOX_STDOUT] = sandbox->output[OUTSIDE],
		[SANDBOX_STDERR] = sandbox->errors[OUTSIDE],
		[SANDBOX_SCRATCH] = sandbox->scratch.mount_fd,
		[SANDBOX_SCRATCH_CONFIG] = sandbox->scratch.config_fd,
		[SANDBOX_STDOUT_BUFFER] = sandbox->stdout_buffer,
	};
	sandbox_announce(sandbox->plan->pool, sandbox->request, &sandbox->info, fds,
			 &sandbox->cgroup.files);
	return 0;
}

static int close_the_rest(void *state)
{
	struct sandbox *sandbox = state;
	const int kept[] = {
		[STDIN_FILENO] = sandbox->input[0],
		[STDOUT_FILENO] = sandbox->output[INSIDE],
		[STDERR_FILENO] = sandbox->errors[INSIDE],
		[AGENT_FD] = sandbox->agent[INSIDE],
		[RUNTIME_FD] = sandbox->runtime[INSIDE],
		[STDOUT_BUFFER_FD] = sandbox->stdout_buffer,
		[IMAGE_FD] = has_runtime(sandbox) ? sandbox->snapshot.image : -1,
	};
	int from[ARRAY_LEN(kept)], to[ARRAY_LEN(kept)];
	size_t count = 0;
	for (size_t i = 0; i < ARRAY_LEN(kept); i++) {
		from[count] = kept[i];
		to[count] = (int)i;
		count += kept[i] >= 0;
	}
	int rc = io_keep_only(from, to, count);
	for (size_t i = AGENT_FD; rc == 0 && i < count; i++)
		rc = or_errno(fcntl(to[i], F_SETFD, FD_CLOEXEC));
	return rc;
}

static const struct confine_step steps[] = {
	{ "mount-proc", mount_proc },
	{ "mount-ptys", mount_ptys },
	{ "mount-overlays", mount_overlays }, /* before scratch, which carries some of them along */
	{ "mount-scratch", mount_scratch },
	{ "raise-loopback", confine_raise_loopback },
	{ "enter-cgroup", enter_cgroup }, /* after the mounts, which are not the code's bill */
	{ "mount-cgroup", mount_cgroup }, /* after enter-cgroup, which makes its own the root */
	{ "take-uid", take_uid },         /* after enter-cgroup, which needs the zygote's */
	/* The other namespaces belong to the pool's, so no capability in this one reaches them. */
	{ "enter-user-namespace", enter_user_namespace },
	{ "hide", hide }, /* after the maps, which only a dumpable process can write */
	/* Here, so that the pipes count against this uid and the sockets are of this network. */
	{ "open-channels", open_channels },
	{ "request-worker", request_worker }, /* as soon as the namespaces are whole */
	{ "make-stdout-buffer", make_stdout_buffer },
	{ "drop-capabilities", confine_drop_capabilities },
	{ "lock-filter", lock_filter },                 /* forbids the steps above */
	{ "announce", announce },                       /* poolmgr still waits for FRAME_READY */
	{ "limit-resources", confine_limit_resources }, /* after announce: caps fds in flight */
	{ "close-the-rest", close_the_rest },
};

static _Noreturn void build(const struct sandbox_plan *plan, const struct control *request,
			    const struct snapshot_fds *snapshot)
{
	struct sandbox sandbox = {
		.plan = plan,
		.request = request,
		.snapshot = *snapshot,
		.launch = &plan->pool->launch,
		.id = pool_sandbox_id(plan->pool, request->slot),
		.runtime = { -1, -1 },
		.stdout_buffer = -1,
	};
	struct control failure = { .type = CONTROL_FAILED, .serial = request->serial };
	if (CONFINE_TAKE_STEPS(steps, &sandbox, failure.text) < 0) {
		if (sandbox.why.size > 0)
			(void)text_format(failure.text, sizeof failure.text, "%s",
					  sandbox.why.data);
		report_send(&failure, NULL, 0);
		_exit(EXIT_FAILURE);
	}
	agent_run(&(struct agent_setup){
		.pool = &sandbox.launch->pool,
		.channel_fd = AGENT_FD,
		.runtime_fd = sandbox.runtime[INSIDE] < 0 ? -1 : RUNTIME_FD,
		.image_fd = has_runtime(&sandbox) && snapshot->image >= 0 ? IMAGE_FD : -1,
		.stdout_buffer_fd = sandbox.stdout_buffer < 0 ? -1 : STDOUT_BUFFER_FD,
		.template_bytes = sandbox.plan->template_bytes,
		.forked_worker = has_forked_worker(&sandbox),
		.is_hurried = request->value & MAKE_HURRY,
		.has_cgroup = sandbox.launch->cgroups.version != CGROUP_NONE,
	});
}

pid_t sandbox_start(const struct sandbox_plan *plan, const struct control *request,
		    const struct snapshot_fds *snapshot)
{
	pid_t pid = confine_clone(CLONE_NEWPID | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC |
				  CLONE_NEWUTS);
	if (pid == 0)
		build(plan, request, snapshot);
	return pid;
}
