/* poolmgr. How a sandbox's usage and scratch are measured, for each kind of sandbox. */
#pragma once

#include "poolmgr/pool/sandbox.h"

struct meter {
	int (*read)(const struct sandbox *sandbox, enum cgroup_counter counter, uint64_t *ret);
	/* For counters that end with the sandbox, or NULL. */
	void (*keep)(struct sandbox *sandbox);
	/* Where no cgroup holds it to its `cpus`, but stopping it can. Otherwise NULL. */
	void (*set_stopped)(struct sandbox *sandbox, bool stopped);
	bool counts_cpu;
	bool counts_idle_cpu; /* it uses some while it waits, which is no job's doing */
	bool has_cpu_rlimit;  /* so SIGXCPU means that the limit was met */
	bool sees_scratch;    /* even without SANDBOX_SCRATCH, so the agent need not be asked */
	bool has_done_flags;  /* its DONE tells which limits it met */
};

const struct meter *meter_of(const struct sandbox *sandbox);
/* Returns -ENOENT, and leaves *ret alone, if the sandbox has no such counter. */
int meter_read(const struct sandbox *sandbox, enum cgroup_counter counter, uint64_t *ret);
/* Before a kill, so that the counters can be read after it. */
void meter_keep(struct sandbox *sandbox);
/* Whether only the answer to a FRAME_FINISH can tell that its scratch is full. */
bool meter_needs_finish(const struct sandbox *sandbox);
