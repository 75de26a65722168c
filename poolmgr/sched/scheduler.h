/* poolmgr. Who gets a sandbox and a running slot, and when. */
#pragma once

#include "poolmgr/network/network.h"
#include "poolmgr/sched/stock.h"
#include "poolmgr/sched/waiter.h"

struct scheduler {
	struct loop *loop;
	struct audit_log *audit;
	struct pools *pools;
	struct tenants tenants;
	struct network network;
	struct snapshots *snapshots;            /* set before any request comes */
	const struct server_settings *settings; /* borrowed until the next scheduler_configure */
	bool draining;                          /* no new request is given a sandbox */

	struct usage usage;
	/* Until when the CPU is left to jobs: from one's start, to a moment after the next end. */
	uint64_t active_until_ns;

	struct queue slot_queue; /* of leases' jobs, which have their sandboxes */
	uint64_t turn;
	TAILQ_HEAD(, waiter) waiters; /* of all queues, the oldest first */
	struct waiter *starved; /* the large one that memory is being set aside for, or NULL */
	TAILQ_HEAD(, waiter) loading; /* those that have had their turn, and wait for their copy */
	uint64_t replacing;           /* of those in the queues, how many have `replaces` */
	struct stocks stocks;
	struct timer starvation_check;
	struct deferred granting;
};

/* Makes itself the handler of `pools`. */
void scheduler_init(struct scheduler *scheduler, struct audit_log *audit, struct pools *pools);
/*
 * After pools_configure. Holds those that wait to the new settings, which it borrows until the next
 * call. Returns -ENOMEM.
 */
int scheduler_configure(struct scheduler *scheduler, const struct settings *settings);

/* Sets `draining`, and gives up the snapshots' stock. */
void scheduler_drain(struct scheduler *scheduler);

/* Finds the snapshot, the pool and the limits that the waiter's call asks for, if it may have them.
 */
int scheduler_admit(struct waiter *waiter, struct rpc_error *why);
/* The same for a run, batch or lease that does not wait here. */
int scheduler_check(const struct scheduler *scheduler, struct call *call, struct pool **ret_pool,
		    struct limits *ret_limits, struct rpc_error *why);
/* Grants, refuses or queues the waiter. Its own callback may come before this returns; no other. */
void scheduler_submit(struct waiter *waiter);
/* Queues a further waiter of a call that has been let in. No callback comes before it returns. */
int scheduler_resubmit(struct waiter *waiter);
/* Does nothing to a waiter that is not waiting. */
void scheduler_withdraw(struct waiter *waiter);
/* Takes back the call of a waiter that may move, for another host to serve. */
void scheduler_recall(struct waiter *waiter);
/* Something that a waiter may have been waiting for has come free. */
void scheduler_wake(struct scheduler *scheduler);

/* A job takes a running slot, at once after its grant; and gives it back. */
void scheduler_start_job(struct scheduler *scheduler, struct tenant *tenant);
void scheduler_end_job(struct scheduler *scheduler, struct tenant *tenant);

/* How many more requests of that size the pool could take with no wait but for a refill. */
uint64_t scheduler_room(const struct scheduler *scheduler, const struct pool *pool,
			uint64_t memory_bytes);
