/* The agent. Resource limits that stand in for a cgroup, where the operator has accepted that. */
#pragma once

#include "protocol/channel.h"

#include <sys/types.h>

/* All zeroes sets nothing. */
struct rlimits {
	bool set;
	bool only_pids; /* a cgroup enforces the rest */
	uint64_t memory_bytes;
	uint64_t pids;
	uint64_t cpu_ms;
};

/* Reads FRAME_LIMITS, and binds the waiting runtime unless its pid is 0. Returns -errno. */
int rlimits_update(struct rlimits *limits, struct frame *request, pid_t runtime_pid);
/* Binds the caller, which is about to execute a job. */
int rlimits_enter(const struct rlimits *limits);
