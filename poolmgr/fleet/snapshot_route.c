/* poolmgr, unprivileged. One request's way to its snapshot. Trusts the hosts, and not Redis. */
#include "poolmgr/fleet/snapshot_route.h"

#include "poolmgr/fleet/overflow.h"

/* For this host to learn what it missed while it was away. */
#define CATCH_UP_NS (2500 * NS_PER_MS)
#define CATCH_UP_POLL_NS (5 * NS_PER_MS)

static const char doubt[] = "the snapshot's name may have moved: this host is out of touch with "
			    "others. Give the snapshot's id to be sure";

/* As snapshot_route.h numbers them. */
enum stage {
	STAGE_HOLDER_WITH_ROOM,
	STAGE_COPY_HERE,
	STAGE_COPY_ELSEWHERE,
	STAGE_ANY_HOLDER,
	STAGE_NONE_LEFT
};

/* It lies in its call's message, and is freed with that. */
struct route {
	struct call_filter filter;
	struct fleet_snapshots *set;
	struct call *call;
	struct span key; /* the id or name that is looked for */
	uint64_t queue_ms;
	struct snapshot_terms terms; /* if another host has chosen the snapshot */

	struct location location; /* its `hosts` are those that have not failed yet */
	enum stage stage;
	bool is_here;           /* this host has been given the call */
	unsigned refusals;      /* how often it has refused it */
	bool shuns_own;         /* for its copy's sake */
	bool has_searched;      /* afresh, after what was known turned out wrong */
	struct rpc_error fault; /* the first reason to give up, or no message */

	struct location_wait locating;
	struct copy_wait copying;
	struct barrier *barrier;
	struct timer timer;
};

static void begin(struct route *route);
static void go_on(struct route *route);

static struct route *route_of(const struct call *call)
{
	return CONTAINER_OF(call->filter, struct route, filter);
}

static struct scheduler *scheduler_of(const struct route *route)
{
	return route->set->forwarder->dispatcher->scheduler;
}

static bool is_method(const struct route *route, enum method method)
{
	return route->call->request.method == method;
}

static bool takes_sandbox(const struct route *route)
{
	return is_method(route, METHOD_RUN) || is_method(route, METHOD_BATCH) ||
	       is_method(route, METHOD_LEASE);
}

/* A lease's host fetches for itself. Any other request makes one hop at most. */
static bool may_search(const struct route *route)
{
	return !route->call->conn->caller.via[0] || is_method(route, METHOD_RESTORE);
}

static struct snapshot *find_own(const struct route *route, struct span key, struct rpc_error *why)
{
	return snapshots_find(route->set->changes.snapshots, route->call->tenant->settings.name,
			      key, why);
}

static uint64_t queue_ms_left(const struct route *route)
{
	return call_ms_left(route->call, route->queue_ms);
}

static void stop_waiting(struct route *route)
{
	location_wait_cancel(&route->locating);
	copy_wait_cancel(&route->copying);
	timer_stop(&route->timer);
}

static void cancel(struct call *call)
{
	struct rpc_error why;
	call_explain_cancel(call, &why);
	call_refuse(call, &why);
}

/* Keeps the call while it waits for something, or refuses it and returns false. */
static bool hold(struct route *route)
{
	struct rpc_error why = rpc_error_no_memory;
	route->call->cancel = cancel;
	if (is_method(route, METHOD_RESTORE) && !route->barrier)
		route->barrier = barrier_raise(&route->set->barriers, route->call);
	if ((route->barrier || !is_method(route, METHOD_RESTORE)) &&
	    admission_hold(route->call, &why) == 0)
		return true;
	call_refuse(route->call, &why);
	return false;
}

/* A snapshot's own fault says more than a host's absence. */
static void note_fault(struct route *route, const struct rpc_error *why)
{
	enum error_code known = route->fault.code;
	if (!route->fault.message[0] || known == ERROR_UNKNOWN_SNAPSHOT ||
	    rpc_error_may_retry(known))
		route->fault = *why;
}

static void serve_here(struct route *route)
{
	struct call *call = route->call;
	stop_waiting(route);
	route->is_here = true;
	call->cancel = NULL;
	call->request.queue_ms = queue_ms_left(route);
	dispatch_locally(route->set->forwarder->dispatcher, call);
}

static void on_copied(struct copy_wait *wait, const struct rpc_error *why)
{
	struct route *route = CONTAINER_OF(wait, struct route, copying);
	timer_stop(&route->timer);
	if (!why) {
		route->call->request.snapshot = span_of(route->location.snapshot.id);
		serve_here(route);
		return;
	}
	note_fault(route, why);
	bool is_its_fault = why->code == ERROR_BAD_SNAPSHOT || why->code == ERROR_UNKNOWN_SNAPSHOT;
	if (is_its_fault || is_method(route, METHOD_RESTORE))
		host_list_remove(&route->location.hosts, route->location.hosts.names[0]);
	if (is_its_fault)
		route->stage = STAGE_COPY_HERE;
	if (may_search(route))
		go_on(route);
	else
		call_refuse(route->call, why);
}

static void copy_here(struct route *route, const char *host, const char *address)
{
	struct copy_order order = { route->call, route->location.snapshot.id, route->location.pool,
				    host, address };
	struct rpc_error why;
	if (!route->shuns_own && find_own(route, span_of(order.id), &why))
		on_copied(&route->copying, NULL);
	else if (copies_fetch(&route->set->copies, &order, &route->copying, &why) < 0)
		on_copied(&route->copying, &why);
	else
		timer_start(&route->timer, queue_ms_left(route) * NS_PER_MS);
}

static void on_returned(struct call *call)
{
	if (hold(route_of(call)))
		go_on(route_of(call));
}

static void on_declined(struct call *call, const char *host, const struct rpc_error *why)
{
	struct route *route = route_of(call);
	if (host_list_remove(&route->location.hosts, host) ||
	    is_method(route, METHOD_EXPORT_SNAPSHOT))
		note_fault(route, why);
}

static const struct plan_handlers plan_handlers = { on_returned, on_declined };

/* Returns whether the call has left, or has been refused. */
static bool leave(struct route *route, enum stage stage, const struct capacity *holder)
{
	const struct location *location = &route->location;
	const struct capacity_pool *theirs = capacity_find_pool(holder, location->pool);
	struct plan plan = overflow_plan(route->call);
	struct rpc_error why;
	plan.handlers = &plan_handlers;
	memcpy(plan.placement.pool, location->pool, sizeof location->pool);
	plan.placement.is_local = stage != STAGE_ANY_HOLDER;
	plan.placement.identity = theirs ? theirs->identity : (struct pool_identity){ 0 };
	if (stage != STAGE_COPY_ELSEWHERE)
		plan.placement.among = location->hosts;
	if (!placement_pick(&plan.placement, route->set->forwarder->table, clock_now_ns(), 0))
		return false;
	if (overflow_bind_foreign(scheduler_of(route), &plan, &why) < 0) {
		call_refuse(route->call, &why);
		return true;
	}
	struct snapshot_terms *terms = &plan.snapshot;
	memcpy(terms->id, location->snapshot.id, sizeof terms->id);
	memcpy(terms->pool, location->pool, sizeof terms->pool);
	terms->is_doubtful = route->call->warning != NULL;
	terms->may_wait = stage == STAGE_ANY_HOLDER;
	if (stage == STAGE_COPY_ELSEWHERE) {
		memcpy(terms->host, holder->host, sizeof terms->host);
		memcpy(terms->address, holder->address, sizeof terms->address);
	}
	forward_start(route->set->forwarder, &plan);
	return true;
}

static bool has_room_here(const struct route *route, const struct capacity *holder)
{
	const struct scheduler *scheduler = scheduler_of(route);
	const struct capacity_pool *theirs = capacity_find_pool(holder, route->location.pool);
	struct pool *pool;
	struct limits limits;
	struct rpc_error why;
	return !route->shuns_own && !scheduler->draining &&
	       !snapshots_problem(scheduler->snapshots) &&
	       admission_check(scheduler->pools, route->call, &pool, &limits, &why) == 0 &&
	       (!theirs || pool_identity_agrees(&pool->identity, &theirs->identity)) &&
	       scheduler_room(scheduler, pool, limits.of[LIMIT_MEMORY]) >
		       copies_waiting_for(&route->set->copies, route->location.pool);
}

/* Returns whether the stage has taken the call. */
static bool try_stage(struct route *route, enum stage stage, const struct capacity *holder)
{
	if (stage != STAGE_COPY_HERE && stage != STAGE_COPY_ELSEWHERE)
		return overflow_may_leave(route->call) && leave(route, stage, holder);
	if (!tenant_has_room(route->call->tenant) || queue_ms_left(route) == 0)
		return false;
	if (stage == STAGE_COPY_ELSEWHERE)
		return overflow_may_leave(route->call) && leave(route, stage, holder);
	if (!has_room_here(route, holder))
		return false;
	copy_here(route, holder->host, holder->address);
	return true;
}

/* The first that this host knows how to reach, or NULL. */
static const struct capacity *first_holder(struct route *route)
{
	struct host_list *hosts = &route->location.hosts;
	while (hosts->count > 0) {
		const struct member *member =
			peer_table_find(route->set->forwarder->table, hosts->names[0]);
		if (member)
			return &member->record;
		host_list_remove(hosts, hosts->names[0]);
	}
	return NULL;
}

static void export_from(struct route *route, const struct capacity *holder)
{
	struct plan plan = { .call = route->call, .handlers = &plan_handlers };
	memcpy(plan.pinned_host, holder->host, sizeof plan.pinned_host);
	host_list_remove(&route->location.hosts, plan.pinned_host);
	forward_start(route->set->forwarder, &plan);
}

static void give_up(struct route *route)
{
	struct rpc_error why;
	if (!route->has_searched) {
		route->has_searched = true;
		locations_forget(&route->set->locations, route->call->tenant->settings.name,
				 route->key);
		begin(route);
		return;
	}
	rpc_error_set(&why, ERROR_UNAVAILABLE,
		      "no host that has snapshot \"%.*s\" can take the request just now",
		      QUOTED(route->key));
	note_fault(route, &why);
	call_refuse(route->call, &route->fault);
}

static void go_on(struct route *route)
{
	const struct capacity *holder = first_holder(route);
	if (holder && is_method(route, METHOD_RESTORE)) {
		copy_here(route, holder->host, holder->address);
		return;
	}
	if (holder && is_method(route, METHOD_EXPORT_SNAPSHOT)) {
		export_from(route, holder);
		return;
	}
	while (holder && route->stage < STAGE_NONE_LEFT)
		if (try_stage(route, route->stage++, holder))
			return;
	give_up(route);
}

static void delete_everywhere(struct route *route, struct change deletion)
{
	deletion.kind = CHANGE_SOLE_DELETED;
	announce_deletion(&route->set->announcer, route->call, &deletion);
}

static void take_pool(struct route *route, const char *pool)
{
	struct request *request = &route->call->request;
	if (pool != route->location.pool)
		memcpy(route->location.pool, pool, sizeof route->location.pool);
	if (takes_sandbox(route) && !request->names_pool)
		request->pool = span_of(route->location.pool);
}

static void on_located(struct location_wait *wait, const struct location *location,
		       const struct rpc_error *why)
{
	struct route *route = CONTAINER_OF(wait, struct route, locating);
	if (!location) {
		bool is_news = route->fault.code == ERROR_UNAVAILABLE || !route->fault.message[0] ||
			       route->fault.code == ERROR_UNKNOWN_SNAPSHOT;
		call_refuse(route->call, is_news ? why : &route->fault);
		return;
	}
	route->location = *location;
	route->stage = STAGE_HOLDER_WITH_ROOM;
	take_pool(route, route->location.pool);
	if (location->is_doubtful && !manifest_is_id(route->key))
		route->call->warning = doubt;
	if (is_method(route, METHOD_DELETE_SNAPSHOT))
		delete_everywhere(route, location->snapshot);
	else
		go_on(route);
}

static void use_own(struct route *route, struct snapshot *snapshot)
{
	struct call *call = route->call;
	bool is_shared = snapshot->may_have_copies || snapshot->manifest.is_copy;
	if (is_method(route, METHOD_DELETE_SNAPSHOT) && is_shared && may_search(route)) {
		delete_everywhere(route, change_of(&snapshot->manifest, CHANGE_NAMED));
		return;
	}
	if (is_method(route, METHOD_EXPORT_SNAPSHOT) && call->conn->caller.via[0])
		snapshot->may_have_copies = true;
	take_pool(route, snapshot->manifest.pool);
	route->is_here = true;
	if (!takes_sandbox(route) || !overflow_offer(route->set->forwarder, call))
		serve_here(route);
}

static void use_other(struct route *route, const struct rpc_error *not_here)
{
	struct change deletion = { 0 };
	const struct snapshot_terms *terms = &route->terms;
	if (is_method(route, METHOD_DELETE_SNAPSHOT) && manifest_is_id(route->key)) {
		memcpy(deletion.tenant, route->call->tenant->settings.name, sizeof deletion.tenant);
		memcpy(deletion.id, route->key.data, route->key.size);
	}
	if (!may_search(route) && !terms->host[0]) {
		serve_here(route);
	} else if (deletion.id[0]) {
		delete_everywhere(route, deletion);
	} else if (!hold(route)) {
		return;
	} else if (may_search(route)) {
		if (not_here->code == ERROR_BAD_SNAPSHOT)
			note_fault(route, not_here);
		locations_find(&route->set->locations, route->call, route->key, &route->locating);
	} else {
		memcpy(route->location.snapshot.id, terms->id, sizeof terms->id);
		take_pool(route, terms->pool);
		copy_here(route, terms->host, terms->address);
	}
}

/* Redis is waited for only in the first moments, while no pool could serve the request either. */
static bool is_catching_up(const struct route *route)
{
	struct changes *changes = &route->set->changes;
	const struct discovery_status *redis = discovery_status(changes->surveys->discovery);
	if (clock_now_ns() - route->call->arrived_ns > CATCH_UP_NS)
		return false;
	if (!changes_load(changes))
		return true;
	if (redis->up && changes->was_apart)
		changes_refresh(changes);
	return changes_are_due(changes) || (redis->last_completed == 0 && redis->failures == 0 &&
					    !pools_have_settled(scheduler_of(route)->pools));
}

static void begin(struct route *route)
{
	struct call *call = route->call;
	struct rpc_error why = { ERROR_UNKNOWN_SNAPSHOT, "" };
	if (is_catching_up(route)) {
		if (hold(route))
			timer_start(&route->timer, CATCH_UP_POLL_NS);
		return;
	}
	struct snapshot *own = route->shuns_own ? NULL : find_own(route, route->key, &why);
	if (route->terms.is_doubtful ||
	    (!manifest_is_id(route->key) && changes_may_be_missed(&route->set->changes)))
		call->warning = doubt;
	/* An earlier request of the lease may yet take the snapshot, so it is sought in its turn.
	 */
	if (is_method(route, METHOD_RESTORE) && route->refusals == 0) {
		if (hold(route))
			serve_here(route);
	} else if (own)
		use_own(route, own);
	else if (!route->set->changes.is_loaded && why.code == ERROR_UNAVAILABLE)
		serve_here(route);
	else
		use_other(route, &why);
}

static void on_timer(void *owner)
{
	struct route *route = owner;
	if (!route->copying.copy)
		begin(route);
	else
		call_refusef(route->call, ERROR_BUSY,
			     "\"queue_ms\" ran out while snapshot %s was being copied to host %s, "
			     "which goes on: try again",
			     route->location.snapshot.id, scheduler_of(route)->settings->host);
}

/* Returns whether another copy of it may do better, after dropping a damaged one. */
static bool set_aside(struct route *route, struct snapshot *own, enum error_code code)
{
	bool is_dropped = own->manifest.is_copy && code == ERROR_BAD_SNAPSHOT;
	bool is_shared = own->manifest.is_copy || own->may_have_copies;
	memcpy(route->terms.id, own->manifest.id, sizeof route->terms.id);
	route->key = span_of(route->terms.id);
	route->shuns_own = !is_dropped;
	if (is_dropped) {
		snapshot_record_deletion(own, "damaged");
		snapshot_delete(own, NULL);
	}
	if (is_method(route, METHOD_RESTORE))
		return is_dropped;
	return may_search(route) ? is_shared : is_dropped && route->terms.host[0];
}

/* Nothing of the request has run when one of these is its answer. */
static bool on_refusing(struct call *call, const struct rpc_error *why)
{
	struct route *route = route_of(call);
	struct rpc_error unused;
	if (!route->is_here || !rpc_error_blames_snapshot(why->code) || call->conn->closed ||
	    call->set->stopping || is_method(route, METHOD_DELETE_SNAPSHOT))
		return false;
	route->is_here = false;
	route->refusals++;
	struct snapshot *own = find_own(route, call->request.snapshot, &unused);
	bool may_do_better = own ? set_aside(route, own, why->code) : may_search(route);
	/* A fresh copy that fails too is not fetched a third time. */
	route->shuns_own |= route->refusals > 1;
	if (!may_do_better || route->refusals > (takes_sandbox(route) && may_search(route) ? 2 : 1))
		return false;
	note_fault(route, why);
	call->request.queue_ms = route->queue_ms;
	call->subject.lease = (struct audit_lease){ 0 };
	call->cancel = cancel;
	timer_start(&route->timer, 0);
	return true;
}

static bool on_replying(struct call *call, struct buf *result)
{
	struct route *route = route_of(call);
	struct rpc_error why;
	msgpack_unpacked unpacked;
	msgpack_unpacked_init(&unpacked);
	(void)msgpack_unpack_next(&unpacked, result->data, result->size, NULL);
	const struct snapshot *snapshot =
		find_own(route, wire_get_bytes(&unpacked.data, "snapshot"), &why);
	msgpack_unpacked_destroy(&unpacked);
	if (!snapshot || !snapshot->manifest.name[0] || !changes_load(&route->set->changes))
		return false;
	call->subject.lease = (struct audit_lease){ 0 };
	announce_name(&route->set->announcer, call, &snapshot->manifest, result);
	return true;
}

static void on_finished(struct call *call)
{
	stop_waiting(route_of(call));
	barrier_lift(route_of(call)->barrier);
}

static struct route *route_new(struct fleet_snapshots *set, struct call *call)
{
	struct route *route = call_alloc(call, sizeof *route);
	if (!route)
		return NULL;
	*route = (struct route){ .filter = { on_refusing, NULL, on_finished },
				 .set = set,
				 .call = call,
				 .key = call->request.snapshot,
				 .queue_ms = call->request.queue_ms,
				 .locating.done = on_located,
				 .copying.done = on_copied };
	timer_init(&route->timer, call->set->loop->base, on_timer, route);
	call->filter = &route->filter;
	return route;
}

void snapshot_route_start(struct fleet_snapshots *set, struct call *call,
			  const struct snapshot_terms *terms)
{
	struct route *route = route_new(set, call);
	if (!route) {
		call_refuse(call, &rpc_error_no_memory);
		return;
	}
	if (terms && terms->id[0]) {
		route->terms = *terms;
		route->key = call->request.snapshot = span_of(route->terms.id);
	}
	begin(route);
}

int snapshot_route_watch_name(struct fleet_snapshots *set, struct call *call)
{
	struct route *route = route_new(set, call);
	if (route)
		route->filter.replying = on_replying;
	return route ? 0 : -ENOMEM;
}
