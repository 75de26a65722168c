/*
 * sandpool http, unprivileged. One request, from its arrival to its reply. A handler's last act is
 * one of exchange_call, exchange_reply, exchange_fail and their like: each may free the exchange.
 */
#pragma once

#include "clients/common/convert.h"
#include "clients/common/json_request.h"
#include "clients/http/state.h"

#include <event2/http.h>

enum {
	HTTP_UNAUTHORIZED = 401,
	HTTP_FORBIDDEN = 403,
	HTTP_CONFLICT = 409,
	HTTP_UNSUPPORTED_TYPE = 415,
	HTTP_UNPROCESSABLE = 422,
	HTTP_BAD_GATEWAY = 502,
	HTTP_GATEWAY_TIMEOUT = 504,
};

struct exchange;
struct route;

struct dialect {
	enum credential credential;
	/* Ends the exchange with the protocol's form of an error. `status` is the one /v1 gives. */
	void (*fail)(struct exchange *exchange, int status, const struct async_error *error);
	/* Its handlers use pools.h, and its JSON may hold half a surrogate pair. */
	bool is_drop_in;
};

/* Still percent-encoded. */
struct route_arguments {
	struct span lease, snapshot, path;
	struct span number, number_key; /* any other, such as {port}, and its name */
};

typedef void exchange_result_fn(struct exchange *exchange, const msgpack_object *result);

struct exchange {
	LIST_ENTRY(exchange) entry;
	struct server *server;
	struct request *request;   /* NULL once the client has hung up */
	const struct route *route; /* or NULL */
	const char *method;        /* the daemon's, if the route names one */
	struct preview *preview;   /* that it visits, until that is withdrawn */
	const struct dialect *dialect;
	struct route_arguments arguments;
	struct e2b_sandbox *sandbox; /* that an E2B request is about, once it is known */
	struct link *link;
	void (*on_reached)(struct exchange *exchange); /* once it has its link, or its sandbox */
	/* If it is set, it runs in place of exchange_fail if the daemon refuses the server's own
	 * name. */
	void (*on_unreached)(struct exchange *exchange, const struct async_error *error);
	uint64_t arrived_ns;
	struct identity identity;
	bool is_admitted; /* its route needs a token, and the daemon has accepted its own */

	bool is_endless; /* it may never end by itself, so a drain does not wait for it */

	/* For a body or a reply that is streamed: see struct request_handlers. */
	void (*on_body)(struct exchange *exchange);
	void (*on_drained)(struct exchange *exchange);
	/* If it is set, a hang-up only runs it, and the handler must come to exchange_abandon. */
	void (*on_hang_up)(struct exchange *exchange);

	struct async_call call;
	exchange_result_fn *on_result;
	/* A handler may set these before a call. By default an error goes to exchange_fail. */
	void (*on_error)(struct exchange *exchange, const struct async_error *error);
	exchange_result_fn *on_output;
	/* Runs once, in place of `on_result`, if the client has hung up: to undo the call. */
	exchange_result_fn *on_unseen;

	/* For a handler to keep things in; freed with the exchange. */
	json_t *body;
	size_t values_held; /* its share of the server's */
	void *state;
	void (*free_state)(void *state);
};

/* NULL, with the request answered, if it cannot be served. */
struct exchange *exchange_new(struct server *server, struct request *request);
/* Frees one whose client has hung up. */
void exchange_abandon(struct exchange *exchange);
/* For a drain: ends the endless ones. Returns whether any other has yet to get its answer. */
bool exchange_wind_down(struct server *server);
/* After peers_free: drops the exchanges that still wait for the daemon. */
void exchange_abandon_all(struct server *server);

/* Gives it a state of zeroes, in place of any other. NULL once it has failed for want of memory. */
void *exchange_new_state(struct exchange *exchange, size_t size, void (*free_state)(void *));

/* The request's header, or "". */
const char *exchange_header(const struct exchange *exchange, const char *name);
void exchange_add_header(struct exchange *exchange, const char *name, const char *value);
struct span exchange_raw_body(const struct exchange *exchange);
/*
 * Takes what has come of a streamed body, as a new object of `data`, `offset` and `more`, and moves
 * *offset past it. False until there is a window of it, or its end.
 */
bool exchange_take_piece(struct exchange *exchange, uint64_t *offset, json_t **ret);
/* Sets exchange->body to the request's JSON object; or fails with `status`, and returns false. */
bool exchange_parse_body(struct exchange *exchange, int status);
/* The same for any text, in place of the last. */
bool exchange_parse_text(struct exchange *exchange, struct span text, int status);
/* Percent-decodes into a new JSON string that may hold any bytes. */
json_t *exchange_decode(struct span text, bool plus_is_space);
/* A query or a form, as a new object of such strings. */
json_t *exchange_decode_fields(struct span text);

/*
 * Call it before the link comes to hold anything of this exchange's, such as a stream, or before
 * waiting for anything but one call. The link then serves no other, and closes with the exchange.
 */
void exchange_keep_link(struct exchange *exchange);
/* Takes `params`. `on_result` runs only if the call succeeds and the client is still there. */
void exchange_call(struct exchange *exchange, const char *method, json_t *params,
		   exchange_result_fn *on_result);
/* The same, at any time, for a call whose outcome does not matter. */
void exchange_tell(const struct exchange *exchange, const char *method, json_t *params);
/* Takes `body`. */
void exchange_reply(struct exchange *exchange, int status, json_t *body);
void exchange_reply_bytes(struct exchange *exchange, int status, const char *type,
			  struct span body);
/* A streamed reply, as in request.h; request_write adds to it. Its end frees the exchange. */
void exchange_begin_reply(struct exchange *exchange, int status, uint64_t size);
void exchange_end_reply(struct exchange *exchange, bool is_whole);
/* For a reply that may have no length. False once it has refused an HTTP/1.0 request. */
bool exchange_require_chunks(struct exchange *exchange);
/* The same as exchange_fail, until some of a streamed reply has gone out. Then it is cut. */
void exchange_break_off(struct exchange *exchange, const struct async_error *error);
/* The one that /v1 gives. */
int exchange_status_of(const struct async_error *error);
void exchange_fail(struct exchange *exchange, const struct async_error *error);
/* As exchange_fail, with a status of the caller's choice. */
void exchange_fail_as(struct exchange *exchange, int status, const struct async_error *error);
/* Fails with the code bad_request, and a status of the caller's choice. */
void exchange_refuse(struct exchange *exchange, int status, const char *format, ...)
	PRINTF_LIKE(3, 4);
