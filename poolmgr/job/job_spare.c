/*
 * poolmgr. All that a sandbox says of its spare is its own claim. A false one can excuse one kill
 * for memory in a job, and raises no limit.
 */
#include "poolmgr/job/job_spare.h"

#include "poolmgr/job/agent_send.h"

void job_spare_add_room(struct sandbox *sandbox, const struct limits *limits)
{
	verdict_add_headroom(sandbox);
	if (!(sandbox->info.flags & SANDBOX_DIRECT))
		return;
	sandbox->keeps_spare = true;
	sandbox->info.extra_pids++;
	sandbox->info.extra_memory_bytes += limits->of[LIMIT_MEMORY] / SPARE_MEMORY_SHARE;
}

enum job_kind job_spare_next_kind(struct job_spare *spare, const struct sandbox *sandbox,
				  enum job_kind kind)
{
	spare->is_awaited = sandbox->keeps_spare && kind != JOB_ARGV && !spare->is_settled;
	return spare->is_awaited ? JOB_SPARE : kind;
}

/* What the runtime holds once it has taken all that is free, as spare_rank.c reckons it. */
static uint64_t full_bytes(const struct verdict *verdict, uint64_t resident_bytes)
{
	if (!verdict_has_own_kernel(verdict->sandbox))
		return 0;
	uint64_t limit = verdict->limits->of[LIMIT_MEMORY];
	uint64_t allowed = verdict_allowed_bytes(verdict->sandbox) - limit / SPARE_MEMORY_SHARE;
	uint64_t free_bytes = allowed - min_u64(allowed, verdict_held_bytes(verdict->sandbox));
	return resident_bytes + min_u64(free_bytes, limit / 2);
}

bool job_spare_take(struct job_spare *spare, struct verdict *verdict, enum side side,
		    struct frame frame)
{
	if (side == SIDE_AGENT && spare->was_suspected) {
		verdict->spare_kills = !verdict_has_own_kernel(verdict->sandbox);
		spare->is_over_memory = false;
	}
	if (side == SIDE_AGENT || !spare->is_awaited)
		return false;
	spare->is_awaited = false;
	spare->is_settled = true;
	verdict->share->spare_pid = frame_take_number(&frame);
	verdict->share->runtime_full_bytes = full_bytes(verdict, frame_take_number(&frame));
	verdict_reset_counter(verdict, CGROUP_FORKS_REFUSED);
	return true;
}

/* Asks the first time. Returns whether the answer is still to come. */
static bool suspect(struct job_spare *spare, const struct verdict *verdict, struct sandbox *sandbox)
{
	if (!spare->is_settled || verdict->share->spare_pid == 0)
		return false;
	if (!spare->was_suspected) {
		size_t mark;
		struct buf *out = agent_begin_frame(sandbox, FRAME_SPARE, &mark);
		job_series_add_spare(out, verdict->share);
		frame_end(out, mark);
		(void)sandbox_flush(sandbox, SIDE_AGENT);
	}
	spare->was_suspected = true;
	return sandbox->answers_due > 0;
}

bool job_spare_is_over_memory(struct job_spare *spare, struct verdict *verdict,
			      struct sandbox *sandbox)
{
	if (!spare->is_over_memory)
		spare->is_over_memory = verdict_is_over_memory(verdict);
	if (!spare->is_over_memory || (!verdict->is_given && suspect(spare, verdict, sandbox)))
		return false;
	spare->is_over_memory = false;
	return true;
}

bool job_spare_is_out_of_memory(struct job_spare *spare, struct verdict *verdict,
				struct sandbox *sandbox)
{
	return verdict_is_out_of_memory(verdict) && !suspect(spare, verdict, sandbox);
}

void job_spare_end(struct job_spare *spare, struct verdict *verdict, struct sandbox *sandbox)
{
	if (spare->is_awaited) /* Only the spare can have been refused: the code was never sent. */
		verdict_reset_counter(verdict, CGROUP_FORKS_REFUSED);
	if (!spare->is_settled)
		return;
	if (verdict_count(verdict, CGROUP_OOM_KILLS) > 0)
		(void)suspect(spare, verdict, sandbox);
	verdict->share->spare_pid = 0;
}
