/*
 * A holder is PID 1 of the PID namespace that one runsc runs in, so its death ends gVisor's kernel,
 * its gofer and all that they started. These are the steps that cells and trials share. Each takes
 * a struct holder, as a struct confine_step wants, and returns -errno.
 */
#pragma once

#include "base/scratch.h"
#include "zygote/cell_cgroup.h"
#include "zygote/gvisor/guest.h"
#include "zygote/gvisor/runsc.h"

/* What a zygote works out once, for all its holders. */
struct gvisor_pool {
	const struct zygote_launch *launch;
	struct cgroup_roots cgroups;
	struct runsc runsc;
	struct guest_plan guest;
	enum runsc_verb verb; /* RUNSC_RESTORE if there is a checkpoint worth using */
	uint64_t extra_memory_bytes;
};

struct holder {
	const struct gvisor_pool *pool;
	unsigned id; /* the sandbox's uid and gid in the pool's user namespace */
	bool hurry;  /* a request is waiting */
	struct scratch_fds scratch;
	pid_t runsc_pid;
	int guest_fd;
	int log_fd; /* what runsc and init print before the sandbox has its own pipes */
	int log_writer_fd;
	struct buf log;
	struct guest_staged staged;
	int outside[GUEST_FD_COUNT], inside[GUEST_FD_COUNT];
};

/* Returns as fork does, but for -errno. */
pid_t holder_clone(void);
struct holder holder_new(const struct gvisor_pool *pool, uint32_t slot);

int holder_mount(void *state);
int holder_start_runsc(void *state);
int holder_open_channels(void *state);
/* Waits until runsc has exited and init is staged. */
int holder_await_staged(void *state);
int holder_checkpoint(void *state);
/* Gives init the inner ends of the channels, and waits until it is the agent. */
int holder_hand_over(void *state);

/* After a failed step: puts what runsc or init last printed, if anything, in place of `why`. */
void holder_explain(struct holder *holder, char *why, size_t capacity);
