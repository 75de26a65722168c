/* poolmgr. Who gets a sandbox and a running slot, and when. */
#include "poolmgr/sched/scheduler.h"

#include "base/share.h"
#include "poolmgr/snapshot/origin.h"

#include <inttypes.h>

/* Jobs count as active for this long after one, since the next may be on its way. */
#define LULL_NS NS_PER_MS
/* Smaller requests may pass one that lacks memory for this long, and up to twice that. */
#define PASSING_NS (500 * NS_PER_MS)

static struct waiter *waiter_of(struct queue_entry *entry)
{
	return entry ? CONTAINER_OF(entry, struct waiter, entry) : NULL;
}

static struct queue *queue_of(const struct waiter *waiter)
{
	return waiter->pool ? waiter->pool->queue : &waiter->scheduler->slot_queue;
}

static struct queue_owner *conn_turns(const struct call *call)
{
	return &((struct session *)call->conn->session)->turns;
}

uint64_t scheduler_room(const struct scheduler *scheduler, const struct pool *pool,
			uint64_t memory_bytes)
{
	struct rpc_error why;
	if (scheduler->draining || pool_is_down(pool, clock_now_ns(), &why))
		return 0;
	const struct usage *usage = &scheduler->usage;
	uint64_t room = min_u64(usage_free_slots(usage), usage_free_bytes(usage) / memory_bytes);
	room = min_u64(room, left_of(pool->settings.max, pool->charged));
	return left_of(room, pool->queue->length);
}

static enum obstacle obstacle_of(const struct waiter *waiter)
{
	struct claim claim = waiter_claim(waiter);
	return usage_obstacle(&waiter->scheduler->usage, &claim);
}

/* More results for a client that takes none would only pile up. */
static bool is_listening(const struct waiter *waiter)
{
	return !waiter->call->conn->congested && !waiter->call->conn->closed;
}

/* Whether it would take memory that a larger request has long been waiting for. */
static bool must_make_way(const struct waiter *waiter)
{
	const struct waiter *starved = waiter->scheduler->starved;
	if (!starved || !waiter->pool)
		return false;
	struct claim own = waiter_claim(waiter), large = waiter_claim(starved);
	if (own.memory_bytes >= large.memory_bytes)
		return false;
	if (obstacle_of(starved) == OBSTACLE_MEMORY_SHARE)
		return own.tenant == large.tenant;
	/* One tenant's large requests must not be a way to stop another altogether. */
	if (own.tenant != large.tenant && own.tenant->held.running == 0)
		return false;
	return own.memory_bytes + large.memory_bytes > usage_free_bytes(&waiter->scheduler->usage);
}

/* However slow a snapshot is to load, half of the running slots are left for other work. */
static bool awaits_loads(const struct waiter *waiter)
{
	if (!waiter->snapshot)
		return false;
	uint64_t loads = 0;
	const struct waiter *each;
	TAILQ_FOREACH(each, &waiter->scheduler->loading, in_scheduler)
		loads += each->snapshot == waiter->snapshot;
	return 2 * loads >= waiter->scheduler->settings->max_running;
}

static enum queue_verdict is_runnable(struct queue_entry *entry)
{
	const struct waiter *waiter = waiter_of(entry);
	enum obstacle obstacle = obstacle_of(waiter);
	bool is_own = obstacle == OBSTACLE_MEMORY_SHARE || obstacle == OBSTACLE_MEMORY ||
		      (obstacle == OBSTACLE_REFILL && waiter->pool->snapshot_waiters > 0) ||
		      (waiter->scheduler->replacing > 0 &&
		       (obstacle == OBSTACLE_QUOTA || obstacle == OBSTACLE_POOL_SHARE));
	if (obstacle != OBSTACLE_NONE && !is_own)
		return QUEUE_SKIP_TENANT;
	if (!is_listening(waiter))
		return QUEUE_SKIP_CONN;
	return is_own || must_make_way(waiter) || awaits_loads(waiter) ? QUEUE_SKIP_ENTRY
								       : QUEUE_TAKE;
}

static bool is_starved(const struct waiter *waiter, uint64_t now_ns)
{
	struct claim claim = waiter_claim(waiter);
	enum obstacle obstacle = obstacle_of(waiter);
	/* Once its memory is there, it keeps it while it waits for a slot or a refill. */
	bool is_close = waiter == waiter->scheduler->starved &&
			(obstacle == OBSTACLE_SLOTS || obstacle == OBSTACLE_REFILL);
	return now_ns - waiter->since_ns >= PASSING_NS &&
	       (obstacle == OBSTACLE_MEMORY_SHARE || obstacle == OBSTACLE_MEMORY || is_close) &&
	       is_listening(waiter) && !waiter->pool->failing &&
	       usage_could_fit(&waiter->scheduler->usage, &claim);
}

static void check_starvation(void *context)
{
	struct scheduler *scheduler = context;
	struct waiter *waiter, *largest = NULL;
	uint64_t now_ns = clock_now_ns();
	TAILQ_FOREACH(waiter, &scheduler->waiters, in_scheduler)
		if (is_starved(waiter, now_ns) &&
		    (!largest ||
		     waiter->limits.of[LIMIT_MEMORY] > largest->limits.of[LIMIT_MEMORY]))
			largest = waiter;
	/* The one that has been chosen stays so, or a line of larger ones could starve it in turn.
	 */
	if (!scheduler->starved || !is_starved(scheduler->starved, now_ns))
		scheduler->starved = largest;
	if (!TAILQ_EMPTY(&scheduler->waiters))
		timer_start(&scheduler->starvation_check, PASSING_NS);
	scheduler_wake(scheduler);
}

/* `sandbox` is NULL for a running slot alone. */
static void grant(struct waiter *waiter, struct sandbox *sandbox, uint64_t now_ns)
{
	struct scheduler *scheduler = waiter->scheduler;
	struct counters *counters = &scheduler->loop->counters;
	struct call *call = waiter->call;
	waiter->waited_ns = now_ns - waiter->since_ns;
	waiter->was_granted = true;
	if (sandbox) {
		sandbox->tenant = call->tenant;
		sandbox->charge = waiter_charge(waiter);
		usage_charge(&scheduler->usage, call->tenant, sandbox->charge);
		network_attach(&scheduler->network, sandbox, waiter_request(waiter),
			       &call->subject);
		if (sandbox->origin)
			origin_add_variables(sandbox);
		counters->of[waiter->warm ? COUNTER_WARM_HITS : COUNTER_WARM_MISSES]++;
	}
	counters_observe(counters, LATENCY_QUEUE, waiter->waited_ns);
	waiter->handlers->granted(waiter, sandbox);
}

static void grant_copy(struct waiter *waiter, struct copy *copy, bool was_ready, uint64_t now_ns)
{
	waiter->warm = was_ready && copy->since_ns <= waiter->since_ns;
	struct stock_use use = { .asked_ns = waiter->since_ns,
				 .had_to_wait = !was_ready && !waiter->was_granted,
				 .foreseen = left_of(waiter->demand, 1) };
	if (!waiter->resumes)
		stocks_note_use(&waiter->scheduler->stocks, &copy->spec, use);
	grant(waiter, copy_hand_over(copy), now_ns);
}

static void on_copy_changed(struct copy *copy)
{
	scheduler_wake(copy->owner);
}

/* From here to its grant it holds all that its job will, so nothing more can keep it waiting. */
static void await_copy(struct waiter *waiter, struct copy *copy)
{
	struct scheduler *scheduler = waiter->scheduler;
	waiter->copy = copy;
	copy->changed = on_copy_changed;
	copy->owner = scheduler;
	copy->order.make.hurry = true;
	copy->charge = waiter_charge(waiter);
	usage_charge(&scheduler->usage, waiter->call->tenant, copy->charge);
	scheduler_start_job(scheduler, waiter->call->tenant);
	TAILQ_INSERT_TAIL(&scheduler->loading, waiter, in_scheduler);
}

static struct copy *stop_awaiting(struct waiter *waiter)
{
	struct scheduler *scheduler = waiter->scheduler;
	struct copy *copy = waiter->copy;
	waiter->copy = NULL;
	TAILQ_REMOVE(&scheduler->loading, waiter, in_scheduler);
	usage_refund(&scheduler->usage, waiter->call->tenant, copy->charge);
	scheduler_end_job(scheduler, waiter->call->tenant);
	return copy;
}

static void take_copy(struct waiter *waiter, uint64_t now_ns)
{
	struct scheduler *scheduler = waiter->scheduler;
	struct copy_spec spec = waiter_copy_spec(waiter);
	struct copy *copy = stocks_take(&scheduler->stocks, &spec);
	if (!copy)
		copy = copy_new(&spec, true, on_copy_changed, scheduler);
	if (!copy)
		waiter->handlers->refused(waiter, &rpc_error_no_memory);
	else if (copy->phase == COPY_READY)
		grant_copy(waiter, copy, true, now_ns);
	else
		await_copy(waiter, copy);
}

static void take_turn(struct waiter *waiter, uint64_t now_ns)
{
	struct scheduler *scheduler = waiter->scheduler;
	struct call *call = waiter->call;
	call->tenant->turns.served = conn_turns(call)->served = ++scheduler->turn;
	admission_unhold(call);
	stocks_wake(&scheduler->stocks);
	if (waiter->snapshot) {
		take_copy(waiter, now_ns);
		return;
	}
	struct sandbox *sandbox = waiter->pool ? pool_take(waiter->pool) : NULL;
	waiter->warm = !sandbox || sandbox->since_ns <= waiter->since_ns;
	grant(waiter, sandbox, now_ns);
}

/* Returns the snapshot that the queue held for it, or NULL. The caller releases that. */
static struct snapshot *unqueue(struct waiter *waiter, bool served)
{
	struct scheduler *scheduler = waiter->scheduler;
	queue_remove(queue_of(waiter), &waiter->entry, served);
	TAILQ_REMOVE(&scheduler->waiters, waiter, in_scheduler);
	if (scheduler->starved == waiter)
		scheduler->starved = NULL;
	timer_stop(&waiter->timer);
	scheduler->replacing -= waiter->replaces != NULL;
	if (waiter->snapshot)
		waiter->pool->snapshot_waiters--;
	else if (waiter->pool)
		waiter->pool->demand -= waiter->demand;
	return waiter->snapshot;
}

static void leave(struct waiter *waiter, bool served)
{
	if (waiter->copy)
		copy_free(stop_awaiting(waiter));
	else
		snapshot_release(unqueue(waiter, served));
}

static void refuse(struct waiter *waiter, const struct rpc_error *why)
{
	leave(waiter, false);
	waiter->handlers->refused(waiter, why);
}

/* One that waits for the same load, in the queue or not; or NULL. */
static struct waiter *find_alike(const struct scheduler *scheduler, const struct copy_spec *spec)
{
	struct waiter *loading = waiter_find_alike(TAILQ_FIRST(&scheduler->loading), spec);
	return loading ? loading : waiter_find_alike(TAILQ_FIRST(&scheduler->waiters), spec);
}

/* Grants or refuses one whose load has ended. Returns whether there was one. */
static bool settle_one(struct scheduler *scheduler)
{
	struct waiter *waiter;
	TAILQ_FOREACH(waiter, &scheduler->loading, in_scheduler)
		if (copy_is_settled(waiter->copy))
			break;
	if (!waiter)
		return false;
	struct copy *copy = waiter->copy; /* which lasts to the end of the turn */
	if (copy->phase == COPY_READY) {
		grant_copy(waiter, stop_awaiting(waiter), false, clock_now_ns());
		return true;
	}
	/* Each of the others would take as long to fail. */
	for (; waiter; waiter = copy->has_overrun ? find_alike(scheduler, &copy->spec) : NULL)
		refuse(waiter, &copy->failure);
	return true;
}

/* Between queues: the tenant, and then the connection, that was served longest ago. */
static struct waiter *fairer(struct waiter *a, struct waiter *b)
{
	if (!a || !b)
		return a ? a : b;
	if (a->call->tenant != b->call->tenant)
		return a->call->tenant->turns.served <= b->call->tenant->turns.served ? a : b;
	if (a->call->conn != b->call->conn)
		return conn_turns(a->call)->served <= conn_turns(b->call)->served ? a : b;
	return a->since_ns <= b->since_ns ? a : b;
}

/* The one whose turn it is, among those that could start now; or NULL. */
static struct waiter *next_runnable(struct scheduler *scheduler)
{
	if (usage_free_slots(&scheduler->usage) == 0)
		return NULL;
	if (scheduler->starved && is_runnable(&scheduler->starved->entry) == QUEUE_TAKE)
		return scheduler->starved;
	struct waiter *next = waiter_of(queue_peek(&scheduler->slot_queue, is_runnable));
	struct pool *pool;
	TAILQ_FOREACH(pool, &scheduler->pools->all, in_pools)
		if (slots_ready(&pool->slots) > 0 || pool->snapshot_waiters > 0)
			next = fairer(next, waiter_of(queue_peek(pool->queue, is_runnable)));
	return next;
}

static void grant_all(struct deferred *deferred)
{
	struct scheduler *scheduler = CONTAINER_OF(deferred, struct scheduler, granting);
	while (settle_one(scheduler))
		continue;
	for (struct waiter *next; (next = next_runnable(scheduler));) {
		uint64_t now_ns = clock_now_ns();
		if (next->pool)
			next->pool->dequeued_ns = now_ns;
		struct snapshot *held = unqueue(next, true);
		take_turn(next, now_ns);
		snapshot_release(held);
	}
	stocks_wake(&scheduler->stocks);
}

void scheduler_wake(struct scheduler *scheduler)
{
	loop_defer_first(scheduler->loop, &scheduler->granting, grant_all);
}

void scheduler_withdraw(struct waiter *waiter)
{
	if (!waiter_is_queued(waiter))
		return;
	leave(waiter, false);
	/* It may have hidden others from queue_peek. */
	scheduler_wake(waiter->scheduler);
}

void scheduler_recall(struct waiter *waiter)
{
	leave(waiter, true);
	scheduler_wake(waiter->scheduler);
	waiter->handlers->recalled(waiter);
}

static const char *explain_wait(const struct waiter *waiter)
{
	enum obstacle obstacle = obstacle_of(waiter);
	if (!is_listening(waiter))
		return "this connection is not reading its replies";
	if (obstacle == OBSTACLE_NONE && must_make_way(waiter))
		return "the host's memory_budget is being set aside for a larger request";
	if (obstacle == OBSTACLE_NONE && awaits_loads(waiter))
		return "half of max_running is taken by loads of this snapshot";
	return obstacle_text(obstacle);
}

static void give_up(struct waiter *waiter)
{
	const struct pool *pool = waiter->pool;
	struct rpc_error why;
	if (pool && pool->error[0] && slots_ready(&pool->slots) == 0)
		pool_explain_failure(pool, &why);
	else
		rpc_error_set(&why, ERROR_BUSY, "not started within queue_ms (%" PRIu64 "): %s",
			      waiter->call->request.queue_ms, explain_wait(waiter));
	waiter->handlers->refused(waiter, &why);
}

static void on_timeout(void *context)
{
	struct waiter *waiter = context;
	uint64_t now_ns = clock_now_ns();
	uint64_t deadline_ns = waiter->since_ns + waiter->call->request.queue_ms * NS_PER_MS;
	if (now_ns < deadline_ns) {
		timer_start(&waiter->timer, deadline_ns - now_ns);
		return;
	}
	scheduler_withdraw(waiter);
	give_up(waiter);
}

static int enqueue(struct waiter *waiter)
{
	struct call *call = waiter->call;
	int rc = queue_push(queue_of(waiter), &waiter->entry, &call->tenant->turns,
			    conn_turns(call));
	if (rc < 0)
		return rc;
	waiter->scheduler->replacing += waiter->replaces != NULL;
	if (waiter->snapshot) {
		snapshot_hold(waiter->snapshot);
		waiter->pool->snapshot_waiters++;
	} else if (waiter->pool) {
		waiter->pool->demand += waiter->demand;
	}
	TAILQ_INSERT_TAIL(&waiter->scheduler->waiters, waiter, in_scheduler);
	timer_start_once(&waiter->scheduler->starvation_check, PASSING_NS);
	timer_init(&waiter->timer, waiter->scheduler->loop->base, on_timeout, waiter);
	timer_start(&waiter->timer, call->request.queue_ms * NS_PER_MS);
	scheduler_wake(waiter->scheduler);
	return 0;
}

static void stamp(struct waiter *waiter)
{
	waiter->since_ns = clock_now_ns();
	if (waiter->pool)
		pool_note_demand(waiter->pool, waiter->snapshot ? 0 : waiter->demand,
				 waiter->since_ns);
}

int scheduler_admit(struct waiter *waiter, struct rpc_error *why)
{
	return waiter_admit(waiter, waiter->scheduler->pools, waiter->scheduler->snapshots, why);
}

int scheduler_check(const struct scheduler *scheduler, struct call *call, struct pool **ret_pool,
		    struct limits *ret_limits, struct rpc_error *why)
{
	struct waiter waiter = { .call = call };
	int rc = waiter_admit(&waiter, scheduler->pools, scheduler->snapshots, why);
	if (rc < 0)
		return rc;
	*ret_pool = waiter.pool;
	*ret_limits = waiter.limits;
	return 0;
}

void scheduler_drain(struct scheduler *scheduler)
{
	scheduler->draining = true;
	stocks_wake(&scheduler->stocks);
}

int scheduler_resubmit(struct waiter *waiter)
{
	admission_hold_anyway(waiter->call);
	stamp(waiter);
	return enqueue(waiter);
}

void scheduler_submit(struct waiter *waiter)
{
	struct scheduler *scheduler = waiter->scheduler;
	struct pool *pool = waiter->pool;
	struct rpc_error why;
	if (audit_log_check(scheduler->audit, &why) < 0) {
		waiter->handlers->refused(waiter, &why);
		return;
	}
	stamp(waiter);
	/* Those that already wait go first, at the end of this turn. */
	bool others_are_due = scheduler->granting.run && next_runnable(scheduler);
	if (!others_are_due && is_runnable(&waiter->entry) == QUEUE_TAKE)
		take_turn(waiter, waiter->since_ns);
	else if ((pool && pool_is_down(pool, waiter->since_ns, &why)) ||
		 admission_hold(waiter->call, &why) < 0)
		waiter->handlers->refused(waiter, &why);
	else if (waiter->call->request.queue_ms == 0 && !others_are_due)
		give_up(waiter);
	else if (enqueue(waiter) < 0)
		waiter->handlers->refused(waiter, &rpc_error_no_memory);
}

void scheduler_start_job(struct scheduler *scheduler, struct tenant *tenant)
{
	scheduler->usage.of_all.running++;
	tenant->held.running++;
	scheduler->active_until_ns = UINT64_MAX;
}

void scheduler_end_job(struct scheduler *scheduler, struct tenant *tenant)
{
	scheduler->usage.of_all.running--;
	tenant->held.running--;
	scheduler->active_until_ns = clock_now_ns() + LULL_NS;
	scheduler_wake(scheduler);
}

static void on_ready(void *scheduler)
{
	scheduler_wake(scheduler);
}

/* One whose copy has yet to get a sandbox from the pool, or NULL. */
static struct waiter *find_unbuilt(const struct scheduler *scheduler, const struct pool *pool)
{
	struct waiter *waiter;
	TAILQ_FOREACH(waiter, &scheduler->loading, in_scheduler)
		if (waiter->pool == pool && waiter->copy->phase <= COPY_ORDERED)
			break;
	return waiter;
}

static void on_unusable(void *scheduler, struct pool *pool, const struct rpc_error *why)
{
	for (struct waiter *waiter; (waiter = find_unbuilt(scheduler, pool));)
		refuse(waiter, why);
	for (size_t left = pool->queue->length; left > 0 && pool->queue->length > 0; left--) {
		struct waiter *waiter = waiter_of(queue_peek(pool->queue, NULL));
		leave(waiter, true);
		waiter->handlers->refused(waiter, why);
	}
}

static void on_released(void *owner, struct sandbox *sandbox)
{
	struct scheduler *scheduler = owner;
	usage_refund(&scheduler->usage, sandbox->tenant, sandbox->charge);
	scheduler_wake(scheduler);
}

static void on_gone(void *owner, struct sandbox *sandbox)
{
	(void)owner;
	snapshot_release(sandbox->origin);
}

static bool is_active(void *owner, uint64_t now_ns)
{
	const struct scheduler *scheduler = owner;
	return now_ns < scheduler->active_until_ns;
}

static bool has_waiters(void *owner)
{
	const struct scheduler *scheduler = owner;
	return scheduler->tenants.queued > 0;
}

void scheduler_init(struct scheduler *scheduler, struct audit_log *audit, struct pools *pools)
{
	static const struct pool_handlers handlers = { on_ready, on_unusable, on_released,
						       on_gone,  is_active,   has_waiters };
	*scheduler = (struct scheduler){ .loop = pools->loop, .audit = audit, .pools = pools };
	network_init(&scheduler->network, audit);
	queue_init(&scheduler->slot_queue);
	TAILQ_INIT(&scheduler->waiters);
	TAILQ_INIT(&scheduler->loading);
	stocks_init(&scheduler->stocks, &scheduler->usage, pools, &scheduler->draining);
	timer_init(&scheduler->starvation_check, pools->loop->base, check_starvation, scheduler);
	pools->handlers = &handlers;
	pools->owner = scheduler;
}

/* A copy was begun under the old settings, so its waiter takes a new turn. */
static void requeue(struct waiter *waiter)
{
	struct rpc_error why = rpc_error_no_memory;
	leave(waiter, false);
	admission_hold_anyway(waiter->call);
	if (scheduler_admit(waiter, &why) < 0 || enqueue(waiter) < 0)
		waiter->handlers->refused(waiter, &why);
}

static void admit_again(struct scheduler *scheduler)
{
	struct rpc_error why;
	stocks_drop(&scheduler->stocks, NULL);
	while (!TAILQ_EMPTY(&scheduler->loading))
		requeue(TAILQ_FIRST(&scheduler->loading));
	for (struct waiter *waiter = TAILQ_FIRST(&scheduler->waiters), *next; waiter;
	     waiter = next) {
		next = TAILQ_NEXT(waiter, in_scheduler);
		if (waiter->pool && scheduler_admit(waiter, &why) < 0)
			refuse(waiter, &why);
	}
}

int scheduler_configure(struct scheduler *scheduler, const struct settings *settings)
{
	struct pool *pool;
	scheduler->settings = &settings->server;
	scheduler->usage.settings = settings;
	TAILQ_FOREACH(pool, &scheduler->pools->all, in_pools) {
		if (pool->queue)
			continue;
		pool->queue = malloc(sizeof *pool->queue);
		if (!pool->queue)
			return -ENOMEM;
		queue_init(pool->queue);
	}
	if (tenants_configure(&scheduler->tenants, settings) < 0)
		return -ENOMEM;
	network_configure(&scheduler->network, settings);
	admit_again(scheduler);
	scheduler_wake(scheduler);
	return 0;
}
