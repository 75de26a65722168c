/*
 * sandpool http, unprivileged; trusts no client. The library calls in when a connection can move.
 * One that has to wait for us is suspended, and resumed by whatever it waited for.
 */
#include "clients/http/request.h"

#include "clients/http/tunnel.h"

#include <limits.h>

/* The library's own, for each connection: the head, and then pieces of either body. */
#define CONNECTION_BYTES ((size_t)(4 * PEER_MAX_HEAD_BYTES))

struct request {
	struct request_server *server;
	struct MHD_Connection *connection;
	struct peer *peer;
	const struct request_handlers *handlers; /* NULL once the reply has ended */
	void *context;
	char *target;
	struct request_head head;

	enum {
		BODY_UNWANTED,
		BODY_WHOLE,
		BODY_STREAMED
	} wanted;
	struct evbuffer *body;
	bool is_past_head, is_paused, body_has_ended, is_too_large;

	int status; /* 0 until the reply has begun */
	uint64_t reply_bytes;
	struct buf reply_headers;
	struct evbuffer *reply;
	bool is_queued, is_streamed, is_cut, is_precious;

	bool is_tunnel;
	struct MHD_UpgradeResponseHandle *upgrade; /* or else `tls` */
	gnutls_session_t tls;
	struct event *readable, *writable;
};

void request_listen(struct request *request, const struct request_handlers *handlers, void *context)
{
	request->handlers = handlers;
	request->context = context;
}

const struct request_head *request_head(const struct request *request)
{
	return &request->head;
}

struct evbuffer *request_body(const struct request *request)
{
	return request->body;
}

bool request_body_has_ended(const struct request *request)
{
	bool awaits_tunnel = request->status == MHD_HTTP_SWITCHING_PROTOCOLS && !request->is_tunnel;
	return request->body_has_ended && !awaits_tunnel;
}

bool request_body_is_too_large(const struct request *request)
{
	return request->is_too_large;
}

size_t request_unsent_bytes(const struct request *request)
{
	return evbuffer_get_length(request->reply);
}

void request_hang_up(struct request *request)
{
	peer_close(request->peer);
}

/* Something has moved. A tunnel may be silent for ever, but not stuck, nor half closed. */
static void time_tunnel(struct request *request)
{
	if (request->is_paused || request->body_has_ended || request_unsent_bytes(request) > 0)
		peer_start_clock(request->peer);
	else
		peer_stop_clock(request->peer);
}

static void pause_body(struct request *request)
{
	request->is_paused = true;
	peer_set_served(request->peer, true);
	if (request->is_tunnel)
		event_del(request->readable);
	else
		peer_suspend(request->peer);
}

static void resume_body(struct request *request)
{
	if (!request->is_paused)
		return;
	request->is_paused = false;
	if (request->is_tunnel) {
		event_add(request->readable, NULL);
		time_tunnel(request);
	} else if (!request->body_has_ended) {
		peer_set_served(request->peer, false);
		peer_start_clock(request->peer);
		peer_resume(request->peer);
	}
}

void request_collect_body(struct request *request)
{
	uint64_t size = request->head.body_bytes;
	request->is_too_large =
		size != REQUEST_UNKNOWN_SIZE && size > request->server->max_body_bytes;
	request->wanted = request->is_too_large ? BODY_UNWANTED : BODY_WHOLE;
	resume_body(request);
}

void request_stream_body(struct request *request)
{
	request->wanted = BODY_STREAMED;
	if (evbuffer_get_length(request->body) < REQUEST_WINDOW_BYTES)
		resume_body(request);
}

static void tell_of_body(struct request *request)
{
	if (request->handlers)
		request->handlers->on_body(request->context);
	if (request->wanted != BODY_WHOLE && !request->body_has_ended &&
	    evbuffer_get_length(request->body) >= REQUEST_WINDOW_BYTES)
		pause_body(request);
}

static void tell_of_sending(struct request *request)
{
	size_t unsent = request_unsent_bytes(request);
	peer_set_unsent(request->peer, unsent);
	if (request->handlers && unsent < REQUEST_WINDOW_BYTES)
		request->handlers->on_drained(request->context);
}

void request_add_header(struct request *request, const char *name, const char *value)
{
	/* The library refuses an empty value. */
	headers_add(&request->reply_headers, name, value[0] ? value : " ");
}

/* Has the next step of the reply taken, if its turn has come. */
static void wake(struct request *request)
{
	if (request->is_tunnel)
		event_active(request->writable, EV_WRITE, 0);
	else if (request->body_has_ended)
		peer_resume(request->peer);
}

void request_begin_reply(struct request *request, int status, uint64_t size)
{
	request->status = status;
	request->reply_bytes = size;
	request->is_streamed = request->is_precious = true;
	wake(request);
}

void request_write(struct request *request, struct span bytes)
{
	if (evbuffer_add(request->reply, bytes.data, bytes.size) < 0)
		peer_close(request->peer);
	peer_set_unsent(request->peer, request_unsent_bytes(request));
	wake(request);
}

bool request_retract_reply(struct request *request)
{
	if (request->is_queued)
		return false;
	request->status = 0;
	buf_free(&request->reply_headers);
	evbuffer_drain(request->reply, request_unsent_bytes(request));
	return true;
}

void request_end_reply(struct request *request, bool is_whole)
{
	request->is_cut = !is_whole;
	request->handlers = NULL;
	evbuffer_drain(request->body, evbuffer_get_length(request->body));
	resume_body(request);
	wake(request);
}

void request_reply(struct request *request, int status, struct span body, bool is_precious)
{
	request->status = status;
	request->is_streamed = false;
	request->is_precious = is_precious;
	request_write(request, body);
	request_end_reply(request, true);
}

/* The connection is ending. */
static void let_go(struct request *request)
{
	if (request->readable)
		event_free(request->readable);
	if (request->writable)
		event_free(request->writable);
	request->readable = request->writable = NULL;
	peer_set_upgraded(request->peer, NULL, NULL);
	if (request->handlers)
		request->handlers->on_hang_up(request->context);
	request->handlers = NULL;
}

static void close_tunnel(void *context)
{
	struct request *request = context;
	let_go(request);
	peer_resume(request->peer);
	if (request->upgrade)
		MHD_upgrade_action(request->upgrade, MHD_UPGRADE_ACTION_CLOSE);
}

static void on_tunnel_readable(evutil_socket_t fd, short what, void *context)
{
	(void)what;
	struct request *request = context;
	int size = tunnel_read(fd, request->tls, request->body);
	if (size < 0) {
		if (size != -EAGAIN)
			close_tunnel(request);
		return;
	}
	request->body_has_ended = size == 0;
	if (request->body_has_ended)
		event_del(request->readable);
	tell_of_body(request);
	if (request_unsent_bytes(request) == 0)
		time_tunnel(request);
}

static void on_tunnel_writable(evutil_socket_t fd, short what, void *context)
{
	(void)what;
	struct request *request = context;
	int sent = tunnel_write(fd, request->tls, request->reply);
	bool is_flushed = request_unsent_bytes(request) == 0;
	if ((sent < 0 && sent != -EAGAIN) || (is_flushed && !request->handlers)) {
		peer_linger(request->peer);
		close_tunnel(request);
		return;
	}
	if (!is_flushed)
		event_add(request->writable, NULL);
	time_tunnel(request);
	tell_of_sending(request);
}

static void open_tunnel(struct request *request, int fd, bool is_ready)
{
	struct event_base *base = request->server->base;
	request->is_tunnel = request->is_queued = true;
	request->body_has_ended = false;
	request->readable = event_new(base, fd, EV_READ | EV_PERSIST, on_tunnel_readable, request);
	request->writable = event_new(base, fd, EV_WRITE, on_tunnel_writable, request);
	peer_set_upgraded(request->peer, close_tunnel, request);
	if (!is_ready || !request->readable || !request->writable ||
	    event_add(request->readable, NULL) < 0) {
		close_tunnel(request);
		return;
	}
	wake(request);
	tell_of_body(request);
}

static void on_upgraded(void *context, struct MHD_Connection *connection, void *unused,
			const char *early, size_t early_size, MHD_socket fd,
			struct MHD_UpgradeResponseHandle *upgrade)
{
	(void)connection, (void)unused;
	struct request *request = context;
	request->upgrade = upgrade;
	open_tunnel(request, fd, evbuffer_add(request->body, early, early_size) == 0);
}

/*
 * The library would pass the plain text through a pair of sockets, which the jail refuses, and
 * 0.9.75 four bytes at a time. So it stays suspended, and lends us its session.
 */
static bool upgrade_under_tls(struct request *request)
{
	struct MHD_Connection *connection = request->connection;
	const union MHD_ConnectionInfo *info =
		MHD_get_connection_info(connection, MHD_CONNECTION_INFO_GNUTLS_SESSION);
	if (!info)
		return false;
	request->tls = info->tls_session;
	peer_suspend(request->peer);
	open_tunnel(
		request,
		MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd,
		tunnel_prepend_head(&request->reply_headers, request->reply) == 0);
	return true;
}

static ssize_t on_reply_wanted(void *context, uint64_t offset, char *out, size_t capacity)
{
	(void)offset;
	struct request *request = context;
	if (peer_is_closing(request->peer))
		return MHD_CONTENT_READER_END_WITH_ERROR;
	int size = evbuffer_remove(request->reply, out, capacity);
	if (size > 0) {
		peer_start_clock(request->peer);
		tell_of_sending(request);
		return size;
	}
	if (!request->handlers)
		return request->is_cut ? MHD_CONTENT_READER_END_WITH_ERROR
				       : MHD_CONTENT_READER_END_OF_STREAM;
	peer_stop_clock(request->peer);
	peer_suspend(request->peer);
	return 0;
}

static struct MHD_Response *make_response(struct request *request)
{
	size_t size = request_unsent_bytes(request);
	if (request->status == MHD_HTTP_SWITCHING_PROTOCOLS)
		return MHD_create_response_for_upgrade(on_upgraded, request);
	/* One that has all come goes out in one write with its head. */
	if (request->is_streamed && (request->handlers || size != request->reply_bytes))
		return MHD_create_response_from_callback(request->reply_bytes, CONNECTION_BYTES,
							 on_reply_wanted, request, NULL);
	return MHD_create_response_from_buffer(size, evbuffer_pullup(request->reply, -1),
					       MHD_RESPMEM_PERSISTENT);
}

static enum MHD_Result queue_reply(struct request *request)
{
	if (request->status == MHD_HTTP_SWITCHING_PROTOCOLS && upgrade_under_tls(request))
		return MHD_YES;
	struct MHD_Response *response =
		request->reply_headers.failed ? NULL : make_response(request);
	if (!response)
		return MHD_NO;
	enum MHD_Result result = MHD_YES;
	for (struct header at = { 0 }; result && headers_next(&request->reply_headers, &at);)
		result = MHD_add_response_header(response, at.name, at.value);
	if (result)
		result = MHD_queue_response(request->connection, (unsigned)request->status,
					    response);
	MHD_destroy_response(response);
	request->is_queued = true;
	peer_set_served(request->peer, request->is_precious);
	peer_start_clock(request->peer);
	return result;
}

static enum MHD_Result keep_header(void *headers, enum MHD_ValueKind kind, const char *name,
				   const char *value)
{
	(void)kind;
	/* 0.9.75 adds a folded line to a later copy of the name. With no name, it is refused. */
	headers_add(headers, (uintptr_t)name > (uintptr_t)value ? "" : name, value);
	return MHD_YES;
}

/* In a target that is a whole URL, the host counts in place of the Host header. */
static void split_target(struct request *request)
{
	struct request_head *head = &request->head;
	char *path = request->target;
	char *mark = strchr(path, '?');
	if (mark) {
		*mark = '\0';
		head->query = mark + 1;
	}
	char *host = path[0] == '/' ? NULL : strstr(path, "://");
	if (host) {
		host += strlen("://");
		path = strchrnul(host, '/');
		AUTO_FREE char *copy = span_dup(span_between(host, path));
		headers_add(&head->headers, "Host", copy ? copy : "");
	}
	head->path = path;
}

/* A proxy in front of us could find another end to the body than the library does. */
static const char *check_framing(const struct buf *headers)
{
	size_t count = 0;
	for (struct header at = { 0 }; headers_next(headers, &at);) {
		if (!header_is_well_formed(at))
			return "a header must be one line, with a token before its colon and no "
			       "control character";
		bool is_coding = strcasecmp(at.name, "Transfer-Encoding") == 0;
		count += is_coding || strcasecmp(at.name, "Content-Length") == 0;
		if (count > 1 || (is_coding && strcasecmp(at.value, "chunked") != 0))
			return "a body has either one Content-Length or one Transfer-Encoding: "
			       "chunked";
	}
	return NULL;
}

static void read_head(struct request *request, const char *method, const char *version)
{
	struct request_head *head = &request->head;
	head->method = method;
	head->is_http_1_0 = strcmp(version, MHD_HTTP_VERSION_1_0) == 0;
	split_target(request);
	MHD_get_connection_values(request->connection, MHD_HEADER_KIND, keep_header,
				  &head->headers);
	head->problem = check_framing(&head->headers);
	const char *length = headers_find(&head->headers, "Content-Length");
	/* A reply that leaves a body unread ends the connection. */
	if (head->problem || headers_find(&head->headers, "Transfer-Encoding"))
		head->body_bytes = REQUEST_UNKNOWN_SIZE;
	else if (length) /* which the library has checked */
		head->body_bytes = strtoull(length, NULL, 10);

	if (MHD_get_connection_info(request->connection, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)
		    ->header_size > PEER_MAX_HEAD_BYTES)
		head->problem = "the request line and headers may take 32 KiB together";
}

/* A reply from here is the connection's last, so a request with no body waits for the next call. */
static enum MHD_Result leave_head(struct request *request)
{
	if (request->head.body_bytes == 0 || request->wanted != BODY_UNWANTED) {
		request->is_past_head = true;
		return MHD_YES;
	}
	if (!request->status) {
		pause_body(request);
		return MHD_YES;
	}
	peer_linger(request->peer);
	return queue_reply(request);
}

static enum MHD_Result take_body(struct request *request, struct span bytes)
{
	bool is_kept = request->handlers && request->wanted == BODY_WHOLE;
	peer_note_received(request->peer, bytes.size, is_kept);
	if (!request->handlers)
		return MHD_YES;
	if (evbuffer_add(request->body, bytes.data, bytes.size) < 0)
		return MHD_NO;
	if (is_kept)
		request->is_too_large =
			evbuffer_get_length(request->body) > request->server->max_body_bytes;
	else
		peer_start_clock(request->peer);
	if (!is_kept || request->is_too_large)
		tell_of_body(request);
	return MHD_YES;
}

static enum MHD_Result on_step(void *server, struct MHD_Connection *connection, const char *path,
			       const char *method, const char *version, const char *data,
			       size_t *size, void **context)
{
	(void)server, (void)connection, (void)path;
	struct request *request = *context;
	if (!request || request->is_tunnel || peer_is_closing(request->peer))
		return MHD_NO;
	if (!request->head.method) {
		read_head(request, method, version);
		if (request->head.headers.failed)
			return MHD_NO;
		request->server->on_request(request, request->server->context);
	}
	if (!request->is_past_head)
		return leave_head(request);
	if (*size > 0) {
		struct span bytes = { data, *size };
		*size = 0;
		return take_body(request, bytes);
	}
	if (!request->body_has_ended) {
		request->body_has_ended = true;
		peer_stop_clock(request->peer);
		peer_set_served(request->peer, true);
		tell_of_body(request);
	}
	if (request->status)
		return queue_reply(request);
	peer_suspend(request->peer);
	return peer_is_closing(request->peer) ? MHD_NO : MHD_YES;
}

static void request_free(struct request *request)
{
	if (request->body)
		evbuffer_free(request->body);
	if (request->reply)
		evbuffer_free(request->reply);
	buf_free(&request->head.headers);
	buf_free(&request->reply_headers);
	free(request->target);
	free(request);
}

/* Only here is the target as it was sent. */
static void *on_target(void *server, const char *target, struct MHD_Connection *connection)
{
	struct peer *peer = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)
				    ->socket_context;
	struct request *request = peer ? calloc(1, sizeof *request) : NULL;
	if (!request)
		return NULL;
	*request = (struct request){ .server = server,
				     .connection = connection,
				     .peer = peer,
				     .target = strdup(target ? target : ""),
				     .body = evbuffer_new(),
				     .reply = evbuffer_new() };
	peer_reset(peer);
	if (request->target && request->body && request->reply)
		return request;
	request_free(request);
	return NULL;
}

static void on_completed(void *unused, struct MHD_Connection *connection, void **context,
			 enum MHD_RequestTerminationCode why)
{
	(void)unused, (void)connection, (void)why;
	struct request *request = *context;
	if (!request)
		return;
	let_go(request);
	peer_reset(request->peer);
	request_free(request);
	*context = NULL;
}

int request_serve(struct request_server *server, const struct tls *tls)
{
	struct MHD_OptionItem secure[] = {
		{ tls->certificate.data ? MHD_OPTION_HTTPS_MEM_CERT : MHD_OPTION_END, 0,
		  tls->certificate.data },
		{ MHD_OPTION_HTTPS_MEM_KEY, 0, tls->key.data },
		{ MHD_OPTION_HTTPS_PRIORITIES, 0, TLS_PRIORITIES },
		{ MHD_OPTION_END, 0, NULL },
	};
	struct MHD_Daemon *daemon = MHD_start_daemon(
		MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET | MHD_ALLOW_SUSPEND_RESUME |
			MHD_ALLOW_UPGRADE | (tls->certificate.data ? MHD_USE_TLS : 0),
		0, NULL, NULL, on_step, NULL, MHD_OPTION_URI_LOG_CALLBACK, on_target, server,
		MHD_OPTION_NOTIFY_COMPLETED, on_completed, NULL, MHD_OPTION_NOTIFY_CONNECTION,
		peers_follow, server->peers, MHD_OPTION_CONNECTION_LIMIT, (unsigned)INT_MAX,
		MHD_OPTION_CONNECTION_MEMORY_LIMIT, CONNECTION_BYTES, MHD_OPTION_ARRAY, secure,
		MHD_OPTION_END);
	return daemon ? peers_start(server->peers, daemon) : -ENOMEM;
}
