/* poolmgr. Pure. A pool's state machine. */
#include "poolmgr/pool/refill_policy.h"

#include "base/clock.h"

/* A refill that can wait looks again this often for a lull, and gives up waiting in the end. */
#define YIELD_STEP_NS (2 * NS_PER_MS)
#define YIELD_MOST_NS (20 * NS_PER_MS)

/* A queue that has served nobody for this long is standing still. */
#define STANDSTILL_NS (20 * NS_PER_MS)

#define NEXT_COUNT 4

#define TO(state) (1U << SLOT_##state)

bool slots_may_move(enum slot_state from, enum slot_state to)
{
	static const unsigned legal[SLOT_STATE_COUNT] = {
		[SLOT_FREE] = TO(STARTING) | TO(BUILDING),
		[SLOT_STARTING] = TO(WARM) | TO(DYING),
		[SLOT_WARM] = TO(STALE) | TO(STOCK) | TO(LEASED) | TO(DYING),
		[SLOT_STALE] = TO(STOCK) | TO(LEASED) | TO(DYING),
		[SLOT_BUILDING] = TO(STOCK) | TO(DYING),
		[SLOT_STOCK] = TO(LEASED) | TO(DYING),
		[SLOT_LEASED] = TO(DYING), /* never back: a sandbox serves once */
		[SLOT_DYING] = TO(FREE),
	};
	return legal[from] & 1U << to;
}

void slots_move(struct slots *slots, enum slot_state *state, enum slot_state to)
{
	CHECK(slots_may_move(*state, to));
	if (*state == SLOT_FREE)
		slots->created++;
	else
		slots->count[*state]--;
	if (to == SLOT_FREE)
		slots->destroyed++;
	else
		slots->count[to]++;
	*state = to;
}

static uint64_t shortfall(uint64_t wanted, uint64_t held)
{
	return wanted > held ? wanted - held : 0;
}

void refill_note_demand(struct slots *slots, uint64_t waiting, uint64_t now_ns)
{
	uint64_t ready = slots_ready(slots);
	if (ready < waiting + slots->extra)
		slots->extra_used_ns = now_ns;
	/* A pool that has yet to fill for the first time has not been found too small. */
	if (ready >= waiting || slots->created < slots->floor)
		return;
	/* Past this, more warm sandboxes cannot help: the refill rate is what holds requests up. */
	uint64_t most = slots->floor + waiting;
	if (slots->extra < most)
		slots->extra++;
}

/*
 * Requests that stand still beside ready sandboxes wait for something else, such as their tenant's
 * share. To rush for those would only slow down the requests that pass them.
 */
static uint64_t pressing(const struct slots *slots, const struct refill_load *load)
{
	bool stands_still = load->now_ns - load->dequeued_ns >= STANDSTILL_NS;
	return stands_still && slots_ready(slots) > 0 ? 0 : load->waiting;
}

/* Whether to put off a refill that is not urgent, so as to leave the CPU to jobs. */
static bool yields(struct slots *slots, const struct refill_load *load, uint64_t target)
{
	if (slots->short_since_ns == 0)
		slots->short_since_ns = load->now_ns;
	return load->jobs_active && slots_ready(slots) > target / 2 + pressing(slots, load) &&
	       load->now_ns - slots->short_since_ns < YIELD_MOST_NS;
}

struct refill_plan refill_plan(struct slots *slots, const struct refill_load *load)
{
	const uint64_t *count = slots->count;
	struct refill_plan plan = { .wake_ns = UINT64_MAX };
	if (load->waiting > 0)
		slots->extra_used_ns = load->now_ns;
	else if (load->now_ns - slots->extra_used_ns >= slots->shrink_ns)
		slots->extra = 0;
	if (slots->extra > 0)
		plan.wake_ns = slots->extra_used_ns + slots->shrink_ns;

	uint64_t target = min_u64(max_u64(slots->floor + slots->extra, load->waiting), slots->max);
	if (load->ordered > 0)
		target = min_u64(target, shortfall(slots->max, slots_taken(slots) + load->ordered));
	uint64_t missing = shortfall(target, count[SLOT_WARM] + count[SLOT_STARTING]);
	uint64_t room = shortfall(slots->max, slots_alive(slots) + load->ordered);
	plan.discard = shortfall(slots_ready(slots), target);
	if (missing == 0) {
		slots->short_since_ns = 0;
		return plan;
	}
	/* A full pool can replace its stale sandboxes only one at a time. */
	if (room == 0 && plan.discard == 0 && count[SLOT_STALE] > 0 &&
	    count[SLOT_DYING] + count[SLOT_STARTING] == 0)
		plan.discard = 1;
	if (yields(slots, load, target)) {
		plan.wake_ns = min_u64(plan.wake_ns, load->now_ns + YIELD_STEP_NS);
		return plan;
	}
	plan.make = min_u64(min_u64(missing, room),
			    shortfall(slots->max_starting, count[SLOT_STARTING]));
	/* The newest is taken first, so those that fill the pool serve a light load alone. */
	plan.next = pressing(slots, load) > 0 ? 0 : shortfall(NEXT_COUNT, missing - plan.make);
	plan.hurry = pressing(slots, load) > slots_ready(slots);
	return plan;
}
