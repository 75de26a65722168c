/* sandpool http, unprivileged; trusts no client. A request's body, its calls and its reply. */
#include "clients/http/exchange.h"

#include <stdarg.h>
#include <stdio.h>

enum {
	/* A body with no more values than this passes even while large ones hold all there is. */
	FEW_VALUES = 1024
};

static const struct {
	const char *code;
	int status;
} statuses[] = {
	{ "bad_request", HTTP_BADREQUEST },     { "over_limit", HTTP_BADREQUEST },
	{ "unknown_pool", HTTP_BADREQUEST },    { "denied", HTTP_FORBIDDEN },
	{ "unknown_lease", HTTP_NOTFOUND },     { "not_found", HTTP_NOTFOUND },
	{ "unknown_method", HTTP_NOTFOUND },    { "too_large", HTTP_ENTITYTOOLARGE },
	{ "busy", HTTP_SERVUNAVAIL },           { "draining", HTTP_SERVUNAVAIL },
	{ "unavailable", HTTP_SERVUNAVAIL },    { "cancelled", HTTP_SERVUNAVAIL },
	{ "unknown_snapshot", HTTP_NOTFOUND },  { "stale_snapshot", HTTP_CONFLICT },
	{ "bad_snapshot", HTTP_UNPROCESSABLE },
};

static void exchange_free(struct exchange *exchange)
{
	if (exchange->free_state)
		exchange->free_state(exchange->state);
	json_decref(exchange->body);
	e2b_sandbox_free(exchange->sandbox);
	buf_free(&exchange->identity.token);
	exchange->server->values_held -= exchange->values_held;
	links_return(&exchange->server->links, exchange->link);
	LIST_REMOVE(exchange, entry);
	free(exchange);
}

void exchange_abandon(struct exchange *exchange)
{
	CHECK(!exchange->request);
	exchange_free(exchange);
}

void exchange_abandon_all(struct server *server)
{
	for (struct exchange *at = LIST_FIRST(&server->exchanges), *next; at; at = next) {
		next = LIST_NEXT(at, entry);
		exchange_free(at);
	}
}

bool exchange_wind_down(struct server *server)
{
	bool is_at_work = false;
	struct exchange *exchange;
	LIST_FOREACH(exchange, &server->exchanges, entry) {
		is_at_work |= exchange->link != NULL; /* Any other would only be refused. */
		if (exchange->is_endless && exchange->request)
			request_hang_up(exchange->request);
	}
	return is_at_work;
}

void *exchange_new_state(struct exchange *exchange, size_t size, void (*free_state)(void *))
{
	void *state = calloc(1, size);
	if (!state) {
		exchange_fail(exchange, async_link_explain(-ENOMEM));
		return NULL;
	}
	if (exchange->free_state)
		exchange->free_state(exchange->state);
	exchange->state = state;
	exchange->free_state = free_state;
	return state;
}

const char *exchange_header(const struct exchange *exchange, const char *name)
{
	const char *value = headers_find(&request_head(exchange->request)->headers, name);
	return value ? value : "";
}

void exchange_add_header(struct exchange *exchange, const char *name, const char *value)
{
	request_add_header(exchange->request, name, value);
}

struct span exchange_raw_body(const struct exchange *exchange)
{
	struct evbuffer *input = request_body(exchange->request);
	const char *data = (const char *)evbuffer_pullup(input, -1);
	return data ? (struct span){ data, evbuffer_get_length(input) } : span_of("");
}

bool exchange_take_piece(struct exchange *exchange, uint64_t *offset, json_t **ret)
{
	struct evbuffer *body = request_body(exchange->request);
	size_t size = evbuffer_get_length(body);
	bool is_last = request_body_has_ended(exchange->request);
	if (size < REQUEST_WINDOW_BYTES && !is_last)
		return false;

	const char *data = size > 0 ? (const char *)evbuffer_pullup(body, -1) : "";
	*ret = json_pack("{s:o,s:I,s:b}", "data", json_stringn_nocheck(data, size), "offset",
			 (json_int_t)*offset, "more", !is_last);
	*offset += size;
	evbuffer_drain(body, size);
	request_stream_body(exchange->request);
	return true;
}

/* A parsed body is kept while its job runs, and may take far more than its size. */
static bool hold_values(struct exchange *exchange, size_t count)
{
	struct server *server = exchange->server;
	if (count <= FEW_VALUES || count > WIRE_MAX_ELEMENTS) /* the parser refuses the latter */
		return true;
	if (server->values_held + count > WIRE_MAX_ELEMENTS)
		return false;
	server->values_held += count;
	exchange->values_held = count;
	return true;
}

bool exchange_parse_body(struct exchange *exchange, int status)
{
	return exchange_parse_text(exchange, exchange_raw_body(exchange), status);
}

bool exchange_parse_text(struct exchange *exchange, struct span text, int status)
{
	static const struct async_error full = {
		"busy", "other requests hold too many JSON values just now", true
	};
	AUTO_BUF struct buf problem = { 0 };
	json_decref(exchange->body);
	exchange->body = NULL;
	exchange->server->values_held -= exchange->values_held;
	exchange->values_held = 0;
	if (!hold_values(exchange, json_request_count_values(text))) {
		exchange_fail(exchange, &full);
		return false;
	}
	if (text.size == 0)
		exchange->body = json_object();
	else if (exchange->dialect->is_drop_in)
		exchange->body = json_request_parse_mended(text, &problem);
	else
		exchange->body = json_request_parse(text, &problem);
	if (json_is_object(exchange->body))
		return true;
	exchange_refuse(exchange, status, "%s",
			problem.data ? problem.data : "the body must be a JSON object");
	return false;
}

json_t *exchange_decode(struct span text, bool plus_is_space)
{
	AUTO_FREE char *copy = memchr(text.data, '\0', text.size) ? NULL : span_dup(text);
	size_t size = 0;
	AUTO_FREE char *decoded = copy ? evhttp_uridecode(copy, plus_is_space, &size) : NULL;
	return decoded ? json_stringn_nocheck(decoded, size) : NULL;
}

json_t *exchange_decode_fields(struct span text)
{
	enum {
		MAX_FIELDS = 64
	};
	json_auto_t *fields = json_object();
	for (const char *at = text.data, *end = at + text.size; at < end;) {
		const char *stop = memchr(at, '&', (size_t)(end - at));
		stop = stop ? stop : end;
		const char *equals = memchr(at, '=', (size_t)(stop - at));
		const char *value = equals ? equals + 1 : stop;
		json_auto_t *name = exchange_decode(
			(struct span){ at, (size_t)((equals ? equals : stop) - at) }, true);
		if (!json_request_is_name(name) || json_object_size(fields) == MAX_FIELDS ||
		    json_object_set_new(
			    fields, json_string_value(name),
			    exchange_decode((struct span){ value, (size_t)(stop - value) }, true)) <
			    0)
			return NULL;
		at = stop < end ? stop + 1 : end;
	}
	return json_incref(fields);
}

/* Makes the reply its connection's last, if others wait or the server stops. */
static void plan_close(struct exchange *exchange)
{
	const struct server *server = exchange->server;
	if (server->drain_deadline_ns || peers_are_crowded(server->http.peers))
		exchange_add_header(exchange, "Connection", "close");
}

void exchange_reply_bytes(struct exchange *exchange, int status, const char *type, struct span body)
{
	exchange_add_header(exchange, "Content-Type", type);
	exchange_add_header(exchange, "X-Content-Type-Options", "nosniff");
	plan_close(exchange);
	request_reply(exchange->request, status, body, exchange->is_admitted);
	exchange_free(exchange);
}

void exchange_reply(struct exchange *exchange, int status, json_t *body)
{
	AUTO_BUF struct buf text = { 0 };
	json_request_dump(&text, body);
	json_decref(body);
	if (text.failed)
		exchange_reply_bytes(exchange, HTTP_INTERNAL, "text/plain", span_of("no memory\n"));
	else
		exchange_reply_bytes(exchange, status, "application/json", buf_span(&text));
}

bool exchange_require_chunks(struct exchange *exchange)
{
	if (!request_head(exchange->request)->is_http_1_0)
		return true;
	exchange_refuse(
		exchange, MHD_HTTP_HTTP_VERSION_NOT_SUPPORTED,
		"this needs HTTP/1.1, since in HTTP/1.0 a reply that breaks off looks whole; "
		"in nginx, set `proxy_http_version 1.1`");
	return false;
}

void exchange_begin_reply(struct exchange *exchange, int status, uint64_t size)
{
	if (status != MHD_HTTP_SWITCHING_PROTOCOLS)
		plan_close(exchange);
	request_begin_reply(exchange->request, status, size);
}

void exchange_end_reply(struct exchange *exchange, bool is_whole)
{
	request_end_reply(exchange->request, is_whole);
	exchange_free(exchange);
}

void exchange_fail_as(struct exchange *exchange, int status, const struct async_error *error)
{
	if (status == HTTP_UNAUTHORIZED && !exchange->preview)
		exchange_add_header(exchange, "WWW-Authenticate", "Bearer");
	if (error->retry)
		exchange_add_header(exchange, "Retry-After", "1");
	exchange->dialect->fail(exchange, status, error);
}

int exchange_status_of(const struct async_error *error)
{
	for (size_t i = 0; i < ARRAY_LEN(statuses); i++)
		if (strcmp(statuses[i].code, error->code) == 0)
			return statuses[i].status;
	return HTTP_BAD_GATEWAY;
}

void exchange_fail(struct exchange *exchange, const struct async_error *error)
{
	exchange_fail_as(exchange, exchange_status_of(error), error);
}

void exchange_break_off(struct exchange *exchange, const struct async_error *error)
{
	if (request_retract_reply(exchange->request))
		exchange_fail(exchange, error);
	else
		exchange_end_reply(exchange, false);
}

void exchange_refuse(struct exchange *exchange, int status, const char *format, ...)
{
	char message[1024];
	va_list args;
	va_start(args, format);
	(void)vsnprintf(message, sizeof message, format, args);
	va_end(args);
	exchange_fail_as(exchange, status, &(struct async_error){ "bad_request", message, false });
}

static void on_reply(struct async_call *call, const msgpack_object *result,
		     const struct async_error *error)
{
	struct exchange *exchange = CONTAINER_OF(call, struct exchange, call);
	exchange_result_fn *on_unseen = exchange->on_unseen;
	exchange->on_unseen = NULL;
	if (exchange->request && error)
		(exchange->on_error ? exchange->on_error : exchange_fail)(exchange, error);
	else if (exchange->request)
		exchange->on_result(exchange, result);
	else if (result && on_unseen)
		on_unseen(exchange, result);
	else
		exchange_free(exchange);
}

static void on_output(struct async_call *call, const msgpack_object *output)
{
	struct exchange *exchange = CONTAINER_OF(call, struct exchange, call);
	if (exchange->request && exchange->on_output)
		exchange->on_output(exchange, output);
}

void exchange_keep_link(struct exchange *exchange)
{
	exchange->link->poolable = false;
}

void exchange_call(struct exchange *exchange, const char *method, json_t *params,
		   exchange_result_fn *on_result)
{
	exchange->on_result = on_result;
	json_request_send(exchange->link->wire, &exchange->call, method, params);
}

void exchange_tell(const struct exchange *exchange, const char *method, json_t *params)
{
	json_request_send(exchange->link->wire, NULL, method, params);
}

/* With a link that is to be pooled, it has a call in flight, whose reply frees the exchange. */
static void on_hang_up(void *context)
{
	struct exchange *exchange = context;
	exchange->request = NULL;
	if (exchange->on_hang_up) {
		exchange->on_hang_up(exchange);
		return;
	}
	if (!exchange->link || !exchange->link->poolable) {
		/* Closing ends all that it holds. Waiting on a stalled daemon piles links up. */
		exchange_free(exchange);
		return;
	}
	async_link_pause(exchange->link->wire, false);
	async_link_cancel(exchange->link->wire, &exchange->call);
}

static void on_body(void *context)
{
	struct exchange *exchange = context;
	if (exchange->on_body)
		exchange->on_body(exchange);
}

static void on_drained(void *context)
{
	struct exchange *exchange = context;
	if (exchange->on_drained)
		exchange->on_drained(exchange);
}

struct exchange *exchange_new(struct server *server, struct request *request)
{
	static const struct request_handlers handlers = { on_body, on_drained, on_hang_up };
	struct exchange *exchange = calloc(1, sizeof *exchange);
	if (!exchange) {
		request_reply(request, HTTP_SERVUNAVAIL, span_of("no memory\n"), false);
		return NULL;
	}
	*exchange = (struct exchange){ .server = server,
				       .request = request,
				       .call = { .on_reply = on_reply, .on_output = on_output } };
	request_listen(request, &handlers, exchange);
	LIST_INSERT_HEAD(&server->exchanges, exchange, entry);
	return exchange;
}
