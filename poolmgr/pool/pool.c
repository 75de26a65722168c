/* poolmgr. A pool: its zygotes, and the sandboxes that it keeps ready. */
#include "poolmgr/pool/pool.h"

#include "base/backoff.h"
#include "base/log.h"
#include "base/text.h"
#include "poolmgr/pool/meter.h"

#include <strings.h>

#define JUST_BUILT_NS (4 * NS_PER_MS) /* a tick of the kernel's scheduler */
#define FIRST_BACKOFF_NS (20 * NS_PER_MS)
#define WANTED_BACKOFF_NS (2 * NS_PER_S) /* the longest, while requests wait */
#define IDLE_BACKOFF_NS (30 * NS_PER_S)

enum {
	MAX_SANDBOX_FAILURES = 3, /* in a row, before their zygote is replaced */
	DISCARDS_PER_TURN = 4,
};

static uint64_t retry_ns(const struct pool *pool, bool wanted)
{
	if (pool->failures == 0)
		return 0;
	return pool->failed_ns + backoff_delay(pool->failures, FIRST_BACKOFF_NS,
					       wanted ? WANTED_BACKOFF_NS : IDLE_BACKOFF_NS);
}

/* Failures that come together, with no retry between them, count as one. */
static void note_failure(struct pool *pool, const char *reason)
{
	uint64_t now_ns = clock_now_ns();
	if (now_ns >= retry_ns(pool, true)) {
		pool->failures++;
		pool->failed_ns = now_ns;
	}
	if (strncmp(pool->error, reason, sizeof pool->error - 1) != 0)
		log_warning("pool %s: %s", pool->settings.name, reason);
	(void)text_format(pool->error, sizeof pool->error, "%s", reason);
	pool_wake(pool);
}

/* The zygote to build in: a fresh one before a stale one, and then the least busy. */
static struct zygote *pick_zygote(const struct pool *pool)
{
	struct zygote *zygote, *best = NULL;
	TAILQ_FOREACH(zygote, &pool->zygotes, in_pool) {
		if (zygote->state != ZYGOTE_UP || zygote->free_count == 0)
			continue;
		if (!best || (best->stale && !zygote->stale) ||
		    (best->stale == zygote->stale && zygote->starting < best->starting))
			best = zygote;
	}
	return best;
}

const struct zygote *pool_builder(const struct pool *pool)
{
	const struct zygote *zygote;
	TAILQ_FOREACH(zygote, &pool->zygotes, in_pool)
		if (zygote->state == ZYGOTE_UP)
			break;
	const struct zygote *best = pick_zygote(pool);
	return best ? best : zygote;
}

static bool is_failing(const struct pool *pool)
{
	const struct zygote *zygote;
	TAILQ_FOREACH(zygote, &pool->zygotes, in_pool)
		if (zygote->state == ZYGOTE_UP && zygote->proven)
			return false;
	return pool->failing && slots_ready(&pool->slots) == 0;
}

void pool_explain_failure(const struct pool *pool, struct rpc_error *ret)
{
	rpc_error_set(ret, ERROR_UNAVAILABLE, "pool \"%s\" cannot start a sandbox: %s",
		      pool->settings.name, pool->error);
}

bool pool_is_down(const struct pool *pool, uint64_t now_ns, struct rpc_error *why)
{
	if (!pool->failing || !is_failing(pool) || now_ns >= retry_ns(pool, true))
		return false;
	pool_explain_failure(pool, why);
	return true;
}

/* Changes its state, and the list that it is on. */
static void move(struct sandbox *sandbox, enum slot_state to)
{
	struct pool *pool = sandbox->zygote->pool;
	if (sandbox_is_starting(sandbox)) {
		TAILQ_REMOVE(&pool->starting, sandbox, in_state);
		sandbox->zygote->starting--;
	} else if (sandbox->state == SLOT_WARM || sandbox->state == SLOT_STALE) {
		TAILQ_REMOVE(&pool->ready, sandbox, in_state);
	}
	slots_move(&pool->slots, &sandbox->state, to);
	if (sandbox_is_starting(sandbox)) {
		TAILQ_INSERT_TAIL(&pool->starting, sandbox, in_state);
		sandbox->zygote->starting++;
	} else if (to == SLOT_WARM) {
		TAILQ_INSERT_TAIL(&pool->ready, sandbox, in_state);
	} else if (to == SLOT_STALE) {
		TAILQ_INSERT_HEAD(&pool->ready, sandbox, in_state);
	}
	pool_wake(pool);
}

static void discard_from(struct sandbox *first, const struct zygote *zygote)
{
	for (struct sandbox *sandbox = first, *next; sandbox; sandbox = next) {
		next = TAILQ_NEXT(sandbox, in_state);
		if (sandbox->zygote == zygote)
			sandbox_destroy(sandbox);
	}
}

void pool_retire(struct zygote *zygote, bool discard)
{
	if (discard) {
		discard_from(TAILQ_FIRST(&zygote->pool->starting), zygote);
		discard_from(TAILQ_FIRST(&zygote->pool->ready), zygote);
	}
	if (zygote->state != ZYGOTE_RETIRED || discard)
		pool_wake(zygote->pool);
	zygote_retire(zygote);
}

static void on_zygote_up(struct zygote *zygote, const char *runtime_version)
{
	struct pool *pool = zygote->pool;
	(void)text_format(pool->version, sizeof pool->version, "%s", runtime_version);
	if (zygote->isolation == ISOLATION_VM && pool->settings.accelerator == ACCELERATOR_TCG)
		log_warning("pool %s: " ISOLATION_EMULATED_WARNING, pool->settings.name);
	for (struct sandbox *sandbox = TAILQ_FIRST(&pool->ready), *next; sandbox; sandbox = next) {
		next = TAILQ_NEXT(sandbox, in_state);
		if (sandbox->zygote->stale && sandbox->state == SLOT_WARM)
			move(sandbox, SLOT_STALE);
	}
	if (pool->slots.floor == 0)
		pool->settled = true;
	pool_wake(pool);
	pool->pools->handlers->ready(pool->pools->owner);
}

static void on_zygote_failed(struct zygote *zygote, const char *reason, bool ended)
{
	struct pool *pool = zygote->pool;
	bool was_retired = zygote->state == ZYGOTE_RETIRED;
	pool_retire(zygote, ended);
	if (was_retired)
		return;
	pool->pools->loop->counters.of[COUNTER_ZYGOTE_FAILURES]++;
	discard_from(TAILQ_FIRST(&pool->starting), zygote);
	note_failure(pool, reason);
	/* After one that worked, its replacement is worth waiting for. */
	if (zygote->proven)
		return;
	pool->failing = pool->settled = true;
	if (is_failing(pool)) {
		struct rpc_error why;
		pool_explain_failure(pool, &why);
		pool->pools->handlers->unusable(pool->pools->owner, pool, &why);
	}
}

static void on_zygote_outdated(struct zygote *zygote, const char *file)
{
	if (zygote->state != ZYGOTE_UP || zygote->stale)
		return;
	log_info("pool %s: %s has changed, so its template is replaced",
		 zygote->pool->settings.name, file);
	zygote->stale = true;
	pool_wake(zygote->pool);
}

/* A fresh zygote has shown that it works. */
static void retire_stale(struct pool *pool)
{
	struct zygote *zygote;
	TAILQ_FOREACH(zygote, &pool->zygotes, in_pool)
		if (zygote->stale && zygote->starting == 0)
			pool_retire(zygote, false);
}

void pool_order(struct pool *pool, struct order *order)
{
	order->pool = pool;
	order->sandbox = NULL;
	TAILQ_INSERT_TAIL(&pool->orders, order, in_pool);
	pool->order_count++;
	pool_wake(pool);
}

static void unlist_order(struct order *order)
{
	TAILQ_REMOVE(&order->pool->orders, order, in_pool);
	order->pool->order_count--;
}

/* Returns the sandbox that was being built for it, or NULL. */
static struct sandbox *close_order(struct order *order)
{
	struct sandbox *sandbox = order->sandbox;
	if (sandbox)
		sandbox->order = NULL;
	else
		unlist_order(order);
	order->pool = NULL;
	order->sandbox = NULL;
	return sandbox;
}

void pool_cancel_order(struct order *order)
{
	struct sandbox *sandbox = order->pool ? close_order(order) : NULL;
	/* Until it has come there is nothing to kill, and its slot would be used twice. */
	if (sandbox && sandbox->attached)
		sandbox_destroy(sandbox);
}

static void fill_order(struct order *order, struct sandbox *sandbox)
{
	close_order(order);
	move(sandbox, SLOT_STOCK);
	order->filled(order, sandbox);
}

static void note_success(struct zygote *zygote)
{
	struct pool *pool = zygote->pool;
	zygote->proven = pool->settled = true;
	zygote->failures = 0;
	if (zygote->stale)
		return;
	pool->failures = 0;
	pool->failing = false;
	pool->error[0] = '\0';
}

static void on_sandbox_ready(struct sandbox *sandbox)
{
	struct pool *pool = sandbox->zygote->pool;
	struct zygote *zygote = sandbox->zygote;
	uint64_t now_ns = clock_now_ns();
	(void)meter_read(sandbox, CGROUP_CPU_US, &sandbox->warm_cpu_us);
	/* One with an image shows nothing of the template. */
	if (!(sandbox->made_with & MAKE_WITH_IMAGE))
		note_success(zygote);
	if (sandbox->state == SLOT_BUILDING) {
		if (sandbox->order)
			fill_order(sandbox->order, sandbox);
		else
			sandbox_destroy(sandbox);
		return;
	}
	counters_observe(&pool->pools->loop->counters, LATENCY_REFILL, now_ns - sandbox->since_ns);
	pool->refill_ns = (3 * pool->refill_ns + now_ns - sandbox->since_ns) / 4;
	sandbox->since_ns = now_ns;
	move(sandbox, SLOT_WARM);
	if (zygote->stale && pick_zygote(pool) && !pick_zygote(pool)->stale)
		move(sandbox, SLOT_STALE);
	pool->pools->handlers->ready(pool->pools->owner);
}

static void on_sandbox_failed(struct sandbox *sandbox, const char *reason)
{
	struct zygote *zygote = sandbox->zygote;
	bool was_starting = sandbox->state == SLOT_STARTING;
	sandbox->set->loop->counters.of[COUNTER_SANDBOX_FAILURES]++;
	struct order *order = sandbox->order;
	bool was_ordered = sandbox->state == SLOT_BUILDING;
	if (order)
		close_order(order);
	sandbox_destroy(sandbox);
	if (order)
		order->failed(order, reason);
	if (was_ordered || zygote->state == ZYGOTE_RETIRED)
		return;
	if (was_starting && ++zygote->failures >= MAX_SANDBOX_FAILURES)
		on_zygote_failed(zygote, reason, false);
	else
		note_failure(zygote->pool, reason);
}

static void on_sandbox_dying(struct sandbox *sandbox)
{
	struct pools *pools = sandbox->zygote->pool->pools;
	bool was_taken = sandbox->state == SLOT_LEASED;
	move(sandbox, SLOT_DYING);
	/* It goes with its zygote, and the next one can try. */
	struct order *order = sandbox->order;
	sandbox->order = NULL;
	if (order)
		pool_order(order->pool, order);
	teardown_begin(&pools->teardown, sandbox, pools->handlers->has_waiters(pools->owner));
	if (was_taken)
		pools->handlers->released(pools->owner, sandbox);
}

static void on_sandbox_gone(struct sandbox *sandbox)
{
	const struct pools *pools = sandbox->zygote->pool->pools;
	zygote_return_slot(sandbox->zygote, sandbox->slot);
	move(sandbox, SLOT_FREE);
	if (sandbox->origin)
		pools->handlers->gone(pools->owner, sandbox);
}

/*
 * Stale ones are used up first. Then the newest, which is the likeliest to be in cache, unless it
 * has only just been built: on a busy core, the kernel has it wait for the CPU that this took.
 */
static struct sandbox *pick_ready(const struct pool *pool)
{
	struct sandbox *oldest = TAILQ_FIRST(&pool->ready);
	if (oldest->state == SLOT_STALE)
		return oldest;
	uint64_t now_ns = clock_now_ns();
	struct sandbox *sandbox;
	TAILQ_FOREACH_REVERSE(sandbox, &pool->ready, sandbox_list, in_state)
		if (now_ns - sandbox->since_ns >= JUST_BUILT_NS)
			return sandbox;
	return oldest;
}

void pool_lease(struct sandbox *sandbox)
{
	move(sandbox, SLOT_LEASED);
}

struct sandbox *pool_take(struct pool *pool)
{
	struct sandbox *sandbox = pick_ready(pool);
	pool_lease(sandbox);
	return sandbox;
}

/* More than can run at once is no use to anyone. */
static uint64_t usable(const struct pool *pool, uint64_t demand)
{
	return min_u64(demand, pool->pools->max_running);
}

void pool_note_demand(struct pool *pool, uint64_t count, uint64_t now_ns)
{
	pool->awake = true;
	refill_note_demand(&pool->slots, usable(pool, pool->demand + count), now_ns);
	pool_wake(pool);
}

/* Acts on the zygote's age, and returns when to look at it again. */
static uint64_t age_zygote(struct zygote *zygote, uint64_t now_ns)
{
	const struct pool_settings *settings = &zygote->pool->settings;
	if (zygote->state == ZYGOTE_WANTED || zygote->state == ZYGOTE_STARTING) {
		uint64_t deadline_ns = zygote->since_ns + settings->start_timeout_ms * NS_PER_MS;
		if (now_ns < deadline_ns)
			return deadline_ns;
		on_zygote_failed(zygote,
				 "it did not come up within start_timeout: look for a "
				 "preload that hangs, or raise the setting",
				 false);
	} else if (zygote->state == ZYGOTE_UP && !zygote->stale && settings->template_ttl_ms > 0 &&
		   settings->template_ttl_ms < UINT64_MAX / 2 / NS_PER_MS) {
		uint64_t expiry_ns = zygote->since_ns + settings->template_ttl_ms * NS_PER_MS;
		if (now_ns < expiry_ns)
			return expiry_ns;
		/* One that is still building its first sandbox gets to finish. */
		zygote->stale = zygote->proven || zygote->starting == 0;
	}
	return UINT64_MAX;
}

/* These three return when they next have something to do. */
static uint64_t reconcile_zygotes(struct pool *pool, uint64_t now_ns)
{
	uint64_t wake_ns = UINT64_MAX, fresh = 0;
	bool replaced = false;
	for (struct zygote *zygote = TAILQ_FIRST(&pool->zygotes), *next; zygote; zygote = next) {
		next = TAILQ_NEXT(zygote, in_pool);
		wake_ns = min_u64(wake_ns, age_zygote(zygote, now_ns));
		if (zygote->state != ZYGOTE_RETIRED && !zygote->stale) {
			fresh++;
			replaced |= zygote->proven || (zygote->state == ZYGOTE_UP &&
						       pool->slots.floor + pool->slots.extra == 0);
		}
		if (zygote_is_done(zygote)) {
			TAILQ_REMOVE(&pool->zygotes, zygote, in_pool);
			zygote_free(zygote);
		}
	}
	if (replaced)
		retire_stale(pool);

	uint64_t wanted = pool->awake && !pool->removed ? max_u64(pool->settings.zygotes, 1) : 0;
	for (; fresh < wanted; fresh++) {
		uint64_t allowed_ns = retry_ns(
			pool, pool->demand + pool->snapshot_waiters + pool->order_count > 0);
		if (now_ns < allowed_ns)
			return min_u64(wake_ns, allowed_ns);
		struct zygote *zygote =
			zygote_request(&pool->pools->zygotes, &pool->settings, pool->index);
		if (!zygote) {
			note_failure(pool, "the supervisor does not answer");
			break;
		}
		zygote->pool = pool;
		TAILQ_INSERT_TAIL(&pool->zygotes, zygote, in_pool);
		pool->pools->loop->counters.of[COUNTER_ZYGOTE_STARTS]++;
		wake_ns = min_u64(wake_ns, now_ns + pool->settings.start_timeout_ms * NS_PER_MS);
	}
	return wake_ns;
}

static uint64_t expire_starting(struct pool *pool, uint64_t now_ns)
{
	while (!TAILQ_EMPTY(&pool->starting)) {
		struct sandbox *oldest = TAILQ_FIRST(&pool->starting);
		uint64_t deadline_ns =
			oldest->since_ns + pool->settings.start_timeout_ms * NS_PER_MS;
		if (now_ns < deadline_ns)
			return deadline_ns;
		on_sandbox_failed(oldest, "a sandbox was not ready within start_timeout");
	}
	return UINT64_MAX;
}

/* Returns false if it has to wait. */
static bool place_order(struct pool *pool, struct order *order)
{
	const struct make *make = &order->make;
	if (make->hurry && make->image_fd < 0 && make->tree_fd < 0 && pool->demand == 0 &&
	    slots_ready(&pool->slots) > 0) {
		fill_order(order, pick_ready(pool));
		return true;
	}
	struct zygote *zygote = pick_zygote(pool);
	if (!zygote || slots_alive(&pool->slots) >= pool->slots.max ||
	    pool->slots.count[SLOT_BUILDING] >= pool->slots.max_starting)
		return false;
	struct sandbox *sandbox = zygote_make(zygote, make);
	if (!sandbox) {
		close_order(order);
		order->failed(order, "its zygote does not answer");
		return true;
	}
	unlist_order(order);
	order->sandbox = sandbox;
	sandbox->order = order;
	move(sandbox, SLOT_BUILDING);
	return true;
}

static uint64_t refill(struct pool *pool, uint64_t now_ns)
{
	const struct pools *pools = pool->pools;
	struct refill_load load = {
		.now_ns = now_ns,
		.waiting = usable(pool, pool->demand),
		.dequeued_ns = pool->dequeued_ns,
		.ordered = pool->order_count,
		.jobs_active = pools->handlers->is_active(pools->owner, now_ns),
	};
	struct refill_plan plan = refill_plan(&pool->slots, &load);
	/* The rest follow as these go, so that a large surplus does not hold up the loop. */
	while (plan.discard-- > 0 && pool->slots.count[SLOT_DYING] < DISCARDS_PER_TURN)
		sandbox_destroy(TAILQ_FIRST(&pool->ready));

	for (struct zygote *zygote; plan.make > 0 && (zygote = pick_zygote(pool)); plan.make--) {
		/* Another zygote's trouble does not hold back one that works. */
		uint64_t allowed_ns = zygote->failures > 0 ? retry_ns(pool, true) : 0;
		if (now_ns < allowed_ns)
			return min_u64(plan.wake_ns, allowed_ns);
		const struct make make = { plan.hurry, -1, -1, .is_next = plan.make <= plan.next };
		struct sandbox *sandbox = zygote_make(zygote, &make);
		if (sandbox)
			move(sandbox, SLOT_STARTING);
		else
			on_zygote_failed(zygote, "its zygote does not answer", false);
	}
	return plan.wake_ns;
}

static void reconcile(struct deferred *deferred)
{
	struct pool *pool = CONTAINER_OF(deferred, struct pool, reconciling);
	uint64_t now_ns = clock_now_ns();
	uint64_t wake_ns = reconcile_zygotes(pool, now_ns);
	while (pool->order_count > 0 && place_order(pool, TAILQ_FIRST(&pool->orders)))
		continue;
	wake_ns = min_u64(wake_ns, refill(pool, now_ns));
	wake_ns = min_u64(wake_ns, expire_starting(pool, now_ns));
	if (wake_ns == UINT64_MAX)
		timer_stop(&pool->timer);
	else
		timer_start(&pool->timer, max_u64(wake_ns, now_ns + NS_PER_MS) - now_ns);
}

void pool_wake(struct pool *pool)
{
	loop_defer(pool->pools->loop, &pool->reconciling, reconcile);
}

static void on_timer(void *pool)
{
	pool_wake(pool);
}

struct pool *pool_find(const struct pools *pools, struct span name)
{
	struct pool *pool;
	TAILQ_FOREACH(pool, &pools->all, in_pools)
		if (!pool->removed && strlen(pool->settings.name) == name.size &&
		    strncasecmp(pool->settings.name, name.data, name.size) == 0)
			return pool;
	return NULL;
}

struct pool *pool_new(struct pools *pools)
{
	struct pool *pool = calloc(1, sizeof *pool);
	if (!pool)
		return NULL;
	pool->pools = pools;
	TAILQ_INIT(&pool->starting);
	TAILQ_INIT(&pool->ready);
	TAILQ_INIT(&pool->zygotes);
	TAILQ_INIT(&pool->orders);
	timer_init(&pool->timer, pools->loop->base, on_timer, pool);
	TAILQ_INSERT_TAIL(&pools->all, pool, in_pools);
	return pool;
}

void pools_take_zygote(struct pools *pools, struct control_message *message)
{
	struct pool *pool;
	struct zygote *zygote;
	TAILQ_FOREACH(pool, &pools->all, in_pools)
		TAILQ_FOREACH(zygote, &pool->zygotes, in_pool)
			if (zygote->tag == message->control.serial &&
			    zygote->state == ZYGOTE_WANTED)
				zygote_open(zygote, message);
}

bool pools_have_settled(const struct pools *pools)
{
	const struct pool *pool;
	TAILQ_FOREACH(pool, &pools->all, in_pools)
		if (!pool->removed && !pool->settings.lazy && !pool->settled)
			return false;
	return true;
}

void pools_init(struct pools *pools, struct loop *loop, struct control_link *supervisor)
{
	static const struct sandbox_handlers for_sandboxes = { on_sandbox_ready, on_sandbox_failed,
							       on_sandbox_dying, on_sandbox_gone };
	static const struct zygote_handlers for_zygotes = { on_zygote_up, on_zygote_failed,
							    on_zygote_outdated };
	*pools = (struct pools){
		.loop = loop,
		.sandboxes = { .loop = loop, .handlers = &for_sandboxes },
		.zygotes = { .supervisor = supervisor,
			     .teardown = &pools->teardown,
			     .handlers = &for_zygotes },
	};
	TAILQ_INIT(&pools->all);
	id_map_init(&pools->sandboxes.by_serial);
	teardown_init(&pools->teardown, &pools->sandboxes);
}
