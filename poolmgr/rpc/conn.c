/* poolmgr. One client's connection, over any transport. All that arrives is hostile. */
#include "poolmgr/rpc/conn.h"

/* With this much unsent, streamed output waits; and with that much, requests do too. */
#define SLOW_BYTES MIB
#define CONGESTED_BYTES (16 * MIB)
#define KEPT_CAPACITY_BYTES (16 * KIB)
#define STALL_NS (30 * NS_PER_S)
#define MAX_REQUEST_ID UINT32_C(0x7fffffff)

/*
 * A connection that is always behind would keep poolmgr on a core, and the kernel then makes all
 * its clients wait their turn for one. So it is paced while another connection is in use.
 */
#define FLOOD_PAUSE_NS NS_PER_MS
#define COMPANY_NS (100 * NS_PER_MS)

enum {
	MESSAGES_PER_TURN = 16,
	FLOOD_TURNS = 8
};

size_t conn_unsent(const struct conn *conn)
{
	return conn->backlog.size + conn->out.size;
}

static size_t unread(const struct conn *conn)
{
	return inbox_unread(&conn->in.inbox).size;
}

bool conn_is_slow(const struct conn *conn)
{
	return conn_unsent(conn) > SLOW_BYTES;
}

void conn_hold(struct conn *conn)
{
	conn->holds++;
}

void conn_release(struct conn *conn)
{
	if (--conn->holds > 0)
		return;
	backlog_free(&conn->backlog);
	buf_free(&conn->out);
	free(conn->session);
	free(conn);
}

void conn_watch(struct conn *conn, struct conn_watcher *watcher,
		void (*closed)(struct conn_watcher *watcher))
{
	watcher->closed = closed;
	LIST_INSERT_HEAD(&conn->watchers, watcher, in_conn);
}

void conn_unwatch(struct conn_watcher *watcher)
{
	if (watcher->closed)
		LIST_REMOVE(watcher, in_conn);
	watcher->closed = NULL;
}

void conn_withdraw(struct client_request *request)
{
	if (request->open)
		LIST_REMOVE(request, in_conn);
	request->open = false;
}

static void fail_client_requests(struct conn *conn)
{
	while (!LIST_EMPTY(&conn->client_requests)) {
		struct client_request *request = LIST_FIRST(&conn->client_requests);
		conn_withdraw(request);
		request->answered(request, NULL);
	}
}

static void drop_input(struct conn *conn)
{
	discards_add(&conn->set->loop->discards, &conn->in.inbox.bytes);
	inbox_free(&conn->in.inbox);
}

static void finish_closing(struct deferred *deferred)
{
	struct conn *conn = CONTAINER_OF(deferred, struct conn, closing);
	timer_stop(&conn->stall);
	timer_stop(&conn->catch_up);
	conn->transport->close(conn->context);
	while (!LIST_EMPTY(&conn->watchers)) {
		struct conn_watcher *watcher = LIST_FIRST(&conn->watchers);
		void (*closed)(struct conn_watcher *) = watcher->closed;
		conn_unwatch(watcher);
		closed(watcher);
	}
	fail_client_requests(conn);
	drop_input(conn);
	conn_flush(conn);
	conn_release(conn);
}

void conn_close(struct conn *conn)
{
	if (conn->closed)
		return;
	conn->closed = true;
	conn->set->buffered_bytes -= conn->buffered;
	conn->set->count--;
	LIST_REMOVE(conn, in_set);
	loop_defer(conn->set->loop, &conn->closing, finish_closing);
}

void conn_pack_closing(struct buf *out, const struct rpc_error *why)
{
	msgpack_packer packer = wire_packer(out);
	wire_begin_notification(&packer, "closing");
	rpc_error_pack(out, why);
}

static void write_out(struct conn *conn)
{
	ssize_t size =
		backlog_write(&conn->backlog, &conn->out, conn->transport->write, conn->context);
	if (size < 0) {
		conn_close(conn);
		return;
	}
	conn->progressed |= size > 0 && conn->congested;
	if (conn->out.size == 0 && conn->out.capacity > KEPT_CAPACITY_BYTES)
		discards_add(&conn->set->loop->discards, &conn->out);
}

void conn_lend(struct conn *conn, struct span bytes)
{
	if (conn->transport->takes_pieces)
		backlog_lend(&conn->backlog, &conn->out, bytes);
	else
		buf_append(&conn->out, bytes.data, bytes.size);
}

void conn_keep(struct conn *conn, struct buf *buf)
{
	backlog_keep(&conn->backlog, &conn->out, buf);
}

void conn_drop(struct conn *conn, const struct rpc_error *why)
{
	conn_pack_closing(&conn->out, why);
	if (!conn->closed)
		write_out(conn);
	conn->set->loop->counters.of[COUNTER_CONNECTIONS_DROPPED]++;
	conn_close(conn);
}

static void drop_largest(struct conn_set *set)
{
	struct conn *conn, *largest = LIST_FIRST(&set->open);
	LIST_FOREACH(conn, &set->open, in_set)
		if (conn->buffered > largest->buffered)
			largest = conn;
	struct rpc_error why;
	rpc_error_set(
		&why, ERROR_LOST,
		"the daemon's buffers are full, and this connection holds the most: read replies "
		"as they come");
	conn_drop(largest, &why);
}

static void on_stall(void *context)
{
	struct conn *conn = context;
	struct rpc_error why;

	if (conn->closed)
		return;
	if (conn->congested)
		rpc_error_set(&why, ERROR_LOST, "no reply was read for 30 s");
	else
		rpc_error_set(&why, ERROR_BAD_REQUEST,
			      "half a message came, and then nothing for 30 s");
	conn_drop(conn, &why);
}

static bool wants_requests(const struct conn *conn)
{
	return !conn->closed && conn->paused_bytes == 0 && conn_unsent(conn) <= CONGESTED_BYTES;
}

bool conn_is_flooding_others(const struct conn *conn)
{
	return conn->turns_behind >= FLOOD_TURNS && conn->company_ns != 0 &&
	       clock_now_ns() - conn->company_ns < COMPANY_NS;
}

static void pace_input(struct conn *conn)
{
	bool reading = wants_requests(conn) && !conn->is_behind;
	if (reading != conn->reading && !conn->input_ending && !conn->closed)
		conn->transport->set_reading(conn->context, reading);
	conn->reading = reading;
	if (conn->is_behind && wants_requests(conn))
		timer_start_once(&conn->catch_up,
				 conn_is_flooding_others(conn) ? FLOOD_PAUSE_NS : 0);
}

/* Acts on how full the buffers now are. */
static void account_buffers(struct conn *conn)
{
	struct conn_set *set = conn->set;
	if (conn->closed)
		return;
	if (conn->congested != (conn_unsent(conn) > CONGESTED_BYTES)) {
		conn->congested = !conn->congested;
		conn->progressed = true;
		if (!conn->congested)
			set->handlers->unblocked(conn);
	}
	pace_input(conn);
	if (conn->progressed && (conn->congested || (unread(conn) > 0 && !conn->is_behind)))
		timer_start(&conn->stall, STALL_NS);
	else if (conn->progressed)
		timer_stop(&conn->stall);
	conn->progressed = false;

	set->buffered_bytes -= conn->buffered;
	conn->buffered = conn->paused_bytes + conn->kept_bytes + unread(conn) + conn->out.size +
			 max_u64(conn->backlog.size, conn->backlog.owned_bytes);
	set->buffered_bytes += conn->buffered;
	if (conn->input_ended && conn->unanswered == 0 && conn_unsent(conn) == 0)
		conn_close(conn);
	else if (set->buffered_bytes > set->max_buffered_bytes)
		drop_largest(set);
}

void conn_flush(struct conn *conn)
{
	if (conn->out.failed)
		conn_close(conn);
	if (conn->closed) {
		backlog_free(&conn->backlog);
		buf_free(&conn->out);
		return;
	}
	/* The replies to one read's requests go out together. */
	if (conn->feeding)
		return;
	if (conn_unsent(conn) > 0)
		write_out(conn);
	if (conn->relay)
		conn->relay->flushed(conn->relay);
	account_buffers(conn);
}

void conn_pause(struct conn *conn, size_t bytes)
{
	conn->paused_bytes += bytes;
	conn_flush(conn);
}

void conn_resume(struct conn *conn, size_t bytes)
{
	conn->paused_bytes -= bytes;
	conn_flush(conn);
}

int conn_request(struct conn *conn, struct client_request *request, const char *method)
{
	if (conn->closed || conn->input_ended)
		return -EPIPE;
	conn->last_request_id = conn->last_request_id % MAX_REQUEST_ID + 1;
	request->id = conn->last_request_id;
	request->open = true;
	LIST_INSERT_HEAD(&conn->client_requests, request, in_conn);
	msgpack_packer packer = wire_packer(&conn->out);
	wire_begin_request(&packer, request->id, method);
	return 0;
}

static void take_response(struct conn *conn, const struct wire_message *response)
{
	struct client_request *request;
	LIST_FOREACH(request, &conn->client_requests, in_conn) {
		if (request->id == response->id) {
			conn_withdraw(request);
			request->answered(request, response);
			return;
		}
	}
}

static void take_message(struct conn *conn, struct buf bytes)
{
	struct wire_message message;
	if (bytes.failed || wire_decode(buf_span(&bytes), &message) < 0) {
		struct rpc_error why;
		rpc_error_set(&why, ERROR_BAD_REQUEST,
			      "not MessagePack-RPC: a request is [0, id, method, [params]]");
		conn_drop(conn, &why);
	} else if (message.kind == WIRE_REQUEST) {
		conn->set->handlers->request(conn, bytes, message);
		return;
	} else {
		if (message.kind == WIRE_RESPONSE)
			take_response(conn, &message);
		wire_message_free(&message);
	}
	discards_add(&conn->set->loop->discards, &bytes);
}

static void end_input(struct conn *conn)
{
	conn->input_ended = conn->progressed = true;
	if (unread(conn) > 0) {
		struct rpc_error why;
		rpc_error_set(&why, ERROR_BAD_REQUEST,
			      "the input ended in the middle of a message");
		conn_pack_closing(&conn->out, &why);
		drop_input(conn);
	}
	fail_client_requests(conn);
}

static void take_input(void *context)
{
	struct conn *conn = context;
	struct inbox *inbox = &conn->in.inbox;
	ssize_t size = 1;
	conn->feeding = true;
	for (int i = 0; i < MESSAGES_PER_TURN && size > 0 && wants_requests(conn); i++) {
		size = wire_scan(&conn->in.scanner, inbox_unread(inbox));
		if (size > 0)
			take_message(conn, inbox_detach(inbox, (size_t)size));
		else if (size < 0)
			conn->set->handlers->unreadable(conn, inbox_unread(inbox), (int)size);
	}
	conn->progressed |= conn->is_behind || unread(conn) > 0;
	conn->is_behind = size > 0 && unread(conn) > 0;
	conn->turns_behind = conn->is_behind ? conn->turns_behind + 1 : 0;
	if (conn->turns_behind > 1 && conn->seen_feeds != conn->set->feeds)
		conn->company_ns = clock_now_ns();
	conn->seen_feeds = conn->set->feeds;
	if (!conn->is_behind)
		inbox_trim(inbox, KEPT_CAPACITY_BYTES);
	conn->feeding = false;
	if (inbox->bytes.failed)
		conn_close(conn);
	if (conn->input_ending && !conn->is_behind && !conn->closed)
		end_input(conn);
	conn_flush(conn);
}

void conn_feed(struct conn *conn, struct span bytes)
{
	if (conn->closed)
		return;
	conn->set->feeds++;
	conn->seen_feeds++;
	conn->progressed |= unread(conn) > 0;
	(void)inbox_append(&conn->in.inbox, bytes);
	take_input(conn);
}

void conn_end_input(struct conn *conn)
{
	if (conn->closed || conn->input_ending)
		return;
	conn->input_ending = true;
	if (!conn->is_behind)
		take_input(conn);
}

struct conn *conn_new(struct conn_set *set, const struct conn_transport *transport, void *context,
		      const struct caller *caller)
{
	struct conn *conn = calloc(1, sizeof *conn);
	if (!conn)
		return NULL;
	conn->set = set;
	conn->transport = transport;
	conn->context = context;
	conn->caller = *caller;
	conn->backlog.discards = &set->loop->discards;
	conn->holds = 1;
	conn->reading = true;
	timer_init(&conn->catch_up, set->loop->base, take_input, conn);
	timer_init(&conn->stall, set->loop->base, on_stall, conn);
	LIST_INSERT_HEAD(&set->open, conn, in_set);
	set->count++;
	set->loop->counters.of[COUNTER_CONNECTIONS]++;
	return conn;
}
