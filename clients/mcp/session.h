/* sandpool mcp, with its user's privileges. Requests in flight, their replies, and the daemon. */
#pragma once

#include "clients/common/endpoint.h"
#include "clients/common/json_request.h"

#include <sys/queue.h>

enum {
	RPC_PARSE_ERROR = -32700,
	RPC_INVALID_REQUEST = -32600,
	RPC_UNKNOWN_METHOD = -32601,
	RPC_INVALID_PARAMS = -32602,
	RPC_INTERNAL_ERROR = -32603,
	RPC_UNSUPPORTED_VERSION = -32022,
};

struct session {
	struct event_base *base;
	struct endpoint endpoint; /* with no socket until a private daemon has started */
	struct async_link *link;  /* owns every lease, so that none outlives this process */
	const char *default_pool;
	LIST_HEAD(, request) requests;
	size_t request_count;
	bool input_ended;
};

struct request;
/* Exactly one of `result` and `error` is set. Ends by replying, or by calling again. */
typedef void request_done_fn(struct request *request, const msgpack_object *result,
			     const struct async_error *error);

struct request {
	LIST_ENTRY(request) entry;
	struct session *session;
	json_t *id;
	json_t *params; /* or NULL */
	bool stateless; /* of the generation that has no `initialize` */
	bool cancelled;
	struct async_call call;
	const char *method;
	request_done_fn *done;
};

/* Takes `data`, which may be NULL, as may `id`. */
void session_send_error(struct session *session, json_t *id, int code, const char *message,
			json_t *data);
/* Ends the job of the request with this id, which then gets no reply. */
void session_cancel(struct session *session, const json_t *id);
/* Stops the loop as soon as no request is in flight. */
void session_end_input(struct session *session);
/* Drops what is in flight, and the link. */
void session_close(struct session *session);
/* A new reference: {name, version}. */
json_t *session_server_info(void);

/* NULL, after replying, if too many are in flight. */
struct request *request_new(struct session *session, json_t *id, json_t *params, bool stateless);
/* Each of these three may free the request, and takes the JSON that it is given. */
void request_call(struct request *request, const char *method, json_t *params,
		  request_done_fn *done);
void request_reply(struct request *request, json_t *result);
void request_refuse(struct request *request, int code, const char *message);
