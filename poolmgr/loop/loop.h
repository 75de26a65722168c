/*
 * poolmgr, unprivileged. The one event loop.
 *
 * A turn handles the ready events, and then does what was put off with loop_defer: grants, then
 * teardown, refill and every free. So a reply never waits for those, and no object disappears
 * beneath a callback.
 */
#pragma once

#include "poolmgr/loop/busy_poll.h"
#include "poolmgr/loop/counters.h"
#include "poolmgr/loop/discards.h"
#include "poolmgr/loop/timer.h"

#include <sys/queue.h>

enum {
	LOOP_ID_BYTES = 32,            /* of a run or a sandbox, with its NUL */
	LOOP_READ_BYTES = 128 * 1024,  /* the most that one event reads */
	LOOP_WRITE_BYTES = 256 * 1024, /* and that one write moves */
};

/* Work for the end of the turn. All zeroes is one that is not due. */
struct deferred {
	STAILQ_ENTRY(deferred) next;
	void (*run)(struct deferred *deferred);
};

struct loop {
	struct event_base *base;
	struct counters counters;
	struct busy_poll busy_poll;
	struct discards discards;
	uint64_t started_ns;
	uint64_t last_serial;
	uint64_t instance; /* random: sets this process's ids apart from all others */
	STAILQ_HEAD(, deferred) deferred;
};

/* Returns -ENOMEM. */
int loop_init(struct loop *loop);
/* One turn. Unless it `may_sleep`, it takes only the events that are ready. Returns -errno. */
int loop_turn(struct loop *loop, bool may_sleep);

/* Runs `run` once at the end of this turn: after all that is due already, or before it. */
void loop_defer(struct loop *loop, struct deferred *deferred, void (*run)(struct deferred *));
void loop_defer_first(struct loop *loop, struct deferred *deferred, void (*run)(struct deferred *));

/* Writes an id that is never used again, such as "r-3fa94c01be27-1c". Returns its serial number. */
uint64_t loop_new_id(struct loop *loop, char kind, char ret[LOOP_ID_BYTES]);
