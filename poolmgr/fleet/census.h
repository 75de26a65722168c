/*
 * poolmgr, unprivileged. Publishes this host's record in Redis and reads the others' into the
 * view, in rounds that a timer paces. Requests never cause a command; they can only steer, within a
 * fixed budget, which records the next round reads.
 *
 *   PREFIX:host:NAME      a capacity record, which expires
 *   PREFIX:hosts          the set of names
 *   PREFIX:pool:NAME      in a large fleet, the hosts that have the pool
 *   PREFIX:tenant:NAME    in a large fleet, the hosts where the tenant holds some of its quota
 */
#pragma once

#include "poolmgr/fleet/resolve.h"
#include "poolmgr/fleet/view.h"

enum {
	/* A fleet up to this size is read whole. A larger one is sampled, and less often. */
	CENSUS_SAMPLE = 32,
	CENSUS_SMALL_PERIOD_MS = 250,
	CENSUS_LARGE_PERIOD_MS = 1000,
};

enum topic {
	TOPIC_FLEET,
	TOPIC_HOST,
	TOPIC_POOL,
	TOPIC_TENANT
};

struct census_status {
	bool up;                 /* the last round was completed */
	uint64_t size;           /* names in PREFIX:hosts */
	uint64_t rounds;         /* started */
	uint64_t last_completed; /* the number of that round */
	uint64_t failures;
	uint64_t rejected_records;
};

struct census_handlers {
	/* Fills in all of this host's record but `boot` and `sequence`. */
	void (*survey)(void *owner, struct capacity *record);
	/* A round has ended, or has failed. */
	void (*refreshed)(void *owner);
};

struct census;

/* Borrows `view` and `resolver`. */
struct census *census_new(struct event_base *base, struct resolver *resolver, struct view *view,
			  const struct census_handlers *handlers, void *owner);
void census_free(struct census *census);
/* Starts, or applies new settings. Returns -EINVAL for a malformed URL, or -ENOMEM. */
int census_configure(struct census *census, const struct fleet_settings *settings,
		     const struct keys *keys);

/* In a large fleet, makes the next rounds read the hosts that bear on `name`. */
void census_want(struct census *census, enum topic topic, const char *name);
/* Starts a round now, unless one is under way. */
void census_hurry(struct census *census);
const struct census_status *census_status(const struct census *census);
/* See redis_link_local_host. */
int census_local_host(const struct census *census, char *ret, size_t capacity);

static inline bool census_is_sampled(const struct census_status *status)
{
	return status->size > CENSUS_SAMPLE;
}
