/*
 * The parent of a sandbox's machine. By the time that the sandbox can take a request it is only the
 * relay: it has no capability, no way to drive the monitor, and nothing of the zygote's open.
 */
#include "zygote/vm/sandbox.h"

#include "zygote/confine.h"
#include "zygote/report.h"
#include "zygote/sandbox_cgroup.h"
#include "zygote/vm/machine.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

enum {
	MONITOR_PIDS = 32 /* its threads and the relay, besides one for each processor */
};

struct sandbox {
	struct machine machine; /* first, so that this serves as the state of its steps */
	const struct control *request;
	struct sandbox_info info;
	struct sandbox_cgroup cgroup;
	int outside[GUEST_FD_COUNT], inside[GUEST_FD_COUNT];
	bool announced;
};

static int enter_cgroup(void *state)
{
	struct sandbox *sandbox = state;
	const struct vm_pool *pool = sandbox->machine.pool;
	uint64_t *hosts_share = sandbox->machine.relay.hosts_share;
	hosts_share[GUEST_LIMIT_PIDS] = MONITOR_PIDS + pool->monitor.processors;
	hosts_share[GUEST_LIMIT_MEMORY] = pool->extra_memory_bytes;
	sandbox->info.extra_pids = hosts_share[GUEST_LIMIT_PIDS] + VM_INIT_PIDS;
	sandbox->info.extra_memory_bytes = hosts_share[GUEST_LIMIT_MEMORY];
	int rc = sandbox_cgroup_enter(pool->common, sandbox->request->serial, &sandbox->info,
				      &sandbox->cgroup);
	/* poolmgr need not watch this memory: the guest's kernel chooses a victim itself. */
	if (rc == 0)
		fd_close(&sandbox->cgroup.files.fds[CGROUP_MEMORY_STAT]);
	return rc;
}

static int open_lanes(void *state)
{
	struct sandbox *sandbox = state;
	bool has_runtime = sandbox->machine.pool->common->launch.pool.runtime != RUNTIME_COMMAND;
	for (enum guest_fd which = 0; which < GUEST_FD_COUNT; which++) {
		int ends[2] = { -1, -1 };
		int rc = which == GUEST_RUNTIME && !has_runtime ? 0 : guest_open_pair(which, ends);
		if (rc < 0 || (ends[1] >= 0 && (rc = io_set_nonblocking(ends[1], true)) < 0))
			return rc;
		sandbox->outside[which] = ends[0];
		sandbox->inside[which] = ends[1];
	}
	return 0;
}

static int open_guest_cgroup(void *state)
{
	struct sandbox *sandbox = state;
	struct relay *relay = &sandbox->machine.relay;
	int *files = sandbox->cgroup.files.fds;
	int limits[2];
	relay->counts_fd = memfd_create("counts", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	if (relay->counts_fd < 0 ||
	    fallocate(relay->counts_fd, 0, 0, CGROUP_COUNTER_COUNT * sizeof(uint64_t)) < 0 ||
	    fcntl(relay->counts_fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) < 0 ||
	    socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, limits) < 0)
		return -errno;
	relay->limits_fd = limits[1];
	files[CGROUP_GUEST_LIMITS] = limits[0];
	files[CGROUP_GUEST_COUNTS] = relay->counts_fd;
	return or_errno(shutdown(relay->limits_fd, SHUT_WR));
}

static int announce(void *state)
{
	struct sandbox *sandbox = state;
	const struct vm_pool *pool = sandbox->machine.pool;
	const int fds[SANDBOX_CGROUP] = {
		[SANDBOX_PIDFD] = or_errno(syscall(SYS_pidfd_open, 1, 0)),
		[SANDBOX_AGENT] = sandbox->outside[GUEST_AGENT],
		[SANDBOX_RUNTIME] = sandbox->outside[GUEST_RUNTIME],
		[SANDBOX_STDOUT] = sandbox->outside[GUEST_STDOUT],
		[SANDBOX_STDERR] = sandbox->outside[GUEST_STDERR],
		[SANDBOX_SCRATCH] = -1,
		[SANDBOX_SCRATCH_CONFIG] = -1,
		[SANDBOX_STDOUT_BUFFER] = -1,
	};
	if (fds[SANDBOX_PIDFD] < 0)
		return fds[SANDBOX_PIDFD];
	sandbox->info.flags = pool->monitor.accelerator == ACCELERATOR_TCG ? SANDBOX_EMULATED : 0;
	sandbox_announce(pool->common, sandbox->request, &sandbox->info, fds,
			 &sandbox->cgroup.files);
	sandbox->announced = true;
	return 0;
}

/* The zygote's socket, the cgroup's files and the template are among the rest. */
static int close_the_rest(void *state)
{
	struct sandbox *sandbox = state;
	struct machine *machine = &sandbox->machine;
	struct relay *relay = &machine->relay;
	int *kept[] = { &machine->fds.ports[PORT_CHANNEL],
			&machine->fds.ports[PORT_ROOT],
			&machine->fds.control,
			&machine->fds.state,
			&machine->fds.log,
			&relay->files.root_fd,
			&relay->limits_fd,
			&relay->counts_fd,
			&sandbox->inside[GUEST_AGENT],
			&sandbox->inside[GUEST_STDOUT],
			&sandbox->inside[GUEST_STDERR],
			&sandbox->inside[GUEST_RUNTIME] };
	int from[ARRAY_LEN(kept)], to[ARRAY_LEN(kept)];
	size_t count = 0;
	for (; count < ARRAY_LEN(kept) && *kept[count] >= 0; count++) {
		from[count] = *kept[count];
		*kept[count] = to[count] = STDERR_FILENO + 1 + (int)count;
	}
	return io_keep_only(from, to, count);
}

static int lock(void *state)
{
	(void)state;
	return machine_lock(-1);
}

static int restore(void *state)
{
	struct sandbox *sandbox = state;
	struct machine *machine = &sandbox->machine;
	int rc = monitor_restore(&machine->fds, buf_span(&machine->pool->monitor.state),
				 &machine->why);
	fd_close(&machine->fds.control);
	fd_close(&machine->fds.state);
	relay_init(&machine->relay, machine->fds.ports, sandbox->inside);
	return rc < 0 ? rc : relay_resume(&machine->relay, sandbox->request->value & MAKE_HURRY);
}

static const struct confine_step steps[] = {
	{ "detach", machine_detach },
	{ "enter-cgroup", enter_cgroup },
	{ "start-monitor", machine_start_monitor },
	{ "enter-root", machine_enter_root },
	{ "open-lanes", open_lanes }, /* here, so that the pipes count against this uid */
	{ "open-guest-cgroup", open_guest_cgroup },
	{ "announce", announce }, /* before the waits, so that poolmgr can end one that hangs */
	{ "close-the-rest", close_the_rest },
	{ "lock", lock },
	{ "restore", restore },
};

pid_t vm_sandbox_start(void *vm_pool, const struct control *request)
{
	const struct vm_pool *pool = vm_pool;
	pid_t pid = machine_clone();
	if (pid != 0)
		return pid;

	unsigned id = pool_sandbox_id(pool->common, request->slot);
	struct sandbox sandbox = { machine_new(pool, id, MONITOR_RESTORE), .request = request };
	struct control failure = { .type = CONTROL_FAILED, .serial = request->serial };
	if (CONFINE_TAKE_STEPS(steps, &sandbox, failure.text) == 0)
		_exit(relay_run(&sandbox.machine.relay) != -EPIPE);
	machine_explain(&sandbox.machine, failure.text, sizeof failure.text);
	if (sandbox.announced)
		confine_report_failure(sandbox.inside[GUEST_AGENT], failure.text);
	else
		report_send(&failure, NULL, 0);
	_exit(EXIT_FAILURE);
}
