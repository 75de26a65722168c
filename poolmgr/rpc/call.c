/* poolmgr. One request, from its arrival to its one reply. */
#include "poolmgr/rpc/call.h"

#include "base/share.h"
#include "poolmgr/audit/fields.h"
#include "protocol/decoded_size.h"

#include <stdarg.h>
#include <stdio.h>

void call_set_init(struct call_set *set, struct loop *loop, struct audit_log *audit)
{
	*set = (struct call_set){ .loop = loop, .audit = audit };
	id_map_init(&set->by_id);
	TAILQ_INIT(&set->all);
}

void call_cancel(struct call *call)
{
	if (call && !call->answered && call->cancel)
		call->cancel(call);
}

void call_set_stop(struct call_set *set)
{
	struct call *call;
	set->stopping = true;
	TAILQ_FOREACH(call, &set->all, in_set)
		call_cancel(call);
}

static void on_disconnect(struct conn_watcher *watcher)
{
	call_cancel(CONTAINER_OF(watcher, struct call, watcher));
}

struct call *call_new(struct call_set *set, struct conn *conn, struct buf bytes,
		      struct wire_message message)
{
	struct call *call = malloc(sizeof *call);
	if (!call)
		return NULL;
	*call = (struct call){ .set = set,
			       .conn = conn,
			       .id = message.id,
			       .arrived_ns = clock_now_ns(),
			       .bytes = bytes,
			       .message = message,
			       .subject.at_most = conn->caller.audit_content };
	id_map_add(&set->by_id, &call->by_id, (uintptr_t)conn, call->id);
	TAILQ_INSERT_TAIL(&set->all, call, in_set);
	conn_watch(conn, &call->watcher, on_disconnect);
	conn_hold(conn);
	conn->unanswered++;
	set->unanswered++;
	return call;
}

struct call *call_find(const struct call_set *set, const struct conn *conn, uint64_t id)
{
	struct id_entry *entry = id_map_find(&set->by_id, (uintptr_t)conn, id);
	return entry ? CONTAINER_OF(entry, struct call, by_id) : NULL;
}

void *call_alloc(struct call *call, size_t size)
{
	/* A zone aligns only as far as its own objects need. */
	const size_t alignment = _Alignof(max_align_t);
	char *room = msgpack_zone_malloc(call->message.unpacked.zone, size + alignment);
	return room ? room + (alignment - (uintptr_t)room % alignment) : NULL;
}

uint64_t call_ms_left(const struct call *call, uint64_t allowed_ms)
{
	return left_of(allowed_ms, (clock_now_ns() - call->arrived_ns) / NS_PER_MS);
}

uint64_t call_decoded_size(const struct call *call)
{
	return max_u64(call->bytes.size, decoded_size(call->message.params));
}

static void call_free(struct deferred *deferred)
{
	struct call *call = CONTAINER_OF(deferred, struct call, freeing);
	TAILQ_REMOVE(&call->set->all, call, in_set);
	conn_release(call->conn);
	hashes_free(&call->hashes);
	wire_message_free(&call->message);
	discards_add(&call->set->loop->discards, &call->bytes);
	free(call);
}

msgpack_packer call_begin_result(struct call *call)
{
	msgpack_packer packer = wire_packer(&call->conn->out);
	wire_begin_result(&packer, call->id);
	return packer;
}

void call_finish(struct call *call)
{
	CHECK(!call->answered);
	call->answered = true;
	id_map_remove(&call->by_id);
	conn_unwatch(&call->watcher);
	call->conn->unanswered--;
	call->set->unanswered--;
	if (call->on_finish)
		call->on_finish(call);
	if (call->filter && call->filter->finished)
		call->filter->finished(call);
	conn_flush(call->conn);
	loop_defer(call->set->loop, &call->freeing, call_free);
}

void call_reply(struct call *call, struct buf *result)
{
	if (!result->failed && call->filter && call->filter->replying &&
	    call->filter->replying(call, result))
		return;
	(void)call_begin_result(call);
	buf_append(&call->conn->out, result->data, result->size);
	call->conn->out.failed |= result->failed;
	call_finish(call);
}

void call_succeed(struct call *call)
{
	msgpack_packer packer = call_begin_result(call);
	msgpack_pack_map(&packer, 0);
	call_finish(call);
}

void call_fail(struct call *call, const struct rpc_error *why)
{
	msgpack_packer packer = wire_packer(&call->conn->out);
	wire_pack_error(&packer, call->id, rpc_error_code_name(why->code), why->message,
			rpc_error_may_retry(why->code));
	call->set->loop->counters.errors[why->code]++;
	call_finish(call);
}

struct audit_rule call_content(const struct call *call)
{
	return audit_log_content(call->set->audit, &call->subject);
}

struct buf *call_begin_record(const struct call *call, const char *event, const char *run,
			      const char *sandbox)
{
	const struct caller *caller = &call->conn->caller;
	struct buf *out = audit_log_begin(call->set->audit, event, run, sandbox, &call->subject);
	if (!out)
		return NULL;
	jsonl_raw(out, "caller", "{");
	if (caller->via[0]) {
		jsonl_text(out, "via", caller->via);
	} else {
		jsonl_number(out, "uid", caller->uid);
		jsonl_number(out, "pid", caller->pid);
	}
	jsonl_close(out, '}');
	jsonl_text(out, "method", request_method_name(call->request.method));
	return out;
}

void call_refuse(struct call *call, const struct rpc_error *why)
{
	uint64_t skipped = 0;
	if (call->filter && call->filter->refusing && call->filter->refusing(call, why))
		return;
	call->subject.labels_recorded = false; /* no id ties a refusal to a job */
	struct buf *out = audit_log_admits_refusal(call->set->audit, &skipped)
				  ? call_begin_record(call, "refused", NULL, NULL)
				  : NULL;
	if (out) {
		audit_add_error(out, call_content(call), why);
		if (skipped > 0)
			jsonl_number(out, "skipped", skipped);
		audit_log_commit_anyway(call->set->audit);
	}
	call_fail(call, why);
}

void call_refusef(struct call *call, enum error_code code, const char *format, ...)
{
	struct rpc_error why;
	va_list args;
	va_start(args, format);
	(void)vsnprintf(why.message, sizeof why.message, format, args);
	va_end(args);
	why.code = code;
	call_refuse(call, &why);
}

void call_explain_cancel(const struct call *call, struct rpc_error *ret)
{
	if (call->set->stopping)
		rpc_error_set(ret, ERROR_DRAINING,
			      "the daemon stopped before the request's turn came");
	else
		rpc_error_set(ret, ERROR_CANCELLED, "cancelled while it waited");
}
