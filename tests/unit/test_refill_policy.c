/* A pool's state machine, under an injected clock and seeded sequences of events. */
#include "base/clock.h"
#include "poolmgr/pool/refill_policy.h"
#include "tests/unit/seeded.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

enum {
	SLOTS = 24,
	SEEDS = 300,
	STEPS = 1500
};

struct world {
	struct slots slots;
	struct refill_load load;
	enum slot_state states[SLOTS];
	uint64_t served, asked;
};

static bool move_one(struct world *world, enum slot_state from, enum slot_state to)
{
	for (size_t i = 0; i < SLOTS; i++) {
		if (world->states[i] == from) {
			slots_move(&world->slots, &world->states[i], to);
			return true;
		}
	}
	return false;
}

static bool move_ready(struct world *world, enum slot_state to)
{
	return move_one(world, SLOT_STALE, to) || move_one(world, SLOT_WARM, to);
}

static void move_all(struct world *world, enum slot_state from, enum slot_state to)
{
	while (move_one(world, from, to))
		continue;
}

static void ask(struct world *world)
{
	world->asked++;
	refill_note_demand(&world->slots, ++world->load.waiting, world->load.now_ns);
}

/* The end of a turn, as the daemon has it: serve, plan, obey. Then what must always hold. */
static struct refill_plan turn(struct world *world)
{
	struct slots *slots = &world->slots;
	for (; world->load.waiting > 0 && move_ready(world, SLOT_LEASED); world->load.waiting--)
		world->served++;
	struct refill_plan plan = refill_plan(slots, &world->load);
	for (uint64_t i = 0; i < plan.discard; i++)
		assert_true(move_ready(world, SLOT_DYING));
	for (uint64_t i = 0; i < plan.make; i++)
		assert_true(move_one(world, SLOT_FREE, SLOT_STARTING));

	uint64_t counts[SLOT_STATE_COUNT] = { 0 };
	for (size_t i = 0; i < SLOTS; i++)
		counts[world->states[i]]++;
	for (enum slot_state each = SLOT_STARTING; each < SLOT_STATE_COUNT; each++)
		assert_int_equal(counts[each], slots->count[each]);
	assert_int_equal(slots_alive(slots), SLOTS - counts[SLOT_FREE]);
	assert_true(slots_alive(slots) <= slots->max);
	assert_true(counts[SLOT_STARTING] <= slots->max_starting);
	assert_true(plan.wake_ns > world->load.now_ns);
	/* A request that waits never finds the pool doing nothing while it has room. */
	if (world->load.waiting > 0 && slots_alive(slots) < slots->max)
		assert_true(counts[SLOT_STARTING] > 0);
	if (plan.make > 0)
		assert_int_equal(plan.hurry, world->load.waiting > 0);
	return plan;
}

static void happen(struct world *world, uint64_t *seed)
{
	static const enum slot_state moves[][2] = {
		{ SLOT_STARTING, SLOT_WARM },  { SLOT_STARTING, SLOT_WARM },
		{ SLOT_STARTING, SLOT_WARM },  { SLOT_LEASED, SLOT_DYING },
		{ SLOT_LEASED, SLOT_DYING },   { SLOT_DYING, SLOT_FREE },
		{ SLOT_DYING, SLOT_FREE },     { SLOT_DYING, SLOT_FREE },
		{ SLOT_STARTING, SLOT_DYING }, { SLOT_WARM, SLOT_DYING },
	};
	uint64_t event = seeded_below(seed, ARRAY_LEN(moves) + 3);
	world->load.now_ns += seeded_below(seed, 3 * NS_PER_MS);
	world->load.jobs_active = seeded_below(seed, 4) > 0;
	if (event < ARRAY_LEN(moves))
		move_one(world, moves[event][0], moves[event][1]);
	else if (seeded_below(seed, 30) == 0)
		move_all(world, SLOT_WARM, SLOT_STALE);
	else if (seeded_below(seed, 2) == 0)
		ask(world);
}

/* Lets all work finish, and moves the clock only to when the plan asks to be woken. */
static void settle(struct world *world)
{
	const uint64_t *count = world->slots.count;
	for (int rounds = 0;; rounds++) {
		assert_true(rounds < 2 * STEPS);
		move_all(world, SLOT_STARTING, SLOT_WARM);
		move_all(world, SLOT_LEASED, SLOT_DYING);
		move_all(world, SLOT_DYING, SLOT_FREE);
		uint64_t wake_ns = turn(world).wake_ns;
		if (count[SLOT_STARTING] + count[SLOT_LEASED] + count[SLOT_DYING] > 0)
			continue;
		if (wake_ns == UINT64_MAX)
			return;
		world->load.now_ns = wake_ns;
	}
}

static struct world new_world(uint64_t floor, uint64_t max)
{
	return (struct world){
		.slots = { .floor = floor,
			   .max = max,
			   .max_starting = 3,
			   .shrink_ns = 100 * NS_PER_MS },
		.load.now_ns = NS_PER_S,
	};
}

static void any_history_keeps_the_bounds_serves_all_and_comes_to_rest(void **state)
{
	(void)state;
	for (uint64_t first = 1; first <= SEEDS; first++) {
		uint64_t seed = first, max = 1 + seeded_below(&seed, SLOTS);
		struct world world = new_world(seeded_below(&seed, max + 1), max);
		for (int step = 0; step < STEPS; step++) {
			happen(&world, &seed);
			turn(&world);
		}
		settle(&world);
		assert_int_equal(world.served, world.asked);
		assert_int_equal(world.slots.count[SLOT_WARM], world.slots.floor);
		assert_int_equal(slots_alive(&world.slots), world.slots.floor);
	}
}

static void a_used_sandbox_can_only_die(void **state)
{
	(void)state;
	for (enum slot_state to = SLOT_FREE; to < SLOT_STATE_COUNT; to++) {
		assert_int_equal(slots_may_move(SLOT_LEASED, to), to == SLOT_DYING);
		assert_int_equal(slots_may_move(SLOT_DYING, to), to == SLOT_FREE);
		assert_int_equal(slots_may_move(to, SLOT_FREE), to == SLOT_DYING);
	}
	assert_false(slots_may_move(SLOT_STARTING, SLOT_LEASED));
}

static void refill_yields_to_jobs_but_not_for_long_nor_when_stock_is_low(void **state)
{
	(void)state;
	struct world world = new_world(8, SLOTS);
	settle(&world);
	world.load.jobs_active = true;
	ask(&world);
	uint64_t began_ns = world.load.now_ns;
	for (struct refill_plan plan; (plan = turn(&world)).make == 0;)
		world.load.now_ns = plan.wake_ns;
	assert_in_range(world.load.now_ns - began_ns, NS_PER_MS, 50 * NS_PER_MS);

	settle(&world);
	for (int i = 0; i < 4; i++)
		ask(&world);
	assert_int_equal(turn(&world).make, 3);
}

static void a_miss_raises_the_stock_until_it_goes_unused(void **state)
{
	(void)state;
	struct world world = new_world(1, SLOTS);
	settle(&world);
	for (int i = 0; i < 3; i++)
		ask(&world);
	for (int i = 0; i < 4; i++) {
		turn(&world);
		move_all(&world, SLOT_STARTING, SLOT_WARM);
	}
	assert_int_equal(world.slots.count[SLOT_WARM], 3);
	world.load.now_ns += world.slots.shrink_ns;
	assert_int_equal(turn(&world).discard, 2);
}

static void only_the_last_four_of_a_refill_are_next_and_none_under_pressure(void **state)
{
	(void)state;
	struct world world = new_world(SLOTS, SLOTS);
	uint64_t made = 0, next = 0;
	for (struct refill_plan plan; (plan = turn(&world)).make > 0;) {
		made += plan.make;
		next += min_u64(plan.make, plan.next);
		assert_int_equal(next, made > SLOTS - 4 ? made - (SLOTS - 4) : 0);
		move_all(&world, SLOT_STARTING, SLOT_WARM);
	}
	assert_int_equal(next, 4);

	world = new_world(1, SLOTS);
	ask(&world);
	struct refill_plan plan = turn(&world);
	assert_true(plan.make == 1 && plan.next == 0);
}

static void a_queue_that_stands_still_beside_ready_sandboxes_is_no_reason_to_rush(void **state)
{
	(void)state;
	struct world world = new_world(8, SLOTS);
	struct refill_load *load = &world.load;
	settle(&world);
	move_ready(&world, SLOT_LEASED);
	load->waiting = 8;
	load->jobs_active = true;
	assert_int_equal(refill_plan(&world.slots, load).make, 0);

	load->jobs_active = false;
	struct refill_plan plan = refill_plan(&world.slots, load);
	assert_true(plan.make == 1 && plan.next > 0 && !plan.hurry);

	load->jobs_active = true;
	load->dequeued_ns = load->now_ns - NS_PER_MS;
	plan = refill_plan(&world.slots, load);
	assert_true(plan.make == 1 && plan.next == 0 && plan.hurry);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(any_history_keeps_the_bounds_serves_all_and_comes_to_rest),
		cmocka_unit_test(a_used_sandbox_can_only_die),
		cmocka_unit_test(refill_yields_to_jobs_but_not_for_long_nor_when_stock_is_low),
		cmocka_unit_test(a_miss_raises_the_stock_until_it_goes_unused),
		cmocka_unit_test(only_the_last_four_of_a_refill_are_next_and_none_under_pressure),
		cmocka_unit_test(
			a_queue_that_stands_still_beside_ready_sandboxes_is_no_reason_to_rush),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
