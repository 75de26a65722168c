/*
 * poolmgr. A job's two records in the trail, and those for what a batch's jobs share. Both the
 * request and the result are hostile.
 */
#include "poolmgr/job/job_audit.h"

#include "base/text.h"
#include "poolmgr/audit/fields.h"
#include "poolmgr/snapshot/origin.h"

/* What a shortened member keeps: enough to tell the job by in a list. */
#define SHORTENED_BYTES 128

/* The members of `start` that may be large, and the same for many jobs. */
enum member {
	MEMBER_PROGRAM,
	MEMBER_ARGS,
	MEMBER_STDIN,
	MEMBER_ENV,
	MEMBER_FILES,
	MEMBER_COLLECT,
	MEMBER_TOOLS,
	MEMBER_CWD,
	MEMBER_COUNT
};

static const char *key_of(enum member member, const struct job_spec *spec)
{
	static const char *const keys[] = { "code",  "args",    "stdin", "env",
					    "files", "collect", "tools", "cwd" };
	return member == MEMBER_PROGRAM && job_spec_argv(spec) ? "argv" : keys[member];
}

static void add_files(struct buf *out, struct audit_rule content, const struct job_spec *spec,
		      struct job_spec_cursor cursor)
{
	struct request_file file;
	jsonl_raw(out, "files", "[");
	for (uint64_t budget = AUDIT_FILES_BUDGET_BYTES; job_spec_next_file(spec, &cursor, &file);)
		audit_add_file(out, content, &file, &budget);
	jsonl_close(out, ']');
}

static void add_member(struct buf *out, struct audit_rule content, enum member member,
		       const struct job_spec *spec)
{
	const struct request *request = &spec->call->request;
	const char *key = key_of(member, spec);
	const msgpack_object *words[MEMBER_COUNT] = {
		[MEMBER_PROGRAM] = job_spec_argv(spec),
		[MEMBER_ARGS] = job_spec_args(spec),
		[MEMBER_ENV] = request->env,
		[MEMBER_COLLECT] = request->collect,
		[MEMBER_TOOLS] = job_spec_tools(spec),
	};
	if (member == MEMBER_FILES)
		add_files(out, content, spec, (struct job_spec_cursor){ 0 });
	else if (member == MEMBER_STDIN)
		audit_add_content(out, content, key, job_spec_input(spec), JSONL_FIELD_BYTES);
	else if (member == MEMBER_CWD && request->cwd.data)
		audit_add_content(out, content, key, request->cwd, JSONL_WHOLE);
	else if (member == MEMBER_CWD)
		return;
	else if (member == MEMBER_PROGRAM && !words[member])
		audit_add_content(out, content, key, request->code, JSONL_WHOLE);
	else
		audit_add_words(out, content, key, words[member]);
}

/* Once for a batch, because a cut field has the hash of the whole. */
static void prepare_shortened(struct batch_audit *batch, const struct job_spec *common)
{
	const msgpack_object *argv = job_spec_argv(common);
	buf_free(&batch->program);
	buf_free(&batch->input);
	if (argv)
		jsonl_raw(&batch->program, NULL, "[");
	audit_add_content(&batch->program, batch->content, NULL,
			  argv ? request_bytes(wire_at(argv, 0)) : common->call->request.code,
			  SHORTENED_BYTES);
	if (argv)
		jsonl_close(&batch->program, ']');
	audit_add_content(&batch->input, batch->content, NULL, job_spec_input(common),
			  SHORTENED_BYTES);
}

/* Writes `batch`, if any of what the jobs share is too large to repeat. */
static int record_batch(const struct job_spec *spec, const char *run, struct rpc_error *why)
{
	struct batch_audit *batch = spec->shared;
	struct call *call = spec->call;
	struct job_spec common = { .call = call };
	call->subject.labels_recorded = false;
	struct buf *out = call_begin_record(call, "batch", NULL, NULL);
	if (!out)
		return 0;
	char id[sizeof batch->id];
	(void)text_format(id, sizeof id, "b%s", batch->id[0] ? batch->id + 1 : run + 1);
	jsonl_text(out, "batch", id);
	batch->content = call_content(call);
	batch->shortened = 0;
	for (enum member member = 0; member < MEMBER_COUNT; member++) {
		size_t start = out->size;
		add_member(out, batch->content, member, &common);
		batch->shortened |= (unsigned)(out->size - start > AUDIT_REPEATED_BYTES) << member;
	}
	if (!out->failed && !batch->shortened && audit_repeats_all_labels(call->request.labels)) {
		audit_log_discard(call->set->audit);
		batch->is_decided = true;
		return 0;
	}
	memcpy(batch->id, id, sizeof id);
	prepare_shortened(batch, &common);
	int rc = audit_log_commit(call->set->audit, why);
	batch->is_decided = rc == 0;
	return rc;
}

/* Written out, because a hash or an escape is many times larger than a short name. */
static bool has_too_many_tools(const struct job_spec *spec)
{
	if (request_count(job_spec_tools(spec)) == 0)
		return false;
	AUTO_BUF struct buf json = { 0 };
	add_member(&json, call_content(spec->call), MEMBER_TOOLS, spec);
	return json.size > AUDIT_REPEATED_BYTES;
}

static bool is_shortened(enum member member, const struct job_spec *spec)
{
	if (spec->series)
		return member == MEMBER_TOOLS && !spec->call->request.tools &&
		       has_too_many_tools(spec);
	bool is_own = (member == MEMBER_ARGS && spec->own.args) ||
		      (member == MEMBER_STDIN && spec->own.input.data);
	return !is_own && spec->shared && (spec->shared->shortened >> member & 1);
}

static void add_shortened(struct buf *out, struct audit_rule content, enum member member,
			  const struct job_spec *spec)
{
	const char *key = key_of(member, spec);
	audit_log_shorten(spec->call->set->audit, key);
	if (member == MEMBER_FILES) {
		size_t given = request_count(spec->call->request.given.files);
		add_files(out, content, spec, (struct job_spec_cursor){ .given = given });
	} else if (member == MEMBER_PROGRAM || member == MEMBER_STDIN) {
		const struct buf *json =
			member == MEMBER_STDIN ? &spec->shared->input : &spec->shared->program;
		jsonl_raw(out, key, "");
		buf_append(out, json->data, json->size);
		out->failed |= json->failed;
	} else {
		jsonl_raw(out, key, member == MEMBER_CWD ? "null" : "[]");
	}
}

int job_audit_start(const struct job_spec *spec, enum job_kind kind, const char *run,
		    const struct sandbox *sandbox, struct rpc_error *why)
{
	struct call *call = spec->call;
	const struct batch_audit *batch = spec->shared;
	struct audit_rule content = call_content(call);
	/* A reload may change audit_content in the middle of a batch. */
	if (batch && request_count(call->request.inputs) > 1 &&
	    (!batch->is_decided || batch->content.keeps != content.keeps)) {
		int rc = record_batch(spec, run, why);
		if (rc < 0)
			return rc;
	}
	call->subject.labels_recorded = batch && batch->id[0];
	struct buf *out = call_begin_record(call, "start", run, sandbox->id);
	call->subject.labels_recorded = true;
	if (!out)
		return 0;
	if (batch && batch->id[0])
		jsonl_text(out, "batch", batch->id);
	audit_add_place(out, sandbox->pool->name, sandbox->isolation, sandbox_is_emulated(sandbox),
			&spec->limits);
	origin_audit(out, sandbox);
	if (sandbox->pool->module[0])
		jsonl_text(out, "module", sandbox->pool->module);
	if (request_count(call->request.allow_hosts) > 0)
		audit_add_words(out, content, "network", call->request.allow_hosts);
	if (kind != JOB_ARGV)
		jsonl_text(out, "mode", kind == JOB_CELL ? "cell" : "script");
	for (enum member member = 0; member < MEMBER_COUNT; member++)
		(is_shortened(member, spec) ? add_shortened : add_member)(out, content, member,
									  spec);
	audit_add_optional(out, "seed", job_spec_seed(spec));
	if (call->request.method == METHOD_BATCH)
		audit_add_optional(out, "index", spec->index);
	return audit_log_commit(call->set->audit, why);
}

void job_audit_end_batch(struct batch_audit *batch, const struct call *call)
{
	struct audit_subject subject = call->subject;
	subject.labels_recorded = true;
	struct buf *out =
		batch->id[0] ? audit_log_begin(call->set->audit, "batched", NULL, NULL, &subject)
			     : NULL;
	if (out) {
		jsonl_text(out, "batch", batch->id);
		audit_log_commit_anyway(call->set->audit);
	}
	buf_free(&batch->program);
	buf_free(&batch->input);
}

static void add_claims(struct buf *out, struct audit_rule content, const struct result *result)
{
	struct frame frame;
	if (frame_parse(buf_span(&result->exception), FRAME_MAX_BODY_BYTES, &frame) > 0) {
		jsonl_raw(out, "exception", "{");
		audit_add_content(out, content, "name", frame_take(&frame), JSONL_FIELD_BYTES);
		audit_add_content(out, content, "message", frame_take(&frame), JSONL_FIELD_BYTES);
		jsonl_close(out, '}');
	}
	if (frame_parse(buf_span(&result->value), FRAME_MAX_BODY_BYTES, &frame) > 0) {
		while (frame_has_more(&frame)) {
			struct span type = frame_take(&frame), data = frame_take(&frame);
			if (span_is(type, "text/plain")) {
				audit_add_content(out, content, "value", data, JSONL_FIELD_BYTES);
				break;
			}
		}
	}
	struct span files = buf_span(&result->files);
	struct request_file file;
	jsonl_raw(out, "files", "[");
	for (uint64_t budget = AUDIT_FILES_BUDGET_BYTES; result_next_file(&files, &file);)
		audit_add_file(out, content, &file, &budget);
	jsonl_close(out, ']');
}

bool job_audit_hash_ahead(const struct job_spec *spec, struct result *result, struct hashes *hashes,
			  void (*done)(void *owner), void *owner)
{
	const struct call *call = spec->call;
	struct span files = buf_span(&result->files);
	struct request_file file;
	if (!audit_log_hashes(call->set->audit, &call->subject))
		return false;
	for (enum std_stream stream = 0; stream < STREAM_COUNT; stream++)
		hashes_add(hashes, capture_settle(&result->output[stream], UINT64_MAX));
	while (result_next_file(&files, &file))
		hashes_add(hashes, file.data);
	return hashes_start(hashes, &call->set->audit->hasher, done, owner);
}

void job_audit_end(const struct job_spec *spec, struct result *result,
		   const struct rpc_error *failure)
{
	struct audit_rule content = call_content(spec->call);
	struct buf *out = audit_log_begin(spec->call->set->audit, "end", result->run,
					  result->sandbox, &spec->call->subject);
	if (!out)
		return;
	audit_add_outcome(out, content, failure, result->status, result->exit_code, result->signal);
	for (enum std_stream stream = 0; stream < STREAM_COUNT; stream++)
		audit_add_content(out, content, stream_name(stream),
				  capture_settle(&result->output[stream], UINT64_MAX),
				  JSONL_FIELD_BYTES);
	jsonl_number(out, "stdout_dropped", capture_dropped(&result->output[STREAM_OUT]));
	jsonl_number(out, "stderr_dropped", capture_dropped(&result->output[STREAM_ERR]));
	add_claims(out, content, result);
	if (result->recovered != RECOVERED_NOT_NEEDED)
		jsonl_text(out, "recovered", result_recovered_name(result->recovered));
	if (result->saved)
		jsonl_text(out, "saved", result->saved);
	jsonl_raw(out, "limits_hit", "[");
	for (unsigned bit = 0; bit <= HIT_REPLY; bit++)
		if (result->limits_hit & 1U << bit)
			jsonl_text(out, NULL, result_hit_name(bit));
	jsonl_close(out, ']');
	jsonl_raw(out, "usage", "{");
	jsonl_number(out, "queue_us", result->queue_us);
	jsonl_number(out, "wall_us", result->wall_us);
	audit_add_optional(out, "cpu_us", result->cpu_us);
	audit_add_optional(out, "memory_peak_bytes", result->memory_peak_bytes);
	jsonl_close(out, '}');
	audit_log_commit_anyway(spec->call->set->audit);
}
