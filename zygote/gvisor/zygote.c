/*
 * The gVisor tier's zygote: PID 1 of its pool. It starts with the supervisor's privileges and keeps
 * capabilities only in the pool's user namespace. From poolmgr it takes three numbers.
 */
#include "base/io.h"
#include "base/text.h"
#include "zygote/gvisor/cell.h"
#include "zygote/gvisor/trial.h"
#include "zygote/gvisor/yard.h"
#include "zygote/leave.h"
#include "zygote/report.h"
#include "zygote/tier.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

struct holding {
	pid_t pid; /* of the live holder whose sandbox has this slot's uid, or 0 */
	uint64_t serial;
};

static void plan_guest(const struct pool_settings *settings, struct guest_plan *plan)
{
	/* Only what the agent needs: the code can read all of it, so no path of the host's. */
	plan->pool.runtime = settings->runtime;
	memcpy(plan->pool.interpreter, settings->interpreter, sizeof settings->interpreter);
	memcpy(plan->pool.command, settings->command, sizeof settings->command);
	memcpy(plan->pool.preload, settings->preload, sizeof settings->preload);

	for (size_t i = 0; i < GUEST_FILTER_COUNT; i++) {
		AUTO_BUF struct buf program = { 0 };
		require(filter_compile((enum filter)i, &program), "compile a seccomp filter");
		CHECK(program.size <= GUEST_FILTER_BYTES);
		memcpy(plan->filters[i].program, program.data, program.size);
		plan->filters[i].size = program.size;
	}
}

static void set_up(struct zygote_launch *launch, struct gvisor_pool *pool)
{
	if (launch->cgroups.version == CGROUP_NONE)
		report_broken("only a cgroup can limit gVisor's memory: take out `cgroups = none`");
	require(cell_cgroup_open_roots(&launch->cgroups, &pool->cgroups),
		"limit memory and swap in the cgroup %s", launch->cgroups.paths[0]);
	yard_build(launch);
	plan_guest(&launch->pool, &pool->guest);

	leave_core_dumps();
	leave_root();
	leave_host(launch);

	pool->launch = launch;
	pool->runsc.rootless = launch->rootless;
	runsc_survey(&pool->runsc);
	trial_choose(pool);
}

static void reap(struct holding *slots, size_t count)
{
	for (pid_t pid; (pid = waitpid(-1, NULL, WNOHANG)) > 0;) {
		for (struct holding *slot = slots; slot < slots + count; slot++) {
			if (slot->pid != pid)
				continue;
			slot->pid = 0;
			report_send(
				&(struct control){ .type = CONTROL_DIED, .serial = slot->serial },
				NULL, 0);
		}
	}
}

static void make(const struct gvisor_pool *pool, struct holding *slots, const struct control *order)
{
	/* A holder is reaped after all that it held, so no two live sandboxes get one uid. */
	pid_t pid = order->slot >= pool->launch->pool.max ? -ERANGE
		    : slots[order->slot].pid != 0         ? -EBUSY
							  : gvisor_cell_start(pool, order);
	if (pid > 0) {
		slots[order->slot] = (struct holding){ pid, order->serial };
		return;
	}
	struct control failure = { .type = CONTROL_FAILED, .serial = order->serial };
	(void)text_format(failure.text, sizeof failure.text, "cannot clone a holder for runsc: %s",
			  strerror(-pid));
	report_send(&failure, NULL, 0);
}

static int watch_holders(void)
{
	sigset_t signals;
	sigemptyset(&signals);
	sigaddset(&signals, SIGCHLD);
	require(or_errno(sigprocmask(SIG_BLOCK, &signals, NULL)), "block SIGCHLD");
	return require(or_errno(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK)),
		       "watch SIGCHLD");
}

void gvisor_tier_serve(struct zygote_launch *launch)
{
	static struct gvisor_pool pool;
	set_up(launch, &pool);
	AUTO_FREE struct holding *slots = calloc(launch->pool.max, sizeof *slots);
	CHECK(slots);
	int signal_fd = watch_holders();

	struct control message = { .type = CONTROL_UP };
	(void)text_format(
		message.text, sizeof message.text, "gVisor on %s, %s", pool.runsc.platform,
		pool.verb == RUNSC_RESTORE ? "restored from a checkpoint" : "started afresh");
	report_send(&message, NULL, 0);
	for (;;) {
		struct pollfd watched[] = { { .fd = CONTROL_FD, .events = POLLIN },
					    { .fd = signal_fd, .events = POLLIN } };
		struct signalfd_siginfo ignored;
		if (poll(watched, ARRAY_LEN(watched), -1) < 0)
			continue;
		(void)!read(signal_fd, &ignored, sizeof ignored);
		reap(slots, launch->pool.max);
		if (!watched[0].revents)
			continue;
		report_receive(&message);
		if (message.type == CONTROL_MAKE)
			make(&pool, slots, &message);
	}
}
