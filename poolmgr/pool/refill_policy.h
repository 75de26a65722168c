/* poolmgr. Pure. A pool's state machine: how many sandboxes are in each state, and what to do. */
#pragma once

#include "base/util.h"

enum slot_state {
	SLOT_FREE,
	SLOT_STARTING,
	SLOT_WARM,
	SLOT_STALE,    /* warm, from a template that is being replaced: it serves until then */
	SLOT_BUILDING, /* starting, for a snapshot */
	SLOT_STOCK,    /* it has been given a snapshot, and no request yet */
	SLOT_LEASED,
	SLOT_DYING,
	SLOT_STATE_COUNT
};

struct slots {
	/* From the settings. */
	uint64_t floor, max, max_starting, shrink_ns;

	uint64_t count[SLOT_STATE_COUNT]; /* SLOT_FREE is not counted */
	uint64_t created, destroyed;
	uint64_t extra;          /* kept ready above `floor`, because of demand */
	uint64_t extra_used_ns;  /* when that was last needed */
	uint64_t short_since_ns; /* since when it has been below its target, or 0 */
};

/* What the pool's surroundings are like. */
struct refill_load {
	uint64_t now_ns;
	uint64_t waiting;     /* sandboxes that requests could use now */
	uint64_t dequeued_ns; /* when the queue last served a request */
	uint64_t ordered;     /* sandboxes for snapshots that have no slot yet, and go first */
	bool jobs_active;     /* a job has started and none has ended since, or one just has */
};

struct refill_plan {
	uint64_t make;
	uint64_t next; /* of those, this many of the last will be the first to be taken */
	bool hurry;
	uint64_t discard; /* ready ones, the stale first */
	uint64_t wake_ns; /* when to plan again if nothing happens, or UINT64_MAX */
};

bool slots_may_move(enum slot_state from, enum slot_state to);
/* The one place where a sandbox's state changes. An illegal move aborts. */
void slots_move(struct slots *slots, enum slot_state *state, enum slot_state to);
/* A request wants a sandbox, or `waiting` of them with those before it. */
void refill_note_demand(struct slots *slots, uint64_t waiting, uint64_t now_ns);
struct refill_plan refill_plan(struct slots *slots, const struct refill_load *load);

static inline uint64_t slots_ready(const struct slots *slots)
{
	return slots->count[SLOT_WARM] + slots->count[SLOT_STALE];
}

static inline uint64_t slots_starting(const struct slots *slots)
{
	return slots->count[SLOT_STARTING] + slots->count[SLOT_BUILDING];
}

/* Those that can never be warm again, but for the dying. */
static inline uint64_t slots_taken(const struct slots *slots)
{
	return slots->count[SLOT_BUILDING] + slots->count[SLOT_STOCK] + slots->count[SLOT_LEASED];
}

static inline uint64_t slots_alive(const struct slots *slots)
{
	return slots->created - slots->destroyed;
}
