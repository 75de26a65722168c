/* poolmgr. A job's deadlines and its end: the verdict, the record and the word to its owner. */
#include "poolmgr/job/job_end.h"

#include "poolmgr/job/job_audit.h"
#include "poolmgr/pool/last_output.h"
#include "poolmgr/pool/meter.h"

#define TICK_NS (50 * NS_PER_MS)
#define FAST_TICK_NS (5 * NS_PER_MS)

bool job_is_throttled(const struct job *job)
{
	return meter_of(job->sandbox)->set_stopped && job->spec.limits.of[LIMIT_CPUS] < 1000;
}

uint64_t job_tick_ns(const struct job *job)
{
	return job->verdict.max_held_bytes || job_is_throttled(job) ? FAST_TICK_NS : TICK_NS;
}

void job_set_deadline(struct job *job, uint64_t delay_ns)
{
	job->deadline_ns = clock_now_ns() + delay_ns;
	timer_start(&job->timer, min_u64(delay_ns, job_tick_ns(job)));
}

static void job_free(struct deferred *deferred)
{
	struct job *job = CONTAINER_OF(deferred, struct job, freeing);
	result_free(&job->result);
	job_build_free(&job->build);
	free(job);
}

void job_stop_clock(struct job *job)
{
	if (job->phase == JOB_RUNNING)
		job->result.wall_us = (clock_now_ns() - job->sent_ns) / NS_PER_US;
}

void job_complete(struct job *job)
{
	struct job_series *series = job->spec.series;
	struct loop *loop = job->scheduler->loop;
	struct sandbox *sandbox = job->sandbox;
	struct result *result = &job->result;
	job_stop_clock(job);
	job->phase = JOB_OVER;
	timer_stop(&job->timer);
	if (job->spec.is_build)
		job_build_stop(&job->build);
	result->alive = series && !series->is_over && !sandbox->dead;
	if (!job->is_sealed)
		last_output_drain(sandbox);
	verdict_measure(&job->verdict, job->sent, result);
	/* Its exit would take the core on which the reply is about to wake the client. */
	bool kills_after_reply = !series && job->is_sealed;
	if (kills_after_reply)
		sandbox_give_back(sandbox);
	else if (!result->alive)
		sandbox_destroy(sandbox);
	hostcall_end_all(&job->hostcalls);
	verdict_apply(&job->verdict, !job->reported_end && sandbox->dead, result);
	job->failed &= !job->verdict.is_given;
	if (series && result->alive && !job->failed)
		job_series_tell(series, result);
	if (job->recorded)
		job_audit_end(&job->spec, result, job->failed ? &job->failure : NULL);
	hashes_free(&job->hashes);

	scheduler_end_job(job->scheduler, job->spec.call->tenant);
	busy_poll_end(&loop->busy_poll);
	if (!job->failed) {
		loop->counters.statuses[result->status]++;
		counters_observe(&loop->counters, LATENCY_RUN,
				 job->spec.waited_ns + clock_now_ns() - job->began_ns);
	}
	result->host = job->scheduler->settings->host;
	job->done(job, job->failed ? &job->failure : NULL);
	if (kills_after_reply)
		sandbox_kill(sandbox);
	loop_defer(loop, &job->freeing, job_free);
}

static void on_hashed(void *job)
{
	job_complete(job);
}

static void hash_and_complete(struct job *job)
{
	timer_stop(&job->timer);
	if (!job_audit_hash_ahead(&job->spec, &job->result, &job->hashes, on_hashed, job))
		job_complete(job);
}

static void on_saved(struct job_build *build)
{
	hash_and_complete(CONTAINER_OF(build, struct job, build));
}

void job_seal(struct job *job)
{
	last_output_drain(job->sandbox);
	job->is_sealed = true;
	hostcall_end_all(&job->hostcalls);
	uint64_t save_ns = job_build_save(&job->build, job->scheduler->snapshots, &job->spec,
					  job->sandbox, &job->verdict, &job->result, on_saved);
	if (save_ns > 0)
		job_set_deadline(job, save_ns);
	else
		hash_and_complete(job);
}

void job_abandon(struct job *job, const char *reason)
{
	if (job->phase == JOB_OVER)
		return;
	meter_keep(job->sandbox);
	sandbox_kill(job->sandbox);
	if (job->reported_end && job_spec_collects(&job->spec) && !job->has_files)
		job->result.limits_hit |= 1U << HIT_REPLY;
	if (!job->reported_end) {
		job->failed = true;
		rpc_error_set(&job->failure, job->sent ? ERROR_LOST : ERROR_UNAVAILABLE, "%s %s",
			      reason, job->sent ? "while the code ran" : "before the code started");
		/* A lease that is gone is not worth a second try. */
		if (job->spec.series)
			job->failure.code = ERROR_LOST;
	}
	job_complete(job);
}
