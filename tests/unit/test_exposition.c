/* Prometheus's text format. */
#include "poolmgr/metrics/exposition.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void a_label_cannot_add_a_sample(void **state)
{
	(void)state;
	AUTO_BUF struct buf out = { 0 };
	struct label labels[] = { { "a", "\"} 1\nup{b=\"\\\xff" }, { "c", "d" } };
	exposition_sample(&out, "x", labels, ARRAY_LEN(labels), 7);
	assert_string_equal(out.data,
			    "sandpool_x{a=\"\\\"} 1\\\\x0aup{b=\\\"\\\\\\\\xff\",c=\"d\"} 7\n");
}

static void buckets_accumulate_in_seconds(void **state)
{
	(void)state;
	AUTO_BUF struct buf out = { 0 };
	exposition_histogram(&out, "t", "Time.", (uint64_t[]){ 250, 1000000 }, 2,
			     (uint64_t[]){ 1, 2, 4 }, 9000042);
	assert_string_equal(out.data, "# HELP sandpool_t Time.\n"
				      "# TYPE sandpool_t histogram\n"
				      "sandpool_t_bucket{le=\"0.00025\"} 1\n"
				      "sandpool_t_bucket{le=\"1\"} 3\n"
				      "sandpool_t_bucket{le=\"+Inf\"} 7\n"
				      "sandpool_t_sum 9.000042\n"
				      "sandpool_t_count 7\n");
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_label_cannot_add_a_sample),
		cmocka_unit_test(buckets_accumulate_in_seconds),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
