/* poolmgr. The pools: each one's zygotes, and the sandboxes that it keeps ready. */
#pragma once

#include "poolmgr/pool/identity.h"
#include "poolmgr/pool/zygote.h"

/* What the one who hands out sandboxes hears, and is asked. */
struct pool_handlers {
	/* A sandbox has become ready, or a zygote that can build one. */
	void (*ready)(void *owner);
	/* Waiting for this pool has become pointless. */
	void (*unusable)(void *owner, struct pool *pool, const struct rpc_error *why);
	/* A sandbox that was taken is being destroyed. */
	void (*released)(void *owner, struct sandbox *sandbox);
	/* Nothing is left of one that has an `origin`. */
	void (*gone)(void *owner, struct sandbox *sandbox);
	/* Whether some job is running, or just was. */
	bool (*is_active)(void *owner, uint64_t now_ns);
	bool (*has_waiters)(void *owner);
};

struct pools {
	struct loop *loop;
	const struct pool_handlers *handlers;
	void *owner;
	TAILQ_HEAD(, pool) all; /* never freed: one that a reload drops is marked `removed` */
	struct sandbox_set sandboxes;
	struct teardown teardown;
	struct zygote_set zygotes;
	enum cgroup_version cgroups;
	uint64_t max_running;
};

/* A sandbox for a snapshot. Its owner sets the first three fields, and may change `make.hurry`. */
struct order {
	struct make make;
	/* One of these is called, once, and never before pool_order returns. It is SLOT_STOCK. */
	void (*filled)(struct order *order, struct sandbox *sandbox);
	void (*failed)(struct order *order, const char *reason);

	struct pool *pool;       /* NULL unless it is open */
	struct sandbox *sandbox; /* that is being built for it; or it is on the pool's list */
	TAILQ_ENTRY(order) in_pool;
};

struct pool {
	TAILQ_ENTRY(pool) in_pools;
	struct pools *pools;
	struct pool_settings settings;
	struct pool_identity identity;
	uint32_t index; /* in the settings */
	bool removed;
	bool awake;   /* not lazy, or it has been used */
	bool settled; /* it has had a warm sandbox, or has failed */
	struct slots slots;
	TAILQ_HEAD(sandbox_list, sandbox) starting, ready; /* the oldest first */
	TAILQ_HEAD(, zygote) zygotes;
	struct queue *queue;       /* the scheduler's, and opaque here */
	uint64_t demand;           /* warm sandboxes that those in the queue will want */
	uint64_t dequeued_ns;      /* when the queue last served a request */
	uint64_t snapshot_waiters; /* the others in the queue */
	uint64_t charged, spare;   /* the scheduler's counts: of tenants' sandboxes, and of stock */
	TAILQ_HEAD(, order) orders; /* that have no slot yet, the oldest first */
	uint64_t order_count;

	char version[64]; /* of the interpreter, once a zygote has told it */
	char error[1024]; /* the last failure; empty again once a new sandbox is warm */
	bool failing;     /* its last zygote never made a warm sandbox */
	unsigned failures;
	uint64_t failed_ns;
	uint64_t refill_ns; /* how long a sandbox has lately taken to get warm */

	struct timer timer;
	struct deferred reconciling;
};

/* Set `handlers` and `owner` before the loop next turns. */
void pools_init(struct pools *pools, struct loop *loop, struct control_link *supervisor);
/* Takes the supervisor's CONTROL_ZYGOTE. */
void pools_take_zygote(struct pools *pools, struct control_message *message);
/* Whether every pool that is not lazy has had a warm sandbox, or has failed. */
bool pools_have_settled(const struct pools *pools);
/* NULL if the settings have none of that name. */
struct pool *pool_find(const struct pools *pools, struct span name);

/* A request has come that wants `count` sandboxes. */
void pool_note_demand(struct pool *pool, uint64_t count, uint64_t now_ns);
/* Whether waiting is of no use just now; *why then says what is wrong. */
bool pool_is_down(const struct pool *pool, uint64_t now_ns, struct rpc_error *why);
void pool_explain_failure(const struct pool *pool, struct rpc_error *ret);
/* A ready sandbox, of which there must be one. The caller sets its user. */
struct sandbox *pool_take(struct pool *pool);

/* The zygote that would build the next sandbox if it had a slot, or NULL if none is up. */
const struct zygote *pool_builder(const struct pool *pool);
/*
 * Gets a sandbox as soon as there is room, which warm ones give up. One that is in a hurry and has
 * no descriptor may be given a warm one. What becomes of it never counts against the pool.
 */
void pool_order(struct pool *pool, struct order *order);
/* Does nothing to one that is not open. */
void pool_cancel_order(struct order *order);
/* Hands out one that is SLOT_STOCK. */
void pool_lease(struct sandbox *sandbox);

/* For reload.c. One with no settings yet, or NULL for want of memory. */
struct pool *pool_new(struct pools *pools);
/* Has the pool refill, shrink and replace zygotes as it needs to, at the end of the turn. */
void pool_wake(struct pool *pool);
/* Has the zygote make no more; with `discard`, destroys those that it made and nobody took. */
void pool_retire(struct zygote *zygote, bool discard);
