/* poolmgr. Pure. A pool's state machine. */
#include "poolmgr/stock.h"

#include "base/clock.h"

/* A refill that can wait looks again this often for a lull, and gives up waiting in the end. */
#define YIELD_STEP_NS (2 * NS_PER_MS)
#define YIELD_MOST_NS (20 * NS_PER_MS)

#define TO(state) (1U << SLOT_##state)

bool stock_may_move(enum slot_state from, enum slot_state to)
{
	static const unsigned legal[SLOT_STATE_COUNT] = {
		[SLOT_FREE] = TO(STARTING),
		[SLOT_STARTING] = TO(WARM) | TO(DYING),
		[SLOT_WARM] = TO(STALE) | TO(LEASED) | TO(DYING),
		[SLOT_STALE] = TO(LEASED) | TO(DYING),
		[SLOT_LEASED] = TO(DYING), /* never back: a sandbox serves once */
		[SLOT_DYING] = TO(FREE),
	};
	return legal[from] & 1U << to;
}

void stock_move(struct stock *stock, enum slot_state *state, enum slot_state to)
{
	CHECK(stock_may_move(*state, to));
	if (*state == SLOT_FREE)
		stock->created++;
	else
		stock->count[*state]--;
	if (to == SLOT_FREE)
		stock->destroyed++;
	else
		stock->count[to]++;
	*state = to;
}

static uint64_t shortfall(uint64_t wanted, uint64_t held)
{
	return wanted > held ? wanted - held : 0;
}

void stock_note_demand(struct stock *stock, uint64_t waiting, uint64_t now_ns)
{
	uint64_t ready = stock_ready(stock);
	if (ready < waiting + stock->extra)
		stock->extra_used_ns = now_ns;
	/* A pool that has yet to fill for the first time has not been found too small. */
	if (ready >= waiting || stock->created < stock->floor)
		return;
	/* Past this, more stock cannot help: the refill rate is what holds requests up. */
	uint64_t most = stock->floor + waiting;
	if (stock->extra < most)
		stock->extra++;
}

/* Whether to put off a refill that is not urgent, so as to leave the CPU to jobs. */
static bool yields(struct stock *stock, const struct stock_load *load, uint64_t target)
{
	if (stock->short_since_ns == 0)
		stock->short_since_ns = load->now_ns;
	return load->jobs_active && stock_ready(stock) > target / 2 + load->waiting &&
	       load->now_ns - stock->short_since_ns < YIELD_MOST_NS;
}

struct stock_plan stock_plan(struct stock *stock, const struct stock_load *load)
{
	const uint64_t *count = stock->count;
	struct stock_plan plan = { .wake_ns = UINT64_MAX };
	if (load->waiting > 0)
		stock->extra_used_ns = load->now_ns;
	else if (load->now_ns - stock->extra_used_ns >= stock->shrink_ns)
		stock->extra = 0;
	if (stock->extra > 0)
		plan.wake_ns = stock->extra_used_ns + stock->shrink_ns;

	uint64_t target = min_u64(max_u64(stock->floor + stock->extra, load->waiting), stock->max);
	uint64_t missing = shortfall(target, count[SLOT_WARM] + count[SLOT_STARTING]);
	uint64_t room = shortfall(stock->max, stock_alive(stock));
	plan.discard = shortfall(stock_ready(stock), target);
	if (missing == 0) {
		stock->short_since_ns = 0;
		return plan;
	}
	/* A full pool can replace its stale sandboxes only one at a time. */
	if (room == 0 && plan.discard == 0 && count[SLOT_STALE] > 0 &&
	    count[SLOT_DYING] + count[SLOT_STARTING] == 0)
		plan.discard = 1;
	if (yields(stock, load, target)) {
		plan.wake_ns = min_u64(plan.wake_ns, load->now_ns + YIELD_STEP_NS);
		return plan;
	}
	plan.make = min_u64(min_u64(missing, room),
			    shortfall(stock->max_starting, count[SLOT_STARTING]));
	plan.hurry = load->waiting > stock_ready(stock);
	return plan;
}
