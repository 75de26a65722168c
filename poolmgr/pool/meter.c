/* poolmgr. Trusts the host's kernel. What a guest's kernel claims can only add to its counts. */
#include "poolmgr/pool/meter.h"

#include "base/scratch.h"
#include "poolmgr/pool/one_process.h"

static int read_cgroup(const struct sandbox *sandbox, enum cgroup_counter counter, uint64_t *ret)
{
	return cgroup_read(&sandbox->cgroup, counter, ret);
}

static int read_scratch_or_cgroup(const struct sandbox *sandbox, enum cgroup_counter counter,
				  uint64_t *ret)
{
	int scratch_fd = sandbox->fds[SANDBOX_SCRATCH];
	if (scratch_fd >= 0 && counter == CGROUP_SCRATCH_BYTES)
		return scratch_used_bytes(scratch_fd, ret);
	if (scratch_fd < 0 || counter != CGROUP_SCRATCH_IS_FULL)
		return read_cgroup(sandbox, counter, ret);
	*ret = scratch_is_full(scratch_fd);
	return 0;
}

enum meter_kind {
	METER_NO_CGROUP,
	METER_CGROUP,
	METER_GUEST,
	METER_ONE_PROCESS
};

static const struct meter meters[] = {
	[METER_NO_CGROUP] = { .read = read_scratch_or_cgroup, .has_cpu_rlimit = true },
	[METER_CGROUP] = { .read = read_scratch_or_cgroup, .counts_cpu = true },
	[METER_GUEST] = { .read = read_cgroup,
			  .counts_cpu = true,
			  .counts_idle_cpu = true,
			  .sees_scratch = true },
	[METER_ONE_PROCESS] = { .read = one_process_read,
				.keep = one_process_keep_counters,
				.set_stopped = one_process_set_stopped,
				.counts_cpu = true,
				.has_cpu_rlimit = true,
				.sees_scratch = true,
				.has_done_flags = true },
};

const struct meter *meter_of(const struct sandbox *sandbox)
{
	if (sandbox_is_one_process(sandbox))
		return &meters[METER_ONE_PROCESS];
	if (sandbox->cgroup.version == CGROUP_NONE)
		return &meters[METER_NO_CGROUP];
	return &meters[cgroup_has_guest(&sandbox->cgroup) ? METER_GUEST : METER_CGROUP];
}

int meter_read(const struct sandbox *sandbox, enum cgroup_counter counter, uint64_t *ret)
{
	return meter_of(sandbox)->read(sandbox, counter, ret);
}

void meter_keep(struct sandbox *sandbox)
{
	const struct meter *meter = meter_of(sandbox);
	if (meter->keep)
		meter->keep(sandbox);
}

bool meter_needs_finish(const struct sandbox *sandbox)
{
	return sandbox->fds[SANDBOX_SCRATCH] < 0 && !meter_of(sandbox)->sees_scratch;
}
