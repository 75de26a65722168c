/* poolmgr. A process's records: `start` and `end`, as a job has, and one for each call between. */
#include "poolmgr/workspace/process_audit.h"

#include "poolmgr/audit/fields.h"

static void add_size(struct buf *out, const struct request_pty *pty)
{
	jsonl_number(out, "rows", pty->rows);
	jsonl_number(out, "cols", pty->cols);
}

int process_record_start(const struct process *process, struct call *call, struct rpc_error *why)
{
	const struct workspace *workspace = process->processes->workspace;
	const struct sandbox *sandbox = workspace->sandbox;
	const struct request *request = &call->request;
	struct audit_rule content = call_content(call);
	struct buf *out = call_begin_record(call, "start", process->run, sandbox->id);
	if (!out)
		return 0;
	struct limits limits = *workspace->limits;
	limits.of[LIMIT_WALL] = process->wall_ms;
	limits.of[LIMIT_CPU] = limits.of[LIMIT_FLOOD] = LIMIT_NONE;
	jsonl_number(out, "process", process->number);
	audit_add_place(out, sandbox->pool->name, sandbox->isolation, sandbox_is_emulated(sandbox),
			&limits);
	audit_add_words(out, content, "argv", request->argv);
	audit_add_words(out, content, "env", request->env);
	if (request->cwd.data)
		audit_add_content(out, content, "cwd", request->cwd, JSONL_WHOLE);
	if (process->has_terminal) {
		jsonl_raw(out, "pty", "{");
		add_size(out, &request->pty);
		jsonl_close(out, '}');
	}
	return audit_log_commit(call->set->audit, why);
}

static void add_read(struct buf *out, const struct process_part *parts)
{
	jsonl_number(out, "stdout_offset", parts[STREAM_OUT].start);
	jsonl_number(out, "stdout_bytes", parts[STREAM_OUT].data.size);
	jsonl_number(out, "stderr_offset", parts[STREAM_ERR].start);
	jsonl_number(out, "stderr_bytes", parts[STREAM_ERR].data.size);
}

int process_record_call(const struct process *process, struct call *call,
			const struct process_part *parts, struct rpc_error *why)
{
	const struct request *request = &call->request;
	const struct audit_subject own = call->subject;
	call->subject.labels = process->subject.labels;
	call->subject.labels_recorded = true;
	struct buf *out =
		call_begin_record(call, request_method_name(request->method), process->run, NULL);
	call->subject = own;
	if (!out)
		return 0;
	jsonl_number(out, "process", process->number);
	if (request->method == METHOD_READ) {
		add_read(out, parts);
	} else if (request->method == METHOD_WRITE) {
		audit_add_content(out, call_content(call), "data", request->file.data,
				  JSONL_FIELD_BYTES);
		audit_add_flag(out, "close", request->close);
	} else if (request->method == METHOD_SIGNAL) {
		jsonl_number(out, "signal", request->signal);
	} else {
		add_size(out, &request->pty);
	}
	return audit_log_commit(call->set->audit, why);
}

void process_record_end(const struct process *process, const struct process_part *tails,
			const struct rpc_error *failure)
{
	struct audit_log *audit = process->processes->audit;
	struct audit_rule content = audit_log_content(audit, &process->subject);
	struct buf *out = audit_log_begin(audit, "end", process->run, NULL, &process->subject);
	if (!out)
		return;
	audit_add_outcome(out, content, failure, process->status, process->exit_code,
			  process->signal);
	jsonl_number(out, "process", process->number);
	if (tails) {
		for (enum std_stream stream = 0; stream < STREAM_COUNT; stream++)
			audit_add_content(out, content, stream_name(stream), tails[stream].data,
					  JSONL_FIELD_BYTES);
		jsonl_number(out, "stdout_dropped", tails[STREAM_OUT].start);
		jsonl_number(out, "stderr_dropped", tails[STREAM_ERR].start);
	}
	jsonl_raw(out, "usage", "{");
	jsonl_number(out, "wall_us", (clock_now_ns() - process->started_ns) / NS_PER_US);
	jsonl_close(out, '}');
	audit_log_commit_anyway(audit);
}
