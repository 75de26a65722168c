/*
 * poolmgr. One sandbox on its way from a snapshot to a request. From its load on it runs what its
 * tenant chose, with no job's limits over it, so its time and CPU are bounded here.
 */
#include "poolmgr/sched/copy.h"

#include "poolmgr/pool/agent_limits.h"
#include "poolmgr/pool/meter.h"
#include "poolmgr/snapshot/tree_cache.h"
#include "settings/limit_text.h"

#include <inttypes.h>

#define TICK_NS (50 * NS_PER_MS)
/* What any load may take; and more for each of these. */
#define LOAD_WALL_MS 10000
#define LOAD_CPU_MS 2000
#define BYTES_PER_MS (32 * KIB)
#define MS_PER_ENTRY 1
/* What a ready one may use: this much to settle, and a guest kernel's housekeeping. */
#define IDLE_CPU_US 20000
#define IDLE_CPU_PERCENT 2

static void release_all(struct copy *copy)
{
	timer_stop(&copy->timer);
	store_open_cancel(&copy->open);
	pool_cancel_order(&copy->order);
	load_cancel(&copy->load);
	fd_close(&copy->order.make.image_fd);
	fd_close(&copy->order.make.tree_fd);
	if (copy->sandbox)
		sandbox_destroy(copy->sandbox);
	copy->sandbox = NULL;
}

static void explain_memory(const struct copy *copy, struct rpc_error *ret)
{
	AUTO_BUF struct buf limit = { 0 };
	limit_text_name(&limit, LIMIT_MEMORY, copy->spec.limits.of[LIMIT_MEMORY]);
	rpc_error_set(ret, ERROR_OVER_LIMIT,
		      "the snapshot does not fit in memory: raise \"memory_bytes\" above the %.*s",
		      (int)limit.size, limit.data);
}

/* For the reason in `failure`, unless the kernel knows better. */
static void fail(struct copy *copy)
{
	uint64_t kills = 0;
	if (copy->sandbox)
		(void)meter_read(copy->sandbox, CGROUP_OOM_KILLS, &kills);
	if (kills > 0)
		explain_memory(copy, &copy->failure);
	release_all(copy);
	copy->phase = COPY_FAILED;
	copy->changed(copy);
}

static void fail_with(struct copy *copy, const struct rpc_error *why)
{
	copy->failure = *why;
	fail(copy);
}

static uint64_t size_allowance_ms(const struct copy *copy)
{
	const struct snapshot *snapshot = copy->spec.snapshot;
	return snapshot->part_bytes[PART_FILES] / BYTES_PER_MS +
	       snapshot->manifest.entries * MS_PER_ENTRY;
}

static uint64_t slowness(const struct copy *copy)
{
	return copy->sandbox ? sandbox_slowness(copy->sandbox) : 1;
}

static uint64_t allowed_ms(const struct copy *copy)
{
	uint64_t start_ms = copy->spec.pool->settings.start_timeout_ms;
	if (copy->phase < COPY_LIMITING)
		return start_ms + snapshot_size(copy->spec.snapshot) / BYTES_PER_MS;
	uint64_t millicpus = min_u64(max_u64(copy->spec.limits.of[LIMIT_CPUS], 1), 1000);
	return (min_u64(start_ms, LOAD_WALL_MS) + size_allowance_ms(copy)) * slowness(copy) * 1000 /
	       millicpus;
}

/* Since it got its sandbox, or became ready. */
static uint64_t used_us(const struct copy *copy)
{
	uint64_t total = 0;
	if (!copy->sandbox)
		return 0;
	(void)meter_read(copy->sandbox, CGROUP_CPU_US, &total);
	return total - min_u64(total, copy->sandbox->warm_cpu_us);
}

static int check_bounds(struct copy *copy)
{
	uint64_t age_us = (clock_now_ns() - copy->since_ns) / NS_PER_US;
	uint64_t cpu_ms = (LOAD_CPU_MS + size_allowance_ms(copy)) * slowness(copy);
	if (copy->phase == COPY_READY)
		return used_us(copy) <= IDLE_CPU_US * slowness(copy) +
						age_us * IDLE_CPU_PERCENT / 100
			       ? 0
			       : rpc_error_set(&copy->failure, ERROR_BAD_SNAPSHOT,
					       "the snapshot runs on by itself once it is loaded");
	if (used_us(copy) / 1000 > cpu_ms)
		return rpc_error_set(&copy->failure, ERROR_BAD_SNAPSHOT,
				     "the snapshot was still loading after %" PRIu64
				     " ms of CPU: take it again, or ask for \"files_only\"",
				     cpu_ms);
	if (age_us / 1000 < allowed_ms(copy))
		return 0;
	return rpc_error_set(&copy->failure, ERROR_UNAVAILABLE,
			     "the snapshot was not %s within %" PRIu64
			     " ms: try again, and if that fails take it again",
			     copy->phase < COPY_LIMITING ? "given a sandbox" : "loaded",
			     allowed_ms(copy));
}

static void on_tick(void *context)
{
	struct copy *copy = context;
	copy->has_overrun = check_bounds(copy) < 0;
	if (copy->has_overrun)
		fail(copy);
	else
		timer_start(&copy->timer, TICK_NS);
}

/* What the sandbox uses from here on is the next phase's, and in the end its job's. */
static void restart_clocks(struct copy *copy)
{
	copy->since_ns = clock_now_ns();
	(void)meter_read(copy->sandbox, CGROUP_CPU_US, &copy->sandbox->warm_cpu_us);
}

static void check_runtime(struct copy *copy)
{
	if (copy->phase < COPY_WAKING)
		return;
	if (copy->has_exited) {
		rpc_error_set(&copy->failure, ERROR_BAD_SNAPSHOT,
			      "the interpreter ended as the snapshot was loaded: take it again, or "
			      "ask for \"files_only\"");
		fail(copy);
	} else if (copy->sandbox->channels[SIDE_RUNTIME].ready) {
		copy->phase = COPY_READY;
		restart_clocks(copy);
		copy->changed(copy);
	}
}

static void on_loaded(struct load *load, const struct rpc_error *error)
{
	struct copy *copy = CONTAINER_OF(load, struct copy, load);
	if (error) {
		fail_with(copy, error);
		return;
	}
	copy->phase = COPY_WAKING;
	check_runtime(copy);
}

static void start_loading(struct copy *copy)
{
	copy->phase = COPY_LOADING;
	load_start(&copy->load, copy->sandbox, copy->spec.snapshot, copy->spec.flags, on_loaded);
}

/* It has no job, so it has nothing to report and no host call to make. */
static int on_frame(struct sandbox *sandbox, enum side side, struct frame frame)
{
	struct copy *copy = sandbox->context;
	(void)side;
	switch (frame.type) {
	case FRAME_OK:
		start_loading(copy);
		return 0;
	case FRAME_FAILED:
		rpc_error_set(&copy->failure, ERROR_UNAVAILABLE, "cannot set the sandbox's limits");
		fail(copy);
		return 0;
	case FRAME_EXITED:
	case FRAME_READY:
		copy->has_exited |= frame.type == FRAME_EXITED;
		check_runtime(copy);
		return 0;
	default:
		return -EBADMSG;
	}
}

static void on_broken(struct sandbox *sandbox, const char *reason)
{
	struct copy *copy = sandbox->context;
	rpc_error_set(&copy->failure, ERROR_UNAVAILABLE, "%s as the snapshot was loaded", reason);
	fail(copy);
}

static void on_filled(struct order *order, struct sandbox *sandbox)
{
	static const struct sandbox_user user = { .frame = on_frame, .broken = on_broken };
	struct copy *copy = CONTAINER_OF(order, struct copy, order);
	fd_close(&order->make.image_fd);
	fd_close(&order->make.tree_fd);
	copy->phase = COPY_LIMITING;
	copy->sandbox = sandbox;
	copy->since_ns = clock_now_ns();
	sandbox->origin = snapshot_hold(copy->spec.snapshot);
	if (sandbox->info.flags & SANDBOX_HAS_TREE)
		sandbox->tree_bytes = sandbox->origin->cache_bytes;
	sandbox_set_user(sandbox, &user, copy);
	/* For the reader of its files, and then a spare: its user can only lower inner limits. */
	struct limits limits = copy->spec.limits;
	limits.of[LIMIT_PIDS]++;
	if (agent_set_outer_limits(sandbox, &limits, &copy->failure) < 0) {
		fail(copy);
	} else if (sandbox->info.flags & SANDBOX_INNER_LIMITS) {
		agent_send_limits(sandbox, &limits, LIMIT_NONE);
		/* If the agent has gone, its channel's end says so. */
		(void)sandbox_flush(sandbox, SIDE_AGENT);
	} else {
		start_loading(copy);
	}
}

static void on_unfilled(struct order *order, const char *reason)
{
	struct copy *copy = CONTAINER_OF(order, struct copy, order);
	rpc_error_set(&copy->failure, ERROR_UNAVAILABLE,
		      "pool \"%s\" cannot start a sandbox for the snapshot: %s",
		      copy->spec.pool->settings.name, reason);
	fail(copy);
}

static void place_order(struct copy *copy)
{
	copy->phase = COPY_ORDERED;
	pool_order(copy->spec.pool, &copy->order);
}

static void on_opened(struct store_open *open, struct store_files *files,
		      const struct rpc_error *why)
{
	struct copy *copy = CONTAINER_OF(open, struct copy, open);
	if (!files) {
		fail_with(copy, why);
		return;
	}
	copy->order.make.image_fd = fd_move(&files->image_fd);
	copy->order.make.tree_fd = fd_move(&files->tree_fd);
	place_order(copy);
}

/* The parts that a sandbox can be built with, and need not be sent. */
static unsigned parts_to_open(const struct copy_spec *spec)
{
	const struct zygote *builder = pool_builder(spec->pool);
	uint64_t takes = builder ? builder->takes : MAKE_WITH_IMAGE | MAKE_WITH_TREE;
	bool has_image =
		(spec->flags & LOAD_MEMORY) && spec->snapshot->manifest.runtime == RUNTIME_PYTHON;
	bool has_tree = tree_cache_suits(spec->snapshot, &spec->limits);
	return (has_image && (takes & MAKE_WITH_IMAGE) ? STORE_OPEN_IMAGE : 0U) |
	       (has_tree && (takes & MAKE_WITH_TREE) ? STORE_OPEN_TREE : 0U);
}

struct copy *copy_new(const struct copy_spec *spec, bool hurry, void (*changed)(struct copy *),
		      void *owner)
{
	struct copy *copy = malloc(sizeof *copy);
	if (!copy)
		return NULL;
	*copy = (struct copy){
		.spec = *spec,
		.changed = changed,
		.owner = owner,
		.open.done = on_opened,
		.order = { .make = { hurry, -1, -1 }, .filled = on_filled, .failed = on_unfilled },
		.since_ns = clock_now_ns()
	};
	snapshot_hold(spec->snapshot);
	timer_init(&copy->timer, spec->pool->pools->loop->base, on_tick, copy);
	timer_start(&copy->timer, TICK_NS);
	unsigned parts = parts_to_open(spec);
	if (parts == 0)
		place_order(copy);
	else if (store_open_start(&copy->open, spec->snapshot, parts, &copy->failure) < 0)
		fail(copy);
	return copy;
}

bool copy_specs_agree(const struct copy_spec *a, const struct copy_spec *b)
{
	static const enum limit fixed[] = { LIMIT_CPUS, LIMIT_MEMORY, LIMIT_PIDS, LIMIT_SCRATCH };
	for (size_t i = 0; i < ARRAY_LEN(fixed); i++)
		if (a->limits.of[fixed[i]] != b->limits.of[fixed[i]])
			return false;
	return a->snapshot == b->snapshot && a->tenant == b->tenant && a->pool == b->pool &&
	       a->flags == b->flags;
}

static void free_now(struct deferred *deferred)
{
	struct copy *copy = CONTAINER_OF(deferred, struct copy, freeing);
	snapshot_release(copy->spec.snapshot);
	free(copy);
}

void copy_free(struct copy *copy)
{
	release_all(copy);
	loop_defer(copy->spec.pool->pools->loop, &copy->freeing, free_now);
}

struct sandbox *copy_hand_over(struct copy *copy)
{
	struct sandbox *sandbox = copy->sandbox;
	CHECK(copy->phase == COPY_READY);
	/* What it has printed is nobody's. */
	sandbox_drain_output(sandbox);
	pool_lease(sandbox);
	copy->sandbox = NULL;
	copy_free(copy);
	return sandbox;
}
