/* poolmgr, unprivileged. A connection's upstreams to other hosts, and its leases on them. */
#include "poolmgr/fleet/client.h"

#include "poolmgr/tenant.h"

enum {
	/* Leases that expire are not reported, so a long connection could list any number. */
	MAX_LISTED_BYTES = 256 * 1024
};

struct upstream *client_upstream(struct call *call, const struct capacity *host,
				 const struct upstream_handlers *handlers)
{
	struct client *client = call->conn->fleet;
	if (!client) {
		client = calloc(1, sizeof(*client));
		if (!client)
			return NULL;
		client->conn = call->conn;
		TAILQ_INIT(&client->upstreams);
		call->conn->fleet = client;
	}

	struct purpose purpose = { .is_root = call->caller.uid == 0 };
	memcpy(purpose.host, host->host, sizeof(purpose.host));
	memcpy(purpose.tenant, call->tenant->settings.name, sizeof(purpose.tenant));
	struct upstream *upstream;
	TAILQ_FOREACH(upstream, &client->upstreams, entry)
		if (purpose_equal(&upstream->purpose, &purpose))
			return upstream;

	upstream = upstream_take(call->daemon->fleet, &purpose, host->address, handlers);
	if (upstream) {
		upstream->client = client;
		TAILQ_INSERT_TAIL(&client->upstreams, upstream, entry);
	}
	return upstream;
}

static bool holds_leases(const struct upstream *upstream)
{
	return upstream->leases.size > 0 || upstream->has_unlisted_leases;
}

void client_settle(struct upstream *upstream)
{
	if (!TAILQ_EMPTY(&upstream->forwards) || upstream->is_spent || holds_leases(upstream))
		return;
	TAILQ_REMOVE(&upstream->client->upstreams, upstream, entry);
	upstream_give_back(upstream);
}

void client_drop(struct upstream *upstream)
{
	CHECK(TAILQ_EMPTY(&upstream->forwards));
	TAILQ_REMOVE(&upstream->client->upstreams, upstream, entry);
	upstream_free(upstream);
}

static void list_lease(struct upstream *upstream, struct span id)
{
	struct buf *leases = &upstream->leases;
	if (leases->size < MAX_LISTED_BYTES && buf_reserve(leases, id.size + 1)) {
		buf_append(leases, id.data, id.size);
		buf_append(leases, "\n", 1);
	} else {
		upstream->has_unlisted_leases = true;
	}
}

static void unlist_lease(struct buf *leases, struct span id)
{
	for (size_t at = 0; at < leases->size;) {
		char *line = leases->data + at;
		size_t size = (size_t)((char *)memchr(line, '\n', leases->size - at) - line) + 1;
		if (span_equal((struct span){ line, size - 1 }, id)) {
			leases->size -= size;
			memmove(line, line + size, leases->size - at);
			return;
		}
		at += size;
	}
}

void client_track_leases(struct upstream *upstream, const struct request *request,
			 const struct wire_message *reply)
{
	bool has_died = request->method == METHOD_EXEC && !wire_get_bool(reply->result, "alive");
	bool is_gone = reply->error ? span_is(wire_get_bytes(reply->error, "code"), "unknown_lease")
				    : request->method == METHOD_RELEASE || has_died;
	if (is_gone)
		unlist_lease(&upstream->leases, request->lease);
	else if (request->method == METHOD_LEASE && !request->detach && !reply->error)
		list_lease(upstream, wire_get_bytes(reply->result, "lease"));
}

void client_resume(struct conn *conn)
{
	struct client *client = conn->fleet;
	if (!client || conn_is_slow(conn))
		return;
	struct upstream *upstream;
	TAILQ_FOREACH(upstream, &client->upstreams, entry)
		if (upstream->is_ready)
			hop_pause(upstream->hop, false);
}

void client_close(struct conn *conn)
{
	struct client *client = conn->fleet;
	if (!client)
		return;
	for (struct upstream *each = TAILQ_FIRST(&client->upstreams), *next; each; each = next) {
		next = TAILQ_NEXT(each, entry);
		client_drop(each);
	}
	free(client);
	conn->fleet = NULL;
}

bool client_any_holds_leases(struct daemon *daemon)
{
	const struct conn *conn;
	LIST_FOREACH(conn, &daemon->conns, in_daemon) {
		const struct client *client = conn->fleet;
		if (!client)
			continue;
		const struct upstream *upstream;
		TAILQ_FOREACH(upstream, &client->upstreams, entry)
			if (holds_leases(upstream))
				return true;
	}
	return false;
}
