/* When the loop polls for a job's end, under an injected clock. */
#include "poolmgr/vigil.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

/* Runs jobs one after another, and returns how many were polled for. */
static unsigned run_jobs(struct vigil *vigil, unsigned count, uint64_t length_ns)
{
	unsigned polled = 0;
	for (uint64_t now_ns = NS_PER_S; count > 0; count--, now_ns += NS_PER_S) {
		bool polls = vigil_begin(vigil, now_ns);
		polled += polls;
		assert_int_equal(vigil_goes_on(vigil, now_ns + length_ns),
				 polls && length_ns < VIGIL_NS);
		vigil_end(vigil);
		assert_false(vigil_goes_on(vigil, now_ns + length_ns));
	}
	return polled;
}

static void short_jobs_are_all_polled_for_despite_a_long_one(void **state)
{
	(void)state;
	struct vigil vigil = { 0 };
	assert_false(vigil_goes_on(&vigil, NS_PER_S));
	assert_int_equal(run_jobs(&vigil, 10, VIGIL_NS - 1), 10);
	assert_int_equal(run_jobs(&vigil, 1, VIGIL_NS), 1);
	assert_int_equal(run_jobs(&vigil, 10, VIGIL_NS - 1), 10);
}

static void long_jobs_seldom_are_and_short_ones_bring_it_back(void **state)
{
	(void)state;
	const unsigned period = VIGIL_MOST_SKIPS + 1;
	struct vigil vigil = { 0 };
	run_jobs(&vigil, 2 * period, VIGIL_NS);
	assert_int_equal(run_jobs(&vigil, 10 * period, VIGIL_NS), 10);
	run_jobs(&vigil, period, 0);
	assert_int_equal(run_jobs(&vigil, 10, 0), 10);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(short_jobs_are_all_polled_for_despite_a_long_one),
		cmocka_unit_test(long_jobs_seldom_are_and_short_ones_bring_it_back),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
