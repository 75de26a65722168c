/*
 * A gVisor zygote and its probe runsc parents, with capabilities in the pool's user namespace. A
 * probe's sandbox runs the operator's `preload` and never a request, so its checkpoint holds none.
 */
#include "zygote/gvisor/probe.h"

#include "base/clock.h"
#include "base/folder.h"
#include "base/io.h"
#include "base/log.h"
#include "protocol/channel.h"
#include "zygote/confine.h"
#include "zygote/gvisor/checkpoint.h"
#include "zygote/gvisor/runsc_root.h"
#include "zygote/report.h"

#include <endian.h>
#include <sys/mount.h>
#include <sys/wait.h>

/* For gVisor's kernel and gofer, which hold about half of it while they wait. */
#define KERNEL_MEMORY_BYTES (40 * MIB)

enum {
	IDLE_WINDOW_US = 250000,
	/* Half a percent of a core. */
	IDLE_MOST_CPU_US = IDLE_WINDOW_US / 200
};

enum {
	PROBE_IDLE = 1,
	PROBE_CHECKPOINT = 2,
	PROBE_READY = 4
};

struct outcome {
	bool started, is_quiet, has_checkpoint;
	uint64_t start_ns;
	struct guest_staged staged;
	char why[900];
};

struct probe {
	struct runsc_parent parent; /* first, so that this serves as the state of its steps */
	unsigned flags;
	uint64_t began_ns;
	struct outcome outcome;
};

static int await_ready(struct runsc_parent *parent)
{
	uint32_t header[2] = { 0 };
	int rc = runsc_parent_open_channels(parent);
	if (rc == 0)
		rc = runsc_parent_hand_over(parent);
	fd_close(&parent->inside[GUEST_RUNTIME]);
	if (rc == 0)
		rc = io_read_all(parent->outside[GUEST_RUNTIME], header, sizeof header);
	return rc < 0 ? rc : le32toh(header[1]) == FRAME_READY ? 0 : -EBADMSG;
}

static int note_start(void *state)
{
	struct probe *probe = state;
	probe->outcome.start_ns = clock_now_ns() - probe->began_ns;
	probe->outcome.staged = probe->parent.staged;
	int rc = probe->flags & PROBE_READY ? await_ready(&probe->parent) : 0;
	probe->outcome.started = rc == 0;
	return rc;
}

/* Of every process in the runsc parent's PID namespace. */
static uint64_t cpu_used_ns(void)
{
	uint64_t total = 0;
	AUTO_FOLDER DIR *proc = folder_open(AT_FDCWD, "/proc");
	for (const struct dirent *entry; proc && (entry = folder_next(proc));) {
		clockid_t clock;
		struct timespec used;
		pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
		if (pid > 1 && clock_getcpuclockid(pid, &clock) == 0 &&
		    clock_gettime(clock, &used) == 0)
			total += (uint64_t)used.tv_sec * NS_PER_S + (uint64_t)used.tv_nsec;
	}
	return total;
}

static int watch_idle(void *state)
{
	struct probe *probe = state;
	/* Twice at most: the first window may catch the end of the start. */
	for (int i = 0; i < 2 && probe->flags & PROBE_IDLE && !probe->outcome.is_quiet; i++) {
		uint64_t before = cpu_used_ns();
		usleep(IDLE_WINDOW_US);
		probe->outcome.is_quiet = cpu_used_ns() <= before + IDLE_MOST_CPU_US * NS_PER_US;
	}
	return 0;
}

static int take_checkpoint(void *state)
{
	struct probe *probe = state;
	int rc = probe->flags & PROBE_CHECKPOINT ? runsc_parent_checkpoint(&probe->parent)
						 : -ENOTSUP;
	probe->outcome.has_checkpoint = rc == 0;
	return rc;
}

static int expand_checkpoint(void *state)
{
	const struct gvisor_pool *pool = ((struct probe *)state)->parent.pool;
	int rc = pool->runsc.has_compression
			 ? 0
			 : checkpoint_expand(RUNSC_ROOT_IMAGE "/checkpoint.img");
	if (rc < 0)
		log_warning("pool %s: the checkpoint stays compressed, so restoring is slower: %s",
			    pool->common->launch.pool.name, strerror(-rc));
	return 0;
}

static const struct confine_step steps[] = {
	{ "mount", runsc_parent_mount },
	{ "start-runsc", runsc_parent_start_runsc },
	{ "await-staged", runsc_parent_await_staged },
	{ "await-ready", note_start },
	{ "watch-idle", watch_idle },
	{ "checkpoint", take_checkpoint },
	{ "expand-checkpoint", expand_checkpoint },
};

static _Noreturn void run_probe(const struct gvisor_pool *pool, unsigned flags, int result_fd)
{
	struct probe probe = { runsc_parent_new(pool, 0), flags, clock_now_ns(), { 0 } };
	struct outcome *outcome = &probe.outcome;
	if (CONFINE_TAKE_STEPS(steps, &probe, outcome->why) < 0)
		runsc_parent_explain(&probe.parent, outcome->why, sizeof outcome->why);
	_exit(io_write_all(result_fd, outcome, sizeof *outcome) < 0);
}

static struct outcome start_probe(const struct gvisor_pool *pool, unsigned flags)
{
	int result[2];
	require(or_errno(pipe2(result, O_CLOEXEC)), "make a pipe");
	pid_t pid = require(runsc_parent_clone(), "clone a parent for runsc");
	if (pid == 0)
		run_probe(pool, flags, result[1]);
	close(result[1]);

	report_await(result[0]);
	struct outcome outcome;
	require(io_read_all(result[0], &outcome, sizeof outcome), "hear from a probe of runsc");
	close(result[0]);
	(void)waitpid(pid, NULL, 0);
	return outcome;
}

/* systrap's calls are several times faster, but some builds of it spin while they wait. */
static const char *choose_platform(const struct gvisor_pool *pool)
{
	if (!pool->runsc.has_systrap)
		return "ptrace";
	static struct gvisor_pool bare;
	bare = *pool;
	bare.guest.pool.runtime = RUNTIME_COMMAND;
	bare.runsc.platform = "systrap";
	struct outcome systrap = start_probe(&bare, PROBE_IDLE);
	if (systrap.is_quiet)
		return "systrap";
	bare.runsc.platform = "ptrace";
	return !systrap.started || start_probe(&bare, 0).started ? "ptrace" : "systrap";
}

static bool restore_is_faster(struct gvisor_pool *pool, const struct outcome *fresh)
{
	struct outcome restored = *fresh;
	restored.started = false;
	if (fresh->has_checkpoint) {
		require(or_errno(mount(NULL, RUNSC_ROOT_IMAGE, NULL, MS_REMOUNT | MS_RDONLY, NULL)),
			"make the checkpoint read-only");
		pool->verb = RUNSC_RESTORE;
		restored = start_probe(pool, PROBE_READY);
	}
	if (!restored.started)
		log_warning("pool %s: no checkpoint, so each sandbox imports `preload` itself: %s",
			    pool->common->launch.pool.name, restored.why);
	return restored.started && restored.start_ns < fresh->start_ns;
}

void probe_choose(struct gvisor_pool *pool)
{
	const struct pool_settings *settings = &pool->common->launch.pool;
	/* runsc restores only where it has a second uid to give its kernel. */
	bool may_restore = settings->runtime == RUNTIME_PYTHON && settings->preload[0] &&
			   settings->start == START_FORK && !pool->common->launch.rootless;
	if (may_restore)
		require(or_errno(mount("tmpfs", RUNSC_ROOT_IMAGE, "tmpfs", 0, "mode=700")),
			"mount a tmpfs for the checkpoint");

	pool->verb = RUNSC_RUN;
	pool->runsc.platform = choose_platform(pool);
	struct outcome fresh = start_probe(pool, may_restore ? PROBE_CHECKPOINT : 0);
	if (!fresh.started)
		report_broken("%s", fresh.why);
	pool->extra_memory_bytes = KERNEL_MEMORY_BYTES + fresh.staged.runtime_bytes / MIB * MIB;

	if (may_restore && !restore_is_faster(pool, &fresh)) {
		pool->verb = RUNSC_RUN;
		require(or_errno(umount2(RUNSC_ROOT_IMAGE, MNT_DETACH)), "discard the checkpoint");
	}
}
