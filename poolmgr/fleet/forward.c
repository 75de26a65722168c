/* poolmgr, unprivileged. Sees a request that leaves this host to its one reply. */
#include "poolmgr/fleet/forward.h"

#include "poolmgr/fleet/needs.h"
#include "poolmgr/fleet/rewrite.h"
#include "poolmgr/fleet/tool_relay.h"
#include "poolmgr/loop/random.h"
#include "protocol/pack.h"

/* How long a request waits for a host to appear: enough for two rounds in a large fleet. */
#define PATIENCE_NS (2500 * NS_PER_MS)

enum {
	UNPARK_MS = 50,
	NOTABLE_WAIT_US = 1000, /* a shorter one is not worth encoding the reply again */
};

struct forward {
	TAILQ_ENTRY(forward) entry; /* in its peer, or parked */
	struct forwarder *forwarder;
	struct call *call;
	struct peer_conn *peer;
	bool is_parked;

	struct plan plan;
	uint64_t first_round; /* of the discovery, that started after its arrival */
	uint64_t counted_in;  /* the sequence of the record whose `sent` has it */

	uint64_t ordinal;   /* among the peer's requests; 0 until it is sent */
	uint64_t waited_us; /* here, before it was sent */
	bool has_started;   /* output or a host call has come */
	bool is_cancelled;
	uint64_t kept_bytes; /* on its connection's account, if it takes no place in the queue */
	struct tool_relays relays;
	struct deferred freeing;
};

static const struct peer_conn_handlers handlers;

static bool is_pinned(const struct forward *forward)
{
	return forward->plan.pinned_host[0] != '\0';
}

/* Whether this host could serve it too, and has worked out its limits. */
static bool overflows(const struct forward *forward)
{
	return forward->plan.placement.is_local && !forward->plan.handlers;
}

static uint64_t queue_ms_left(const struct call *call)
{
	return call_ms_left(call, call->request.queue_ms);
}

/* Takes it off its list. The caller settles or drops the peer that it was on. */
static void detach(struct forward *forward)
{
	tool_relay_end_all(&forward->relays);
	if (forward->is_parked)
		TAILQ_REMOVE(&forward->forwarder->parked, forward, entry);
	if (forward->peer)
		TAILQ_REMOVE(&forward->peer->forwards, forward, entry);
	forward->peer = NULL;
	forward->is_parked = false;
	forward->ordinal = 0;
}

static void forward_free(struct deferred *deferred)
{
	free(CONTAINER_OF(deferred, struct forward, freeing));
}

/* Ends it, and returns its call for the caller to answer. */
static struct call *dissolve(struct forward *forward)
{
	struct call *call = forward->call;
	detach(forward);
	loop_defer(call->set->loop, &forward->freeing, forward_free);
	admission_unhold(call);
	call->conn->kept_bytes -= forward->kept_bytes;
	forward_audit_identify(&forward->forwarder->leases, call);
	call->cancel = NULL;
	call->owner = NULL;
	return call;
}

static void serve_here(struct forward *forward)
{
	forward->forwarder->counters[FLEET_FALLEN_BACK] += forward->plan.placement.is_local;
	struct call *call = dissolve(forward);
	call->request.queue_ms = queue_ms_left(call);
	dispatch_locally(forward->forwarder->dispatcher, call);
}

/* On the wire, the conditions of an overflow are "terms". */
static void pack_conditions(const struct forward *forward, struct buf *out)
{
	msgpack_packer packer = wire_packer(out);
	const struct pool_identity *identity = &forward->plan.placement.identity;
	wire_begin_notification(&packer, "terms");
	msgpack_pack_map(&packer, 4 + (forward->plan.snapshot.id[0] != '\0'));
	if (forward->plan.snapshot.id[0])
		snapshot_terms_pack(&packer, &forward->plan.snapshot);
	pack_number(&packer, "addresses", forward->plan.addresses);
	pack_number(&packer, "request", forward->call->id);
	pack_bytes(&packer, "digest",
		   (struct span){ (const char *)identity->layout, DIGEST_BYTES });
	pack_bytes(&packer, "preload",
		   (struct span){ (const char *)identity->preload, DIGEST_BYTES });
}

/* The other host may not hold the tenant to the tier that this one does. */
static enum isolation weakest_tier(const struct call *call)
{
	enum isolation held_to = call->tenant->settings.isolation;
	return isolation_satisfies(held_to, call->request.isolation) ? held_to
								     : call->request.isolation;
}

static struct rewrite changes_for(const struct forward *forward)
{
	const struct plan *plan = &forward->plan;
	const struct call *call = forward->call;
	struct rewrite changes = { .queue_ms = queue_ms_left(call),
				   .weakest = weakest_tier(call),
				   .limits = overflows(forward) ? &plan->limits : NULL,
				   .times =
					   overflows(forward) ? plan->times : call->request.times };
	if (forward->peer->features & FEATURE_WORKSPACES) {
		changes.time_ceilings = plan->time_ceilings;
		return changes;
	}
	/* That release has fixed defaults, no ceilings, and no `extend` to get round them. */
	for (size_t i = 0; i < LEASE_TIME_COUNT; i++)
		if (plan->times.of[i] != lease_time_table[i].standard)
			changes.times.of[i] = plan->times.of[i];
	return changes;
}

static void fail_for_method(struct forward *forward)
{
	struct rpc_error why;
	(void)rpc_error_set(
		&why, ERROR_UNKNOWN_METHOD,
		"unknown method \"%s\" for host %s, which has this lease: upgrade it, or "
		"take the lease with \"%s\", which needs a later release",
		request_method_name(forward->call->request.method), forward->plan.pinned_host,
		needs_snapshots(&forward->call->request) ? "pause_ms" : "listed");
	call_fail(dissolve(forward), &why);
}

static void transmit(struct forward *forward)
{
	struct call *call = forward->call;
	struct peer_conn *peer = forward->peer;
	struct rpc_error why;
	if (is_pinned(forward) && needs_snapshots(&call->request) &&
	    !(peer->features & FEATURE_SNAPSHOTS)) {
		fail_for_method(forward);
		return;
	}
	if (forward_audit_request(&forward->forwarder->leases, call, peer->purpose.host, &why) <
	    0) {
		call_fail(dissolve(forward), &why);
		return;
	}

	forward->waited_us = (clock_now_ns() - call->arrived_ns) / NS_PER_US;
	forward->ordinal = ++peer->requests_sent;
	forward->forwarder->counters[FLEET_FORWARDED]++;
	peer_conn_limit_content(peer, call_content(call).keeps);
	if (is_pinned(forward)) {
		peer_stream_send(peer->stream, buf_span(&call->bytes));
		if (forward->kept_bytes > 0 && peer_stream_is_congested(peer->stream))
			client_pace(peer, true);
		return;
	}
	struct buf out = { 0 };
	if (forward->plan.placement.is_local || forward->plan.snapshot.id[0])
		pack_conditions(forward, &out);
	struct rewrite changes = changes_for(forward);
	rewrite_request(&call->message, &call->request, &changes, &out);
	peer_stream_send_built(peer->stream, &out);
}

static struct member *next_host(struct forward *forward)
{
	struct forwarder *forwarder = forward->forwarder;
	if (!is_pinned(forward))
		return placement_pick(&forward->plan.placement, forwarder->table, clock_now_ns(),
				      random_u64());
	return forward->plan.placement.try_count == 0
		       ? peer_table_find(forwarder->table, forward->plan.pinned_host)
		       : NULL;
}

/* Returns false if no host is left to try. Otherwise the forward may be gone already. */
static bool place(struct forward *forward)
{
	struct member *member;
	while ((member = next_host(forward)) != NULL) {
		placement_note_try(&forward->plan.placement, member->record.host);
		struct peer_conn *peer = client_connect(&forward->forwarder->clients, forward->call,
							&member->record, &handlers);
		if (!peer || (!is_pinned(forward) && peer->is_ready &&
			      peer_stream_is_doubtful(peer->stream)))
			continue;

		if (!is_pinned(forward)) {
			member->sent++;
			forward->counted_in = member->record.sequence;
		}
		forward->peer = peer;
		TAILQ_INSERT_TAIL(&peer->forwards, forward, entry);
		if (peer->is_ready) {
			transmit(forward);
			client_settle(peer);
		}
		return true;
	}
	return false;
}

/* Whether a host that the table lacks could still turn up in it. */
static bool may_yet_appear(const struct forward *forward)
{
	const struct discovery_status *status = discovery_status(forward->forwarder->discovery);
	if (!status->up)
		return status->failures == 0;
	/* A host's very first round only learns that the forwarder is too large to read whole. */
	return status->last_completed < max_u64(forward->first_round, 2);
}

static void park(struct forward *forward)
{
	struct forwarder *forwarder = forward->forwarder;
	forward->plan.placement.try_count = 0;
	forward->is_parked = true;
	TAILQ_INSERT_TAIL(&forwarder->parked, forward, entry);
	timer_start_once(&forwarder->reconsider, UNPARK_MS * NS_PER_MS);
}

/* A paused lease outlasts its daemon, and a drain pauses those that are detached. */
static bool may_be_paused(const struct forward *forward)
{
	const struct member *member =
		peer_table_find(forward->forwarder->table, forward->plan.pinned_host);
	return member && forward->call->request.lease.data &&
	       clock_now_ns() - member->heard_ns < PEER_MISSED_NS &&
	       (member->record.features & FEATURE_SNAPSHOTS) && member->record.paused > 0;
}

/* For one that has certainly not started. */
static void fail_while_away(struct forward *forward, const char *reason)
{
	call_refusef(
		dissolve(forward), ERROR_UNAVAILABLE,
		"host %s, which had this lease, is out of reach: %s. If the lease was paused, it "
		"goes on when the host is back",
		forward->plan.pinned_host, reason);
}

static void fail_lost(struct forward *forward, const char *host, const char *reason)
{
	struct rpc_error why;
	(void)rpc_error_set(&why, ERROR_LOST, "host %s, which had this %s, is out of reach: %s",
			    host, forward->call->request.lease.data ? "lease" : "request", reason);
	forward->forwarder->counters[FLEET_LOST]++;
	call_refuse(dissolve(forward), &why);
}

static void fail_for_features(struct forward *forward)
{
	const struct peer_table *peers = forward->forwarder->table;
	const struct request *request = &forward->call->request;
	uint64_t had = 0;
	for (size_t i = 0; i < peers->count; i++)
		if (capacity_find_pool(&peers->members[i]->record, forward->plan.placement.pool))
			had = max_u64(had, peers->members[i]->record.features);
	call_refusef(dissolve(forward), ERROR_BAD_REQUEST,
		     "unknown key \"%s\" for every host that has pool \"%.*s\": "
		     "upgrade one, or leave the key out",
		     needs_of(request, had).key, QUOTED(request->pool));
}

/* For one that is on no list, and has certainly not started. */
static void route(struct forward *forward)
{
	struct call *call = forward->call;
	if (forward->is_cancelled) {
		struct rpc_error why;
		call_explain_cancel(call, &why);
		call_refuse(dissolve(forward), &why);
		return;
	}
	if (place(forward))
		return;
	if (forward->plan.handlers) {
		call->trips--;
		forward->plan.handlers->returned(dissolve(forward));
		return;
	}

	const struct peer_table *peers = forward->forwarder->table;
	bool is_known = is_pinned(forward)
				? peer_table_find(peers, forward->plan.pinned_host) != NULL
				: peer_table_knows_pool(peers, forward->plan.placement.pool,
							forward->plan.placement.features);
	bool is_patient = clock_now_ns() - call->arrived_ns < PATIENCE_NS &&
			  (is_pinned(forward) || queue_ms_left(call) > 0);
	bool is_hopeless = !is_known && !(is_patient && may_yet_appear(forward));
	if (is_hopeless && !forward->plan.placement.is_local && !is_pinned(forward) &&
	    peer_table_knows_pool(peers, forward->plan.placement.pool, 0))
		fail_for_features(forward);
	else if (forward->plan.placement.is_local || is_hopeless)
		serve_here(forward);
	else if (may_be_paused(forward))
		fail_while_away(forward, "no connection can be made");
	else if (is_known && is_pinned(forward))
		fail_lost(forward, forward->plan.pinned_host, "no connection can be made");
	else if (is_patient)
		park(forward);
	else
		call_refusef(dissolve(forward), ERROR_UNAVAILABLE,
			     "no host that has pool \"%.*s\" can be reached just now",
			     QUOTED(call->request.pool));
}

void forward_unpark(struct forwarder *forwarder)
{
	/* Those that are parked again go behind this one. */
	struct forward *last = TAILQ_LAST(&forwarder->parked, forwards);
	for (bool more = last != NULL; more;) {
		struct forward *forward = TAILQ_FIRST(&forwarder->parked);
		more = forward != last;
		detach(forward);
		route(forward);
	}
}

static void on_cancel(struct call *call)
{
	struct forward *forward = call->owner;
	struct peer_conn *peer = forward->peer;
	/* Later writes would be sent without it. It is about to be sent, or to fail with them. */
	if (call->request.method == METHOD_WRITE && forward->ordinal == 0 && !call->conn->closed &&
	    !call->set->stopping)
		return;
	forward->is_cancelled = true;
	if (forward->ordinal == 0) {
		detach(forward);
		route(forward);
		if (peer)
			client_settle(peer);
	} else if (call->conn->closed) {
		/* The connection to the other host closes next, so that it sees the same
		 * disconnect. */
		peer->is_spent = true;
		call_refusef(dissolve(forward), ERROR_CANCELLED, "the client disconnected");
	} else {
		peer_stream_notify(peer->stream, "cancel", "request", call->id);
	}
}

static bool has_code(const struct wire_message *reply, enum error_code code)
{
	return span_is(wire_get_bytes(reply->error, "code"), rpc_error_code_name(code));
}

/* Whether it says that the host cannot start from the snapshot, though another may. */
static bool blames_snapshot(const struct forward *forward, const struct wire_message *reply,
			    struct rpc_error *ret)
{
	struct span message = wire_get_bytes(reply->error, "message");
	enum error_code code = 0;
	while (code < ERROR_COUNT && !has_code(reply, code))
		code++;
	/* A copy may not fit its budget. */
	bool blames = rpc_error_blames_snapshot(code) ||
		      (code == ERROR_OVER_LIMIT && forward->plan.snapshot.host[0]);
	if (blames)
		rpc_error_set(ret, code, "%.*s", (int)message.size, message.data);
	return blames && !forward->has_started &&
	       (forward->plan.snapshot.id[0] || forward->plan.handlers);
}

/* Whether the reply is a refusal that another host, or this one, might not repeat. */
static bool is_worth_retrying(const struct forward *forward, const struct wire_message *reply)
{
	if (!reply->error || is_pinned(forward) || forward->has_started)
		return false;
	if (forward->plan.placement.is_local)
		return wire_get_bool(reply->error, "retry") || has_code(reply, ERROR_DENIED);
	if (has_code(reply, ERROR_DRAINING) || has_code(reply, ERROR_UNKNOWN_POOL))
		return true;
	/* The last host's reason is worth more to the caller than one of ours. */
	return wire_get_bool(reply->error, "retry") && queue_ms_left(forward->call) > 0 &&
	       placement_pick(&forward->plan.placement, forward->forwarder->table, clock_now_ns(),
			      0);
}

/* Corrects the host's figures by what the reply shows, until its next record. */
static void learn(const struct forward *forward, const struct wire_message *reply)
{
	struct member *member =
		peer_table_find(forward->forwarder->table, forward->peer->purpose.host);
	if (!member || is_pinned(forward))
		return;
	bool keeps_sandbox = forward->call->request.method == METHOD_LEASE && !reply->error;
	const struct capacity_pool *pool =
		capacity_find_pool(&member->record, forward->plan.placement.pool);
	if (has_code(reply, ERROR_DRAINING))
		member->record.draining = true;
	else if (wire_get_bool(reply->error, "retry") && pool)
		member->sent = max_u64(member->sent, pool->room);
	else if (!keeps_sandbox && member->record.sequence == forward->counted_in && member->sent)
		member->sent--;
}

static void on_reply(struct forward *forward, const struct wire_message *reply, struct span bytes)
{
	struct peer_conn *peer = forward->peer;
	struct call *call = forward->call;
	learn(forward, reply);
	client_track_holdings(peer, &call->request, reply);
	forward_audit_reply(&forward->forwarder->leases, call, peer->purpose.host, reply);

	struct rpc_error why;
	bool is_declined = reply->error && blames_snapshot(forward, reply, &why);
	if (is_declined && forward->plan.handlers)
		forward->plan.handlers->declined(call, peer->purpose.host, &why);
	if (is_declined || is_worth_retrying(forward, reply)) {
		forward->forwarder->counters[FLEET_REROUTED]++;
		detach(forward);
		client_settle(peer);
		route(forward);
		return;
	}
	if (is_pinned(forward) && has_code(reply, ERROR_UNKNOWN_METHOD)) {
		fail_for_method(forward);
		client_settle(peer);
		return;
	}
	if (call->request.method == METHOD_SPAWN && call->request.stream && !reply->error &&
	    process_relay_start(&peer->processes, reply) < 0) {
		peer->is_spent = true;
		conn_drop(call->conn, &rpc_error_no_memory);
	}
	(void)dissolve(forward);
	client_settle(peer);
	if (forward->waited_us < NOTABLE_WAIT_US ||
	    !rewrite_queue_time(reply, forward->waited_us, &call->conn->out))
		buf_append(&call->conn->out, bytes.data, bytes.size);
	call_finish(call);
	/* The host has room again, perhaps for a request that waits here. */
	timer_start(&forward->forwarder->reconsider, 0);
}

static void on_message(struct peer_conn *peer, const struct wire_message *message,
		       struct span bytes)
{
	struct conn *conn = peer->client->conn;
	/* The other host then holds its output back, as it would for a client of its own. */
	if (conn_is_slow(conn))
		peer_stream_pause(peer->stream, true);
	if (process_relay_pass(&peer->processes, conn, message, bytes)) {
		client_settle(peer);
		return;
	}

	const struct forward *any = TAILQ_FIRST(&peer->forwards);
	uint64_t id = message->kind == WIRE_RESPONSE
			      ? message->id
			      : wire_get_uint(peer_stream_params(message), "request", UINT64_MAX);
	struct call *call = any ? call_find(any->call->set, conn, id) : NULL;
	struct forward *forward = call && call->cancel == on_cancel ? call->owner : NULL;
	if (!forward || forward->peer != peer || forward->ordinal == 0)
		return;

	if (message->kind == WIRE_RESPONSE) {
		on_reply(forward, message, bytes);
		return;
	}
	forward->has_started = true;
	if (message->kind == WIRE_REQUEST) {
		tool_relay_start(&forward->relays, conn, peer->stream, message);
	} else {
		buf_append(&conn->out, bytes.data, bytes.size);
		conn_flush(conn);
	}
}

static void on_ready(struct peer_conn *peer)
{
	for (struct forward *each = TAILQ_FIRST(&peer->forwards), *next; each; each = next) {
		next = TAILQ_NEXT(each, entry);
		transmit(each);
	}
	client_settle(peer);
}

static void on_closed(struct peer_conn *peer, const char *reason, uint64_t reached)
{
	struct forwards unstarted = TAILQ_HEAD_INITIALIZER(unstarted);
	for (struct forward *each = TAILQ_FIRST(&peer->forwards), *next; each; each = next) {
		next = TAILQ_NEXT(each, entry);
		bool may_have_started = each->ordinal != 0 && each->ordinal <= reached;
		/* To begin an export twice does no harm. */
		bool may_move = is_pinned(each) ? each->plan.handlers != NULL : !may_have_started;
		if (!may_move && !may_have_started && may_be_paused(each)) {
			fail_while_away(each, reason);
		} else if (!may_move) {
			fail_lost(each, peer->purpose.host, reason);
		} else {
			detach(each);
			TAILQ_INSERT_TAIL(&unstarted, each, entry);
		}
	}
	client_drop(peer);

	for (struct forward *each = TAILQ_FIRST(&unstarted), *next; each; each = next) {
		next = TAILQ_NEXT(each, entry);
		each->forwarder->counters[FLEET_REROUTED]++;
		route(each);
	}
}

static void on_drained(struct peer_conn *peer)
{
	client_pace(peer, false);
}

static const struct peer_conn_handlers handlers = { on_ready, on_message, on_closed, on_drained };

/*
 * The others wait in no queue on their lease's host either. A full queue here must not keep a key
 * from a terminal, nor leave a gap in a stream.
 */
static bool takes_place_in_queue(const struct request *request)
{
	return !request->lease.data || request->method == METHOD_EXEC ||
	       request->method == METHOD_PUT || request->method == METHOD_GET ||
	       request->method == METHOD_LIST;
}

void forward_start(struct forwarder *forwarder, const struct plan *plan)
{
	struct call *call = plan->call;
	struct forward *forward = malloc(sizeof(*forward));
	struct rpc_error why = rpc_error_no_memory;
	bool is_queued = takes_place_in_queue(&call->request);
	if (!forward || (is_queued && admission_hold(call, &why) < 0)) {
		free(forward);
		call_refuse(call, &why);
		return;
	}
	*forward = (struct forward){ .forwarder = forwarder,
				     .call = call,
				     .plan = *plan,
				     .first_round =
					     discovery_status(forwarder->discovery)->rounds + 1 };
	if (!is_queued)
		forward->kept_bytes = sizeof *forward + sizeof *call + MSGPACK_ZONE_CHUNK_SIZE +
				      call_decoded_size(call);
	call->conn->kept_bytes += forward->kept_bytes;
	call->cancel = on_cancel;
	call->owner = forward;
	call->trips++;
	route(forward);
}
