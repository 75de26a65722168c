/* poolmgr. One job in one sandbox, from its limits to its verdict, which comes from outside. */
#include "poolmgr/job/job.h"

#include "poolmgr/job/agent_send.h"
#include "poolmgr/job/job_audit.h"
#include "poolmgr/job/job_end.h"
#include "poolmgr/job/reply.h"
#include "poolmgr/job/setup.h"
#include "poolmgr/pool/meter.h"

#include <signal.h>

/* An interrupt that comes before the runtime has taken up its job is lost. */
#define UPTAKE_NS (30 * NS_PER_MS)
#define GRACE_NS (1000 * NS_PER_MS)
/* For the agent's work before and after the code. */
#define RESTART_NS (60 * NS_PER_S)
#define PREPARE_NS (30 * NS_PER_S)
#define FINISH_NS (10 * NS_PER_S)
/* All that a job may send on its channels besides its flood: enough for any one reply. */
#define CLAIMS_ALLOWANCE_BYTES (2 * FRAME_MAX_BODY_BYTES)
/* Keeps a time limit, in nanoseconds, far from overflow. */
#define MAX_LIMIT_MS (UINT64_MAX / 4 / NS_PER_MS)

static void prepare(struct job *job);

static uint64_t limit_of(const struct job *job, enum limit limit)
{
	return job->spec.limits.of[limit];
}

static bool needs_runtime(const struct job *job)
{
	return setup_needs_runtime(&job->spec, job->sandbox, job->kind);
}

void job_kill(struct job *job, enum status verdict)
{
	if (job->phase == JOB_OVER)
		return;
	if (!job->reported_end)
		verdict_give(&job->verdict, verdict);
	job_abandon(job, "the sandbox was killed");
}

static void send_interrupt(struct job *job, enum interrupt_step step)
{
	agent_send_interrupt(job->sandbox, step, job->spec.series->job_count);
}

/* Takes the next step against a lease's job. The last, if all else fails, is the sandbox's end. */
static void escalate(struct job *job)
{
	const struct stop_step *next = job_series_stop_step(job->interrupts++);
	if (!next) {
		job_abandon(job, "the sandbox stopped answering");
		return;
	}
	send_interrupt(job, next->step);
	job_set_deadline(job, next->wait_ms * NS_PER_MS * sandbox_slowness(job->sandbox));
}

void job_stop(struct job *job, enum status verdict)
{
	if (!job->spec.series) {
		job_kill(job, verdict);
	} else if (job->phase < JOB_RUNNING) {
		verdict_give(&job->verdict, verdict);
	} else if (job->phase == JOB_RUNNING && job->interrupts == 0) {
		uint64_t age_ns = clock_now_ns() - job->sent_ns;
		verdict_give(&job->verdict, verdict);
		uint64_t uptake_ns = UPTAKE_NS * sandbox_slowness(job->sandbox);
		if (age_ns < uptake_ns)
			job_set_deadline(job, uptake_ns - age_ns);
		else
			escalate(job);
	}
}

/* Completes the job as soon as the agent has answered all that it was asked. */
static void finish(struct job *job)
{
	job->phase = JOB_FINISHING;
	if (job->sandbox->answers_due == 0) {
		job_seal(job);
		return;
	}
	hostcall_end_all(&job->hostcalls);
	job_set_deadline(job, FINISH_NS);
}

static void end_code(struct job *job, uint64_t wait_status)
{
	struct sandbox *sandbox = job->sandbox;
	job_stop_clock(job);
	job->phase = JOB_FINISHING;
	job->reported_end = true;
	result_set_wait_status(&job->result, wait_status);
	if (sandbox->agent_ended) {
		job_abandon(job, "the sandbox's init ended");
		return;
	}
	job_spare_end(&job->spare, &job->verdict, sandbox);
	/* The answer to either frame comes only after any news of the runtime's end. */
	if (job->spec.series &&
	    (job->verdict.is_given ||
	     (job->result.signal.set && job->spec.series->lacks_runtime && needs_runtime(job))))
		send_interrupt(job, INTERRUPT_SWEEP);
	if (job_spec_collects(&job->spec) || meter_needs_finish(sandbox) ||
	    (job->spec.series && job->result.signal.set)) {
		size_t mark;
		struct buf *out = agent_begin_frame(sandbox, FRAME_FINISH, &mark);
		job_spec_add_finish(out, &job->spec);
		frame_end(out, mark);
		job->asked_finish = true;
		(void)sandbox_flush(sandbox, SIDE_AGENT);
	}
	finish(job);
}

/* When next to look at a running job: sooner as it nears its CPU limit. */
static uint64_t next_tick_ns(const struct job *job, uint64_t used_us, uint64_t now_ns)
{
	uint64_t delay_ns = min_u64(job->deadline_ns - now_ns, job_tick_ns(job));
	if (job->phase != JOB_RUNNING || job->verdict.is_given ||
	    !meter_of(job->sandbox)->counts_cpu)
		return delay_ns;
	uint64_t left_ns =
		min_u64(limit_of(job, LIMIT_CPU), MAX_LIMIT_MS) * NS_PER_MS - used_us * NS_PER_US;
	uint64_t cores = limit_of(job, LIMIT_CPUS) / 1000 + 1;
	return max_u64(min_u64(delay_ns, left_ns / cores), NS_PER_MS);
}

static uint64_t wall_end_ns(const struct job *job)
{
	return job->sent_ns + min_u64(limit_of(job, LIMIT_WALL), MAX_LIMIT_MS) * NS_PER_MS;
}

/* Nothing else wants the CPU, so some may be spent on this job's latency. */
static bool is_alone(const struct job *job)
{
	return job->scheduler->usage.of_all.running == 1 && job->scheduler->tenants.queued == 0 &&
	       job->spec.warm;
}

static void launch(struct job *job)
{
	struct sandbox *sandbox = job->sandbox;
	struct job_series *series = job->spec.series;
	if (series && series->lacks_runtime && needs_runtime(job) && !job->failed) {
		job->failed = true;
		rpc_error_set(&job->failure, ERROR_UNAVAILABLE,
			      "the interpreter ended before the code started: send it again");
	}
	if (job->failed || job->verdict.is_given) {
		job_complete(job);
		return;
	}
	enum side side = setup_is_direct(sandbox, job->kind) ? SIDE_RUNTIME : SIDE_AGENT;
	bool has_files = job->puts > 0 || (series && series->has_new_files) ||
			 (sandbox->origin && !series && !sandbox->has_memory);
	enum job_kind kind = job_spare_next_kind(&job->spare, sandbox, job->kind);
	job_spec_add_job(&sandbox->channels[side].out, &job->spec, kind, has_files);
	if (series && kind != JOB_SPARE) {
		series->seed_used |= job->kind != JOB_ARGV;
		/* A program may have written files that the runtime has yet to hear of. */
		series->has_new_files = job->kind == JOB_ARGV;
	}
	if (series || job->answers > 0 || (sandbox->info.flags & SANDBOX_INNER_LIMITS) ||
	    meter_of(sandbox)->counts_idle_cpu)
		verdict_reset_counter(&job->verdict, CGROUP_CPU_US);
	if (series && series->request->recover)
		verdict_watch_memory(&job->verdict);
	job->sent_ns = clock_now_ns();
	if (sandbox_flush(sandbox, side) < 0) {
		job_abandon(job, "the sandbox died");
		return;
	}
	job->sent = true;
	job->phase = JOB_RUNNING;
	job->deadline_ns = wall_end_ns(job);
	timer_start(&job->timer, next_tick_ns(job, 0, job->sent_ns));
	if (is_alone(job) && busy_poll_begin(&job->scheduler->loop->busy_poll, job->sent_ns) &&
	    !series)
		verdict_prepare(&job->verdict);
}

static void pass_deadline(struct job *job)
{
	if (job->phase == JOB_RUNNING && job->interrupts == 0) {
		job_stop(job, job->verdict.is_given ? job->verdict.status : STATUS_WALL_LIMIT);
	} else if (job->phase == JOB_RUNNING) {
		escalate(job);
	} else if (job->phase == JOB_RESTARTING && job->interrupts++ == 0) {
		send_interrupt(job, INTERRUPT_RUNTIME);
		job_set_deadline(job, FINISH_NS);
	} else {
		job_abandon(job, "the sandbox stopped answering");
	}
}

static void throttle(struct job *job, uint64_t used_us, uint64_t now_ns)
{
	uint64_t allowed_ns = (now_ns - job->sent_ns) / 1000 * limit_of(job, LIMIT_CPUS);
	bool is_ahead = job->phase == JOB_RUNNING && used_us * NS_PER_US > allowed_ns;
	meter_of(job->sandbox)->set_stopped(job->sandbox, is_ahead);
}

static void on_timer(void *context)
{
	struct job *job = context;
	uint64_t now_ns = clock_now_ns(), used_us = 0;
	if (job->phase == JOB_RUNNING &&
	    job_spare_is_over_memory(&job->spare, &job->verdict, job->sandbox)) {
		job->result.limits_hit |= 1U << LIMIT_MEMORY;
		send_interrupt(job, INTERRUPT_MEMORY);
		job_stop(job, STATUS_MEMORY_LIMIT);
	}
	if (job->phase == JOB_RUNNING && !job->verdict.is_given) {
		used_us = job->spare.is_awaited ? 0 : verdict_count(&job->verdict, CGROUP_CPU_US);
		bool out_of_memory =
			job_spare_is_out_of_memory(&job->spare, &job->verdict, job->sandbox);
		if (out_of_memory || verdict_is_over_cpu(&job->verdict, used_us)) {
			job_stop(job, out_of_memory ? STATUS_MEMORY_LIMIT : STATUS_CPU_LIMIT);
			return;
		}
	}
	if (job_is_throttled(job))
		throttle(job, used_us, now_ns);
	/* Its end is only its own claim: it can hold up the agent's answer, and run on. */
	if (job->phase == JOB_FINISHING && !job->spec.series && !job->is_sealed &&
	    now_ns >= wall_end_ns(job) + GRACE_NS) {
		job->result.wall_us = (now_ns - job->sent_ns) / NS_PER_US;
		verdict_give(&job->verdict, STATUS_WALL_LIMIT);
		job_abandon(job, "the sandbox was killed");
	} else if (now_ns >= job->deadline_ns) {
		pass_deadline(job);
	} else {
		timer_start(&job->timer, next_tick_ns(job, used_us, now_ns));
	}
}

static int take_answer(struct job *job, struct frame frame)
{
	if (job->phase == JOB_PREPARING && frame.type == FRAME_FAILED && !job->failed) {
		job->failed = true;
		setup_explain_failure(&job->spec, job->sandbox, frame, job->answers,
				      job->first_put_answer, &job->failure);
	}
	job->answers++;
	if (job->sandbox->answers_due > 0 || job->phase == JOB_RUNNING ||
	    job->phase == JOB_RESTARTING)
		return 0;
	if (job->phase == JOB_PREPARING) {
		launch(job);
		return 0;
	}
	if (job->asked_finish) {
		uint64_t flags =
			frame.type == FRAME_OK ? frame_take_number(&frame) : FINISH_FILES_DROPPED;
		if (flags & FINISH_FILES_DROPPED)
			job->result.limits_hit |= 1U << HIT_REPLY;
		if (flags & FINISH_SCRATCH_FULL)
			job->result.limits_hit |= 1U << LIMIT_SCRATCH;
		job->has_files = true;
	}
	job_seal(job);
	return 0;
}

static void fail_restart(struct job *job)
{
	sandbox_drain_output(job->sandbox);
	job->failed = true;
	rpc_error_set(&job->failure, ERROR_UNAVAILABLE,
		      "the lease's files are kept, and \"argv\" jobs can reach them, but its new "
		      "interpreter did not start%s",
		      job->sandbox->startup_stderr);
	finish(job);
}

static int take_end(struct job *job, enum side side, struct frame frame)
{
	struct job_series *series = job->spec.series;
	bool is_exit = frame.type == FRAME_EXITED;
	if (is_exit && series)
		job_series_take_exit(series, frame);
	uint64_t wait_status = frame_take_number(&frame);
	uint64_t flags = meter_of(job->sandbox)->has_done_flags ? frame_take_number(&frame) : 0;
	if (frame.bad)
		return -EBADMSG;
	if (flags & DONE_SCRATCH_FULL)
		job->result.limits_hit |= 1U << LIMIT_SCRATCH;
	if (flags & DONE_OUT_OF_MEMORY)
		job_kill(job, STATUS_MEMORY_LIMIT);
	if (is_exit && job->phase < JOB_RUNNING && (!series || series->is_over))
		job_abandon(job, "the interpreter ended");
	else if (is_exit && job->phase == JOB_RESTARTING)
		fail_restart(job);
	/* The idle interpreter's end is not that of a program that runs beside it. */
	if (job->phase != JOB_RUNNING || ((is_exit || side == SIDE_RUNTIME) && !needs_runtime(job)))
		return 0;
	/* The runtime's last frames, its own DONE among them, come first. */
	if (side == SIDE_AGENT)
		sandbox_drain_channels(job->sandbox);
	/* Nobody is left to report the end of a script that it forked, so that is killed. */
	if (is_exit && series && job->kind == JOB_SCRIPT)
		wait_status = SIGKILL;
	if (job->phase == JOB_RUNNING)
		end_code(job, wait_status);
	return 0;
}

static bool is_full(struct sandbox *sandbox)
{
	const struct job *job = sandbox->context;
	const struct call *call = job->spec.call;
	return call->request.stream && !job->verdict.is_given && conn_is_slow(call->conn);
}

/* A runtime that is not waiting for the answer gets none. */
static int sync_output(struct job *job)
{
	struct sandbox *sandbox = job->sandbox;
	struct sandbox_channel *channel = &sandbox->channels[SIDE_RUNTIME];
	if (inbox_unread(&channel->in).size > 0 || channel->out.size + channel->backlog.size > 0)
		return 0;
	bool has_room = !is_full(sandbox);
	size_t mark = frame_begin(&channel->out, FRAME_SYNC);
	frame_add_number(&channel->out, has_room);
	frame_end(&channel->out, mark);
	if (has_room)
		sandbox_drain_output(sandbox);
	if (job->phase != JOB_OVER)
		(void)sandbox_flush(sandbox, SIDE_RUNTIME);
	return 0;
}

static int claim(struct job *job, enum side side, struct frame frame)
{
	struct bundle bundle;
	/* One that does not wait for a slow client is still in the result. */
	bool is_streamed = frame.type == FRAME_DISPLAY && job->spec.call->request.stream &&
			   !job->spec.call->conn->congested && bundle_read(frame, &bundle);
	if (is_streamed)
		reply_with_display(job->spec.call, job->spec.index, &bundle);
	AUTO_BUF struct buf whole = sandbox_keep_frame(job->sandbox, side);
	if (!is_streamed)
		return result_claim(&job->result, frame, &whole);
	result_claim_bundle(&job->result, frame, &bundle, &whole);
	return 0;
}

static int on_frame(struct sandbox *sandbox, enum side side, struct frame frame)
{
	struct job *job = sandbox->context;
	bool takes_files = job->asked_finish && !job->is_sealed;
	job->claimed_bytes += FRAME_HEADER_BYTES + frame.rest.size;
	if (job->claimed_bytes - min_u64(job->claimed_bytes, CLAIMS_ALLOWANCE_BYTES) >
	    limit_of(job, LIMIT_FLOOD)) {
		job_stop(job, STATUS_OUTPUT_LIMIT);
		if (job->phase == JOB_OVER)
			return 0;
	}
	switch (frame.type) {
	case FRAME_READY:
		if (job->phase == JOB_RESTARTING && job->interrupts == 0)
			prepare(job);
		return 0;
	case FRAME_OK:
	case FRAME_FAILED:
		return take_answer(job, frame);
	case FRAME_DONE:
	case FRAME_EXITED:
		return take_end(job, side, frame);
	case FRAME_SPARE:
		if (!job_spare_take(&job->spare, &job->verdict, side, frame) ||
		    job->phase != JOB_RUNNING)
			return 0;
		if (job->verdict.is_given)
			end_code(job, 0);
		else
			launch(job);
		return 0;
	case FRAME_SYNC:
		return sync_output(job);
	case FRAME_CALL:
		return hostcall_start(&job->hostcalls, frame,
				      job->phase == JOB_RUNNING && !job->verdict.is_given);
	case FRAME_FILE:
		return takes_files && job_spec_collects(&job->spec) ? claim(job, side, frame)
								    : -EBADMSG;
	default:
		return job->phase == JOB_RUNNING ? claim(job, side, frame) : 0;
	}
}

static void on_broken(struct sandbox *sandbox, const char *reason)
{
	job_abandon(sandbox->context, reason);
}

static void on_output(struct sandbox *sandbox, enum std_stream stream, struct span data)
{
	struct job *job = sandbox->context;
	struct capture *output = job->result.output;
	uint64_t flood = limit_of(job, LIMIT_FLOOD);
	uint64_t before = output[STREAM_OUT].total + output[STREAM_ERR].total;
	if (job->phase == JOB_RESTARTING && stream == STREAM_ERR)
		sandbox_note_startup_stderr(sandbox, data);
	if (!job->sent || job->is_sealed)
		return;
	capture_add(&output[stream], data);
	if (job->spec.call->request.stream && before < flood)
		reply_with_output(job->spec.call, job->spec.index, stream,
				  (struct span){ data.data, min_u64(data.size, flood - before) });
	if (before + data.size <= flood)
		return;
	/* It may have been waiting in the pipe when the code ended. */
	verdict_give(&job->verdict, STATUS_OUTPUT_LIMIT);
	if (job->phase == JOB_RUNNING)
		job_stop(job, STATUS_OUTPUT_LIMIT);
}

static bool is_patient(struct sandbox *sandbox)
{
	const struct job *job = sandbox->context;
	return !job->spec.call->request.stream;
}

static void prepare(struct job *job)
{
	struct sandbox *sandbox = job->sandbox;
	job->phase = JOB_PREPARING;
	job->failed = setup_limits(&job->spec, sandbox, job->kind, &job->failure) < 0;
	if (job->failed && job->failure.code == ERROR_OVER_LIMIT)
		verdict_give(&job->verdict, STATUS_MEMORY_LIMIT);
	if (!job->failed)
		job->puts = setup_input(&job->spec, sandbox, job->kind, &job->first_put_answer);
	if (job->spec.series)
		sandbox_drain_output(sandbox);
	if (sandbox->answers_due == 0 || setup_can_skip_wait(&job->spec, sandbox))
		launch(job);
	else if (sandbox_flush(sandbox, SIDE_AGENT) < 0)
		job_abandon(job, "the sandbox died");
	else
		job_set_deadline(job, PREPARE_NS);
}

/* Returns whether the job can be prepared now. */
static bool take_over_lease(struct job *job)
{
	struct sandbox *sandbox = job->sandbox;
	struct job_series *series = job->spec.series;
	series->job_count++;
	/* What its background wrote since the last job is not this one's. */
	sandbox_drain_output(sandbox);
	sandbox_drain_channels(sandbox);
	if (job->phase == JOB_OVER || !series->lacks_runtime)
		return job->phase != JOB_OVER;
	sandbox_forget_runtime(sandbox);
	if (!needs_runtime(job))
		return true;

	agent_send_restart(sandbox);
	series->lacks_runtime = false;
	sandbox->startup_stderr[0] = '\0';
	job->phase = JOB_RESTARTING;
	job_set_deadline(job, RESTART_NS);
	return false;
}

void job_start(struct job *job)
{
	static const struct sandbox_user user = { on_frame, on_broken, on_output, is_full,
						  is_patient };
	struct sandbox *sandbox = job->sandbox;
	scheduler_start_job(job->scheduler, job->spec.call->tenant);
	job->began_ns = clock_now_ns();
	sandbox_set_user(sandbox, &user, job);
	if (job->spec.series) {
		verdict_share_memory(&job->verdict, &job->spec.series->memory);
		verdict_reset_counter(&job->verdict, CGROUP_FORKS_REFUSED);
	}
	job->recorded = setup_choose_kind(&job->spec, sandbox, &job->kind, &job->failure) == 0;
	if (job->recorded && is_alone(job) && setup_is_plain_script(&job->spec, sandbox, job->kind))
		setup_prewake(sandbox);
	job->failed = !job->recorded ||
		      job_audit_start(&job->spec, job->kind, job->id, sandbox, &job->failure) < 0;
	if (job->failed)
		job_complete(job);
	else if (!job->spec.series || take_over_lease(job))
		prepare(job);
}

struct job *job_new(struct scheduler *scheduler, const struct job_spec *spec,
		    struct sandbox *sandbox, job_done *done, void *owner)
{
	struct job *job = calloc(1, sizeof *job);
	if (!job)
		return NULL;
	job->scheduler = scheduler;
	job->done = done;
	job->owner = owner;
	job->spec = *spec;
	job->spec.variables = &sandbox->variables;
	job->spec.variable_count = sandbox->variable_count;
	job->phase = JOB_PREPARING;
	job->sandbox = sandbox;
	job->verdict = (struct verdict){ .sandbox = sandbox,
					 .limits = &job->spec.limits,
					 .before[CGROUP_CPU_US] = sandbox->warm_cpu_us };
	job->hostcalls = (struct hostcalls){ .subject = &spec->call->subject,
					     .audit = scheduler->audit,
					     .sandbox = sandbox,
					     .spec = &job->spec,
					     .run = job->id };
	loop_new_id(scheduler->loop, 'r', job->id);
	if (!spec->series)
		memcpy(sandbox->egress.run, job->id, sizeof job->id);
	timer_init(&job->timer, scheduler->loop->base, on_timer, job);
	job->result = (struct result){
		.queue_us = spec->waited_ns / NS_PER_US,
		.limits = spec->limits,
		.run = job->id,
		.sandbox = sandbox->id,
		.isolation = sandbox->isolation,
		.is_emulated = sandbox_is_emulated(sandbox),
		.warning = spec->call->warning,
		.warm = spec->warm,
		.in_lease = spec->series != NULL,
	};
	for (size_t i = 0; i < STREAM_COUNT; i++)
		job->result.output[i].limit =
			min_u64(limit_of(job, LIMIT_OUTPUT), RESULT_MAX_BYTES);
	return job;
}

void job_reply(struct job *job, const struct rpc_error *failure)
{
	if (failure)
		(job->recorded ? call_fail : call_refuse)(job->spec.call, failure);
	else
		reply_with_result(job->spec.call, &job->result);
}
