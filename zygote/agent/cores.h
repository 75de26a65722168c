/*
 * The agent and a Python worker. Many programs start a thread for each core in their affinity mask,
 * so on a large host a job's mask is narrowed. This is no limit: the code may widen it again.
 */
#pragma once

#include <sched.h>
#include <stdint.h>

enum {
	/* Enough for the scheduler to find an idle one, and few enough for the default limits. */
	CORES_FEWEST = 8
};

/* All zeroes narrows nothing. */
struct cores {
	cpu_set_t allowed;
};

/* Before the job comes. */
void cores_note(struct cores *ret);
/* Keeps the caller, and `other` unless it is 0, to a run of cores around the present one. Once. */
void cores_narrow(struct cores *cores, pid_t other, uint64_t millicpus);
