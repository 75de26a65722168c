/* poolmgr; pure. The other hosts as this one last heard of them. Takes only verified records. */
#pragma once

#include "base/clock.h"
#include "poolmgr/fleet/capacity.h"

/* A dead host's record can first be read as it expires, so it is gone after the sum: 4.6 s. */
#define VIEW_RECORD_TTL_MS 2200
#define VIEW_LIVE_NS (2400 * NS_PER_MS)
/* After a failed connection, the host is not chosen for this long. */
#define VIEW_SHUN_NS NS_PER_S

enum {
	VIEW_MAX_MEMBERS = 320 /* beyond it, the one heard of longest ago is forgotten */
};

/* It stays after it stops being live: without Redis, its last address is the best that is known. */
struct member {
	struct capacity record;
	uint64_t heard_ns; /* when its record last changed */
	uint64_t shunned_until_ns;
	uint64_t sent; /* unanswered requests of ours that the record does not count yet */
};

/* All zeroes is an empty view. A member's address is good until the next view_update. */
struct view {
	struct member *members[VIEW_MAX_MEMBERS];
	size_t count;
};

/* Ignores a record that is no newer than the one held. Returns -ENOMEM. */
int view_update(struct view *view, const struct capacity *record, uint64_t now_ns);
struct member *view_find(const struct view *view, const char *host);
size_t view_count_live(const struct view *view, uint64_t now_ns);
/* Whether any member has had the pool, live or not. */
bool view_knows_pool(const struct view *view, const char *pool);
/* The tenant's sandboxes on live members. */
uint64_t view_held(const struct view *view, const char *tenant, uint64_t now_ns);
void view_clear(struct view *view);

static inline bool member_is_live(const struct member *member, uint64_t now_ns)
{
	return now_ns - member->heard_ns < VIEW_LIVE_NS;
}
