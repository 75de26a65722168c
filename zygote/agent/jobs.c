/* The agent, confined like the code. Starts, interrupts and reaps jobs, as poolmgr says. */
#include "zygote/agent/jobs.h"

#include "base/io.h"
#include "base/text.h"
#include "zygote/agent/job_mark.h"
#include "zygote/agent/job_signal.h"
#include "zygote/agent/uplink.h"
#include "zygote/agent/upload.h"
#include "zygote/layout.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum {
	SETTLE_US = 20000,
	MAX_COMMAND_NAME_BYTES = 15, /* the kernel's */
};

static bool has_waiter(const struct jobs *jobs)
{
	return jobs->pool->runtime == RUNTIME_SHELL || jobs->pool->runtime == RUNTIME_NODE;
}

static pid_t start_python(const struct jobs *jobs, struct spawn spawn, const char *role)
{
	AUTO_BUF struct buf arguments = { 0 };
	spawn_add(&arguments, span_of(jobs->pool->interpreter));
	spawn_add(&arguments, span_of(SANDBOX_GUEST_DIR "/python/runner.py"));
	spawn_add(&arguments, span_of(role));
	spawn_add(&arguments, span_of(jobs->pool->preload));
	spawn.arguments = buf_span(&arguments);
	return arguments.failed ? -ENOMEM : spawn_start(&spawn);
}

static struct spawn spawn_for_runtime(const struct jobs *jobs, bool is_successor)
{
	return (struct spawn){
		.limits = &jobs->limits,
		.is_runtime = true,
		.oom_score = is_successor && jobs->ranks_for_oom ? OOM_SCORE_RUNTIME : NULL,
		.runtime_fd = jobs->runtime_fd,
		.waiter_fd = -1,
	};
}

/* As init's child it is confined as init is, whatever made the first one. */
static int start_runtime(struct jobs *jobs, bool is_successor, bool is_hurried)
{
	struct spawn spawn = spawn_for_runtime(jobs, is_successor);
	spawn.is_hurried = is_hurried;
	pid_t pid = has_waiter(jobs)
			    ? waiter_start(&jobs->runtime, jobs->pool, spawn)
			    : start_python(jobs, spawn, is_successor ? "successor" : "worker");
	if (pid < 0)
		return pid;
	jobs->runtime_pid = pid;
	return 0;
}

int jobs_init(struct jobs *jobs, const struct agent_setup *setup)
{
	*jobs = (struct jobs){
		.pool = setup->pool,
		.channel_fd = setup->channel_fd,
		.runtime_fd = setup->runtime_fd,
		.image_fd = setup->image_fd,
		.template_bytes = setup->template_bytes,
		.runtime_pid = setup->forked_worker ? FORKED_WORKER_PID : 0,
		.limits.only_pids = setup->counts_pids,
		.ranks_for_oom = setup->has_cgroup && !setup->counts_pids,
		.runtime.fd = -1,
		.script.fd = -1,
	};
	cores_note(&jobs->cores);
	rlimits_raise_files(&jobs->limits);
	if (jobs->runtime_fd < 0)
		return 0;
	if (fcntl(jobs->runtime_fd, F_SETFD, FD_CLOEXEC) < 0)
		return -errno;
	if (setup->forked_worker || setup->image_fd >= 0)
		return 0;
	return start_runtime(jobs, false, setup->is_hurried);
}

static void report_exit_with(const struct jobs *jobs, int status, uint64_t flags,
			     struct span left_out)
{
	struct buf frame = { 0 };
	frame_begin(&frame, FRAME_EXITED);
	frame_add_number(&frame, (uint64_t)status);
	frame_add_number(&frame, flags);
	buf_append(&frame, left_out.data, left_out.size);
	uplink_send(jobs->channel_fd, &frame);
}

static void report_exit(const struct jobs *jobs, int status, uint64_t flags)
{
	report_exit_with(jobs, status, flags, span_of(""));
}

/* A job that the last runtime never read must not run in the next. */
static void drop_unread_jobs(int runtime_fd)
{
	char unread[4 * KIB];
	while (recv(runtime_fd, unread, sizeof unread, MSG_DONTWAIT) > 0)
		continue;
	(void)io_set_nonblocking(runtime_fd, false);
}

void jobs_adopt_spare(struct jobs *jobs)
{
	if (jobs->spare.heir_pid == 0)
		return;
	drop_unread_jobs(jobs->runtime_fd);
	jobs->runtime_pid = spare_release_heir(&jobs->spare);
	jobs->owes_ready = true;
}

void jobs_restart_runtime(struct jobs *jobs)
{
	jobs_adopt_spare(jobs);
	if (jobs->runtime_pid != 0 && jobs->owes_ready)
		uplink_send_empty(jobs->runtime_fd, FRAME_READY);
	jobs->owes_ready = false;
	if (jobs->runtime_pid != 0)
		return;
	drop_unread_jobs(jobs->runtime_fd);
	int rc = start_runtime(jobs, true, false);
	if (rc < 0) {
		spawn_complain(jobs->pool->interpreter, -rc);
		report_exit(jobs, W_EXITCODE(SPAWN_CANNOT_RUN, 0),
			    jobs->pool->runtime == RUNTIME_SHELL ? EXITED_KEPT_VARIABLES : 0);
	}
	jobs->runtime.state.is_untried &= rc == 0;
}

/* How a job that has a process of its own is started. */
static struct spawn spawn_for(const struct jobs *jobs, const struct frame_job *job)
{
	return (struct spawn){
		.limits = &jobs->limits,
		.job_number = job->number,
		.oom_score = job->number != 0 && jobs->ranks_for_oom ? OOM_SCORE_PROGRAM : NULL,
		.runtime_fd = -1,
		.waiter_fd = -1,
	};
}

void jobs_main_name(const struct jobs *jobs, char ret[COMMAND_NAME_BYTES])
{
	if (jobs->pool->runtime == RUNTIME_COMMAND)
		command_file_name(jobs->pool->command, ret);
	else
		(void)text_format(ret, COMMAND_NAME_BYTES, "%s",
				  has_waiter(jobs) ? waiter_main_name(jobs->pool->runtime)
						   : "main.py");
}

static int write_main(const struct jobs *jobs, struct span code)
{
	char name[COMMAND_NAME_BYTES];
	jobs_main_name(jobs, name);
	return upload_write_now(name, code);
}

/* Runs `command`, which may be empty, followed by the job's own arguments. */
static int start_program(struct jobs *jobs, const char *command, const struct frame_job *job,
			 struct frame strings)
{
	AUTO_BUF struct buf arguments = { 0 };
	AUTO_BUF struct buf environment = { 0 };
	command_expand(command, &arguments);
	for (uint64_t i = 0; frame_has_more(&strings); i++)
		spawn_add(i < job->arg_count ? &arguments : &environment, frame_take(&strings));
	if (arguments.failed || environment.failed)
		return -ENOMEM;

	struct spawn spawn = spawn_for(jobs, job);
	spawn.arguments = buf_span(&arguments);
	spawn.environment = buf_span(&environment);
	spawn.cwd = job->cwd;
	pid_t pid = spawn_start(&spawn);
	if (pid < 0)
		return pid;
	jobs->job_pid = pid;
	return 0;
}

/* A script ends its interpreter, so in a lease it gets one of its own. */
static int start_script_beside(struct jobs *jobs, const struct frame_job *job, struct frame strings)
{
	AUTO_BUF struct buf options = { 0 };
	waiter_find_options(jobs->pool->runtime, job, strings, &options);
	struct spawn spawn = spawn_for(jobs, job);
	spawn.environment = buf_span(&options);
	spawn.runtime_fd = jobs->runtime_fd;
	pid_t pid = waiter_start(&jobs->script, jobs->pool, spawn);
	if (pid < 0)
		return pid;
	int rc = waiter_send(&jobs->script, jobs->pool->runtime, job, strings);
	if (rc < 0)
		(void)kill(pid, SIGKILL);
	else
		jobs->job_pid = pid;
	return rc;
}

int jobs_replace_runtime(struct jobs *jobs, struct span environment)
{
	if (jobs->runtime_pid == 0)
		return -ESRCH;
	(void)kill(jobs->runtime_pid, SIGKILL);
	(void)waitpid(jobs->runtime_pid, NULL, 0);
	struct spawn spawn = spawn_for_runtime(jobs, jobs->runtime_is_ranked);
	spawn.environment = environment;
	spawn.is_unannounced = true;
	pid_t pid = waiter_start(&jobs->runtime, jobs->pool, spawn);
	jobs->runtime_pid = pid < 0 ? 0 : pid;
	return pid < 0 ? pid : 0;
}

/* Replaces a runtime that has served nothing, if this job needs it to have started otherwise. */
static int update_runtime(struct jobs *jobs, const struct frame_job *job, struct frame strings)
{
	bool is_its_job =
		job->kind == JOB_CELL || (job->kind == JOB_SCRIPT && !(job->flags & JOB_IN_LEASE));
	AUTO_BUF struct buf options = { 0 };
	waiter_find_options(jobs->pool->runtime, job, strings, &options);
	if (!is_its_job || jobs->runtime_pid == 0 ||
	    !waiter_is_outdated(&jobs->runtime, jobs->pool->runtime, buf_span(&options)))
		return 0;
	return jobs_replace_runtime(jobs, buf_span(&options));
}

static void rank_runtime(struct jobs *jobs)
{
	if (jobs->ranks_for_oom && !jobs->runtime_is_ranked && jobs->runtime_pid != 0)
		job_mark_set_oom_score(jobs->runtime_pid, OOM_SCORE_RUNTIME);
	jobs->runtime_is_ranked = true;
}

static void mark_runtime(struct jobs *jobs, const struct frame_job *job)
{
	if (job->number == 0 || jobs->runtime_pid == 0)
		return;
	if (job->kind == JOB_CELL)
		job_mark_set(jobs->runtime_pid, job->number);
	rank_runtime(jobs);
	jobs->is_leased = true;
}

static int start(struct jobs *jobs, const struct frame_job *job, struct frame strings)
{
	enum runtime runtime = jobs->pool->runtime;
	int rc = update_runtime(jobs, job, strings);
	if (rc < 0) {
		/* Not as DONE: a lease has lost its interpreter. */
		spawn_complain(jobs->pool->interpreter, -rc);
		report_exit(jobs, W_EXITCODE(SPAWN_CANNOT_RUN, 0), 0);
		return 0;
	}
	cores_narrow(&jobs->cores, has_waiter(jobs) ? jobs->runtime_pid : 0, job->millicpus);
	mark_runtime(jobs, job);
	if (job->kind == JOB_ARGV)
		return start_program(jobs, "", job, strings);
	if (runtime == RUNTIME_PYTHON)
		return -EPROTO; /* its worker takes code itself */
	/* A cell needs no file, so it can still clean up when the scratch space is full. */
	if (job->kind == JOB_CELL && has_waiter(jobs))
		return waiter_send(&jobs->runtime, runtime, job, strings);

	rc = write_main(jobs, job->code);
	if (rc < 0)
		return rc;
	if (runtime == RUNTIME_COMMAND)
		return start_program(jobs, jobs->pool->command, job, strings);
	if (job->flags & JOB_IN_LEASE)
		return start_script_beside(jobs, job, strings);
	return waiter_send(&jobs->runtime, runtime, job, strings);
}

void jobs_start(struct jobs *jobs, struct frame *request)
{
	struct frame_job job;
	frame_take_job(request, &job);
	if (job.kind != JOB_CELL)
		jobs->job_number = job.number;
	jobs->pending_interrupt = 0;
	jobs->runtime_was_forced = false;
	int rc = request->bad ? -EBADMSG : start(jobs, &job, *request);
	if (rc < 0) {
		spawn_complain("the job", -rc);
		uplink_send_number(jobs->channel_fd, FRAME_DONE, W_EXITCODE(SPAWN_CANNOT_RUN, 0));
	}
}

pid_t jobs_start_beside(struct jobs *jobs, struct spawn spawn, uint64_t millicpus)
{
	struct rlimits limits = jobs->limits;
	limits.cpu_ms = LIMIT_NONE; /* that was the last job's */
	spawn.limits = &limits;
	spawn.oom_score = jobs->ranks_for_oom ? OOM_SCORE_PROGRAM : NULL;
	cores_narrow(&jobs->cores, has_waiter(jobs) ? jobs->runtime_pid : 0, millicpus);
	rank_runtime(jobs);
	rlimits_bind_forks(&limits, true);
	pid_t pid = spawn_start(&spawn);
	rlimits_bind_forks(&limits, false);
	return pid;
}

int jobs_check_folder(struct frame *request)
{
	AUTO_FREE char *path = span_dup(frame_take(request));
	if (!path)
		return -ENOMEM;
	AUTO_CLOSE int folder = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	return folder < 0 ? -errno : or_errno(faccessat(folder, ".", X_OK, 0));
}

static void interrupt_cell(struct jobs *jobs, uint64_t job_number)
{
	bool is_ready = !has_waiter(jobs) || jobs->runtime.interruptible;
	jobs->pending_interrupt = is_ready ? 0 : job_number;
	if (!is_ready)
		return;
	/*
	 * Node.js has no handler for some microseconds as a cell reaches its first `await`, which
	 * is just when a caller that reacts to the cell's start or output would interrupt it.
	 */
	if (jobs->pool->runtime == RUNTIME_NODE)
		usleep(SETTLE_US);
	job_signal_interrupt(
		&(struct job_target){ job_number, jobs->runtime_pid, jobs->runtime_pid });
}

/* Python and the shell take SIGRTMAX as an order to leave the cell, whatever it catches. */
static void force_cell(struct jobs *jobs)
{
	enum runtime runtime = jobs->pool->runtime;
	jobs->runtime_was_forced = true;
	if (runtime == RUNTIME_PYTHON || (runtime == RUNTIME_SHELL && jobs->runtime.interruptible))
		(void)kill(jobs->runtime_pid, SIGRTMAX);
}

/* Waits for its end, so that poolmgr hears of that before the answer. */
static void kill_runtime(const struct jobs *jobs)
{
	siginfo_t ignored;
	if (kill(jobs->runtime_pid, SIGKILL) == 0)
		(void)waitid(P_PID, (id_t)jobs->runtime_pid, &ignored, WEXITED | WNOWAIT);
}

/* Does what a kernel's OOM killer would. */
static void kill_largest(const struct jobs *jobs)
{
	pid_t pid = job_signal_find_largest(0, 0);
	if (pid != 0 && pid == jobs->runtime_pid)
		kill_runtime(jobs);
	else if (pid != 0)
		(void)kill(pid, SIGKILL);
}

int jobs_suspect_spare(struct jobs *jobs, struct frame *request)
{
	pid_t pid = (pid_t)frame_take_number(request);
	uint64_t full_bytes = frame_take_number(request);
	if (request->bad)
		return -EBADMSG;
	bool gave_way = spare_give_way(pid, jobs->runtime_pid, full_bytes);
	jobs_reap(jobs);
	if (gave_way || pid == jobs->spare.lost_pid)
		uplink_send_empty(jobs->channel_fd, FRAME_SPARE);
	return 0;
}

int jobs_relieve_memory(struct jobs *jobs, struct stream_offer *offer)
{
	pid_t spare_pid = (pid_t)frame_take_number(&offer->fields);
	pid_t pid = 0;
	if (!spare_give_way(spare_pid, jobs->runtime_pid, frame_take_number(&offer->fields)))
		pid = job_signal_find_largest(jobs->runtime_pid, jobs->limits.memory_bytes / 2);
	if (pid != 0)
		job_signal_kill_one(pid);
	stream_answer(offer, 0, NULL);
	return 0;
}

int jobs_interrupt(struct jobs *jobs, struct frame *request)
{
	uint64_t step = frame_take_number(request);
	struct job_target job = { .number = frame_take_number(request),
				  .leader = jobs->job_pid,
				  .runtime_pid = jobs->runtime_pid };
	if (request->bad)
		return -EBADMSG;
	bool is_in_runtime = job.number != jobs->job_number && job.runtime_pid != 0;
	if (is_in_runtime)
		job.leader = job.runtime_pid;
	if (step == INTERRUPT_SIGNAL && is_in_runtime) {
		interrupt_cell(jobs, job.number);
	} else if (step == INTERRUPT_SIGNAL) {
		job_signal_interrupt(&job);
	} else if (step == INTERRUPT_MEMORY && is_in_runtime) {
		kill_largest(jobs);
		jobs_reap(jobs);
	} else {
		/* First, or a shell would go on to its next command when this one dies. */
		if (is_in_runtime && step != INTERRUPT_SWEEP)
			force_cell(jobs);
		job_signal_kill(&job);
		if (is_in_runtime && step == INTERRUPT_RUNTIME)
			kill_runtime(jobs);
		jobs_reap(jobs);
	}
	return 0;
}

void jobs_continue_runtime(struct jobs *jobs)
{
	waiter_continue(&jobs->runtime);
	if (jobs->pending_interrupt != 0 && jobs->runtime_pid != 0)
		interrupt_cell(jobs, jobs->pending_interrupt);
}

/* Whether a shell that has yet to be reaped had become another program, by `exec`. */
static bool was_replaced(const struct jobs *jobs)
{
	char path[32];
	AUTO_BUF struct buf name = { 0 };
	(void)text_format(path, sizeof path, "/proc/%d/comm", jobs->runtime_pid);
	if (io_read_file(AT_FDCWD, path, KIB, &name) < 0)
		return false;
	const char *shell = basename(jobs->pool->interpreter);
	return !span_equal(span_without_last_newlines(buf_span(&name)),
			   (struct span){ shell, strnlen(shell, MAX_COMMAND_NAME_BYTES) });
}

static void reap_runtime(struct jobs *jobs)
{
	int status = 0;
	bool is_shell = jobs->pool->runtime == RUNTIME_SHELL;
	bool was_expected =
		jobs->runtime_was_forced || (is_shell && jobs->is_leased && was_replaced(jobs));
	(void)waitpid(jobs->runtime_pid, &status, 0);
	jobs->runtime_pid = 0;
	waiter_continue(&jobs->runtime);
	bool has_state = shell_state_settle(&jobs->runtime.state) && is_shell;
	waiter_close(&jobs->runtime);
	AUTO_BUF struct buf left_out = { 0 };
	if (jobs->pool->runtime == RUNTIME_PYTHON)
		has_state = spare_take_over(&jobs->spare, jobs->runtime_fd, &left_out);
	report_exit_with(jobs, status,
			 (has_state ? EXITED_KEPT_VARIABLES : 0U) |
				 (WIFSIGNALED(status) && !was_expected ? EXITED_CRASHED : 0U),
			 buf_span(&left_out));
}

static void reap_heir(struct jobs *jobs)
{
	int status = 0;
	(void)waitpid(spare_release_heir(&jobs->spare), &status, 0);
	report_exit(jobs, status, EXITED_CRASHED);
}

/* A child can make its parent its tracer. Its stop is then reported here, and is not its end. */
static bool is_stopped_tracee(const siginfo_t *child)
{
	/* gVisor says that it was killed, by the low byte of a stop's wait status. */
	return child->si_code == CLD_TRAPPED ||
	       (child->si_code == CLD_KILLED && child->si_status == W_STOPCODE(0));
}

static void release_tracee(pid_t pid)
{
	siginfo_t cause = { 0 };
	(void)ptrace(PTRACE_GETSIGINFO, pid, NULL, &cause);
	long signal_number = cause.si_signo == SIGTRAP ? 0 : cause.si_signo;
	if (ptrace(PTRACE_DETACH, pid, NULL, signal_number) < 0)
		(void)waitid(P_PID, (id_t)pid, &cause, WSTOPPED | WNOHANG);
}

void jobs_reap(struct jobs *jobs)
{
	for (;;) {
		int status = 0;
		siginfo_t child = { 0 };
		if (waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) < 0 || child.si_pid == 0)
			return;
		spare_note_end(&jobs->spare, &child);
		if (is_stopped_tracee(&child)) {
			release_tracee(child.si_pid);
		} else if (child.si_pid == jobs->runtime_pid) {
			reap_runtime(jobs);
		} else if (child.si_pid == jobs->spare.heir_pid) {
			reap_heir(jobs);
		} else if (waitpid(child.si_pid, &status, 0) == jobs->job_pid) {
			jobs->job_pid = 0;
			uplink_send_number(jobs->channel_fd, FRAME_DONE, (uint64_t)status);
		} else {
			jobs->reaped(jobs->owner, child.si_pid, status);
		}
	}
}
