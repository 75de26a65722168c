/*
 * The zygote and poolmgr. One sandbox's cgroup, v1 or v2, through descriptors that were opened
 * when it was made: holding them is all the privilege that setting a limit takes.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum cgroup_version {
	CGROUP_NONE,
	CGROUP_V1,
	CGROUP_V2
};

enum cgroup_file {
	CGROUP_MEMORY_LIMIT,
	CGROUP_SWAP_LIMIT, /* v1 with swap accounting: memory and swap together */
	CGROUP_PIDS_LIMIT,
	CGROUP_CPU_LIMIT,
	CGROUP_CPU_USED,
	CGROUP_MEMORY_PEAK, /* v2 has it from Linux 5.19 */
	CGROUP_MEMORY_EVENTS,
	CGROUP_PIDS_EVENTS,
	CGROUP_MEMORY_STAT, /* only for a sandbox whose own kernel limits nothing */
	/* A virtual machine has a cgroup inside it too, and its relay stands between the two. */
	CGROUP_GUEST_LIMITS, /* a socket that takes each struct guest_limit */
	CGROUP_GUEST_COUNTS, /* a file of a uint64_t for each counter: the guest kernel's claims */
	CGROUP_FILE_COUNT
};

struct cgroup {
	enum cgroup_version version;
	int fds[CGROUP_FILE_COUNT]; /* -1 where the kernel has no such file */
};

struct cgroup_limits {
	uint64_t memory_bytes;
	uint64_t pids;
	uint64_t millicpus;
};

enum cgroup_counter {
	CGROUP_CPU_US,
	CGROUP_PEAK_BYTES,
	CGROUP_OOM_KILLS,
	CGROUP_FORKS_REFUSED,
	CGROUP_ANON_BYTES,
	CGROUP_SHARED_BYTES,  /* tmpfs files, and a guest kernel's memory */
	CGROUP_SCRATCH_BYTES, /* this and the rest only of a guest */
	CGROUP_SCRATCH_LEAST_BYTES,
	CGROUP_SCRATCH_IS_FULL,
	CGROUP_COUNTER_COUNT
};

enum guest_limit_kind {
	GUEST_LIMIT_MEMORY,
	GUEST_LIMIT_PIDS,
	GUEST_LIMIT_SCRATCH,
	GUEST_LIMIT_COUNT
};

struct guest_limit {
	uint64_t kind, value;
};

static inline bool cgroup_has_guest(const struct cgroup *cgroup)
{
	return cgroup->version != CGROUP_NONE && cgroup->fds[CGROUP_GUEST_LIMITS] >= 0;
}

/*
 * Writes the limits in which `wanted` differs from `current`; all zeroes stands for a new cgroup.
 * -EBUSY means that the sandbox already holds more memory than `wanted` allows.
 */
int cgroup_set_limits(const struct cgroup *cgroup, const struct cgroup_limits *current,
		      const struct cgroup_limits *wanted);
/* It holds before the guest sees anything that is sent after it. Without a guest, does nothing. */
int cgroup_limit_guest(const struct cgroup *cgroup, enum guest_limit_kind kind, uint64_t value);
/* One pread, or two with a guest. -ENOENT if this kernel, or CGROUP_NONE, has no such counter. */
int cgroup_read(const struct cgroup *cgroup, enum cgroup_counter counter, uint64_t *ret);
void cgroup_close(struct cgroup *cgroup);
