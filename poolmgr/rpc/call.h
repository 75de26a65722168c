/* poolmgr. One request, from its arrival to its one reply. */
#pragma once

#include "poolmgr/audit/audit_log.h"
#include "poolmgr/loop/id_map.h"
#include "poolmgr/rpc/conn.h"

struct call_set {
	struct loop *loop;
	struct audit_log *audit;
	struct id_map by_id;
	TAILQ_HEAD(, call) all; /* an answered one stays until it is freed, so a walk is safe */
	uint64_t unanswered;
	bool stopping; /* what is left is being cancelled, because the daemon stops */
};

struct call;

/* Embedded in what follows a call, whoever has it. Each may be NULL. */
struct call_filter {
	/* These two return true to take the call back, in the place of its answer. */
	bool (*refusing)(struct call *call, const struct rpc_error *why);
	bool (*replying)(struct call *call, struct buf *result);
	void (*finished)(struct call *call);
};

struct call {
	struct call_set *set;
	struct conn *conn; /* valid for as long as the call is, even once closed */
	uint32_t id;
	uint64_t arrived_ns;
	struct buf bytes; /* the whole message, as it came */
	struct wire_message message;
	struct request request;
	struct tenant *tenant; /* opaque here; NULL until the caller is known */
	struct audit_subject subject;
	struct hashes hashes; /* of its large values, for the trail */

	/*
	 * For whoever keeps the call past its dispatch. `cancel` asks for an early reply, on the
	 * client's word or its disconnect, and may be called again until there is one.
	 */
	void (*cancel)(struct call *call);
	void *owner;
	TAILQ_ENTRY(call) in_owner;

	void (*on_finish)(struct call *call); /* may be NULL */
	struct call_filter *filter;           /* likewise */
	const char *warning;                  /* for the `warnings` of its result; or NULL */
	uint64_t queued_bytes;                /* if not 0, it counts as waiting */
	unsigned trips;                       /* times that it has set out for another host */
	bool answered;
	struct id_entry by_id;
	TAILQ_ENTRY(call) in_set;
	struct conn_watcher watcher;
	struct deferred freeing;
};

void call_set_init(struct call_set *set, struct loop *loop, struct audit_log *audit);
/* Cancels every call, as the daemon stops. */
void call_set_stop(struct call_set *set);

/* Takes over `bytes` and `message`, unless it returns NULL for want of memory. */
struct call *call_new(struct call_set *set, struct conn *conn, struct buf bytes,
		      struct wire_message message);
/* The unanswered call with that id, or NULL. */
struct call *call_find(const struct call_set *set, const struct conn *conn, uint64_t id);
/* Asks for an early reply. Does nothing to NULL, or to a call that has been answered. */
void call_cancel(struct call *call);
/* Memory that is freed with the call, or NULL. */
void *call_alloc(struct call *call, size_t size);
/* The memory that its message takes, decoded. */
uint64_t call_decoded_size(const struct call *call);
/* What is left of `allowed_ms`, counted from its arrival. */
uint64_t call_ms_left(const struct call *call, uint64_t allowed_ms);

/* Packs a reply up to its result, which the caller packs next, before call_finish. */
msgpack_packer call_begin_result(struct call *call);
/* Flushes the reply that is in conn->out. The call is freed at the end of the turn. */
void call_finish(struct call *call);
/* Answers with a packed map, which it may empty, and finishes. */
void call_reply(struct call *call, struct buf *result);
/* These three answer and finish: with {}; with an error; with one that the trail records too. */
void call_succeed(struct call *call);
void call_fail(struct call *call, const struct rpc_error *why);
void call_refuse(struct call *call, const struct rpc_error *why);
void call_refusef(struct call *call, enum error_code code, const char *format, ...)
	PRINTF_LIKE(3, 4);
/* The error for a call that is cancelled before it starts. */
void call_explain_cancel(const struct call *call, struct rpc_error *ret);
/* What the trail may keep of the call's bytes. */
struct audit_rule call_content(const struct call *call);
/* Starts a record of the call in the trail, with who made it. NULL if the trail is off. */
struct buf *call_begin_record(const struct call *call, const char *event, const char *run,
			      const char *sandbox);
