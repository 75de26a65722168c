/* poolmgr. Trusts the kernel's counters, and nothing that the sandbox says. */
#include "poolmgr/job/verdict.h"

#include "poolmgr/pool/meter.h"

#include <signal.h>

/* More than code can take between a look at its memory and the kill that follows. */
#define HEADROOM_BYTES (128 * MIB)
/* How a shell tells that its command was killed. */
#define KILLED_EXIT_CODE (128 + SIGKILL)

void verdict_reset_counter(struct verdict *verdict, enum cgroup_counter counter)
{
	(void)meter_read(verdict->sandbox, counter, &verdict->before[counter]);
}

uint64_t verdict_count(const struct verdict *verdict, enum cgroup_counter counter)
{
	uint64_t now = 0;
	(void)meter_read(verdict->sandbox, counter, &now);
	return now - min_u64(now, verdict->before[counter]);
}

bool verdict_is_over_cpu(const struct verdict *verdict, uint64_t used_us)
{
	return used_us / 1000 >= verdict->limits->of[LIMIT_CPU];
}

void verdict_share_memory(struct verdict *verdict, struct memory_share *share)
{
	verdict_reset_counter(verdict, CGROUP_OOM_KILLS);
	verdict->share = share;
	verdict->share_before = *share;
}

static uint64_t count_kills(const struct verdict *verdict)
{
	uint64_t ordered = verdict->share ? verdict->share->ordered_kills : 0;
	uint64_t kills = verdict_count(verdict, CGROUP_OOM_KILLS);
	return kills - min_u64(kills, verdict->spare_kills) + ordered -
	       verdict->share_before.ordered_kills;
}

static bool has_had_company(const struct verdict *verdict)
{
	return verdict->share && (verdict->share_before.running > 0 ||
				  verdict->share->started != verdict->share_before.started);
}

bool verdict_is_out_of_memory(const struct verdict *verdict)
{
	return !has_had_company(verdict) && count_kills(verdict) > 0;
}

bool verdict_has_unclaimed_kill(const struct verdict *verdict)
{
	return count_kills(verdict) >
	       verdict->share->claimed_kills - verdict->share_before.claimed_kills;
}

bool verdict_claim_kill(struct verdict *verdict, const struct result *result)
{
	bool may_be_victim = result->signal.set ? result->signal.value == SIGKILL
						: result->exit_code.value == KILLED_EXIT_CODE;
	struct memory_share *share = verdict->share;
	uint64_t earlier = verdict->before[CGROUP_OOM_KILLS] + verdict->share_before.ordered_kills;
	uint64_t next = max_u64(earlier, share->last_claimed) + 1;
	if (verdict->is_given || !(may_be_victim || verdict->sandbox->dead) ||
	    next > earlier + count_kills(verdict))
		return false;
	if (may_be_victim) {
		share->claimed_kills++;
		share->last_claimed = next;
	}
	return true;
}

uint64_t verdict_held_bytes(const struct sandbox *sandbox)
{
	uint64_t anonymous = 0, shared = 0;
	(void)meter_read(sandbox, CGROUP_ANON_BYTES, &anonymous);
	(void)meter_read(sandbox, CGROUP_SHARED_BYTES, &shared);
	return anonymous + shared;
}

uint64_t verdict_allowed_bytes(const struct sandbox *sandbox)
{
	return sandbox->info.limits.memory_bytes - HEADROOM_BYTES;
}

bool verdict_has_own_kernel(const struct sandbox *sandbox)
{
	return sandbox->cgroup.fds[CGROUP_MEMORY_STAT] >= 0;
}

void verdict_add_headroom(struct sandbox *sandbox)
{
	if (verdict_has_own_kernel(sandbox))
		sandbox->info.extra_memory_bytes += HEADROOM_BYTES;
}

void verdict_watch_memory(struct verdict *verdict)
{
	if (!verdict_has_own_kernel(verdict->sandbox))
		return;
	uint64_t limit = verdict_allowed_bytes(verdict->sandbox);
	verdict->max_held_bytes =
		max_u64(limit, min_u64(verdict_held_bytes(verdict->sandbox) + VERDICT_GROWTH_BYTES,
				       limit + HEADROOM_BYTES / 2));
}

bool verdict_is_over_memory(struct verdict *verdict)
{
	if (verdict->share && verdict->share->is_watched)
		verdict->max_held_bytes = 0;
	uint64_t held = verdict->max_held_bytes ? verdict_held_bytes(verdict->sandbox) : 0;
	if (held <= verdict->max_held_bytes)
		return false;
	verdict->max_held_bytes = held + VERDICT_GROWTH_BYTES;
	return true;
}

void verdict_give(struct verdict *verdict, enum status status)
{
	if (!verdict->is_given)
		verdict->status = status;
	verdict->is_given = true;
}

void verdict_prepare(const struct verdict *verdict)
{
	for (enum cgroup_counter counter = 0; counter < CGROUP_SCRATCH_BYTES; counter++)
		(void)verdict_count(verdict, counter);
	(void)verdict_count(verdict, CGROUP_SCRATCH_IS_FULL);
}

void verdict_measure(struct verdict *verdict, bool has_run, struct result *result)
{
	const struct sandbox *sandbox = verdict->sandbox;
	uint64_t cpu_us = 0;
	result->cpu_us.set = meter_read(sandbox, CGROUP_CPU_US, &cpu_us) == 0;
	result->cpu_us.value = cpu_us - min_u64(cpu_us, verdict->before[CGROUP_CPU_US]);
	result->memory_peak_bytes.set =
		meter_read(sandbox, CGROUP_PEAK_BYTES, &result->memory_peak_bytes.value) == 0;
	bool is_victim = has_had_company(verdict) ? verdict_claim_kill(verdict, result)
						  : count_kills(verdict) > 0;
	if (is_victim)
		verdict_give(verdict, STATUS_MEMORY_LIMIT);
	if (is_victim || (has_had_company(verdict) && verdict_has_unclaimed_kill(verdict)))
		result->limits_hit |= 1U << LIMIT_MEMORY;
	if (verdict_count(verdict, CGROUP_FORKS_REFUSED) > 0)
		result->limits_hit |= 1U << LIMIT_PIDS;
	if (verdict_count(verdict, CGROUP_SCRATCH_IS_FULL) > 0)
		result->limits_hit |= 1U << LIMIT_SCRATCH;

	bool by_rlimit = meter_of(sandbox)->has_cpu_rlimit && result->signal.set &&
			 result->signal.value == SIGXCPU &&
			 verdict->limits->of[LIMIT_CPU] != LIMIT_NONE;
	if (by_rlimit || (has_run && verdict_is_over_cpu(verdict, result->cpu_us.value)))
		verdict_give(verdict, STATUS_CPU_LIMIT);
}

void verdict_apply(const struct verdict *verdict, bool was_killed, struct result *result)
{
	static const unsigned hits[STATUS_COUNT] = {
		[STATUS_WALL_LIMIT] = 1U << LIMIT_WALL,
		[STATUS_CPU_LIMIT] = 1U << LIMIT_CPU,
		[STATUS_MEMORY_LIMIT] = 1U << LIMIT_MEMORY,
		[STATUS_OUTPUT_LIMIT] = 1U << LIMIT_FLOOD,
	};
	for (size_t i = 0; i < STREAM_COUNT; i++)
		if (result->output[i].total > result->output[i].limit)
			result->limits_hit |= 1U << LIMIT_OUTPUT;
	if (!verdict->is_given)
		return;
	if (was_killed)
		result->signal = (struct optional){ true, SIGKILL };
	result->status = verdict->status;
	result->exit_code.set = false;
	result->limits_hit |= hits[verdict->status];
}
