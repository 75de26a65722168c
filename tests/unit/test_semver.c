/* The version selectors that Piston's clients send. */
#include "base/util.h"
#include "clients/http/semver.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

static void expect_all(const char *const *selectors, size_t count, bool wanted)
{
	for (size_t i = 0; i < count; i++)
		if (semver_satisfies("3.11.2", selectors[i]) != wanted)
			fail_msg("\"%s\" should give %d", selectors[i], wanted);
}

static void selectors_that_hold(void **state)
{
	(void)state;
	static const char *const selectors[] = {
		"",          "*",       "x",       "3",          "3.x",     "3.*.*", "3.11",
		"3.11.2",    "v3.11.2", "=3.11.2", "^3.9",       "~3.11.1", "~3",    ">=3.9 <4",
		">= 3.11.2", "<=3.11",  ">3.10",   "3.9 - 3.11", "2 || 3",
	};
	expect_all(selectors, ARRAY_LEN(selectors), true);
}

static void selectors_that_do_not(void **state)
{
	(void)state;
	static const char *const selectors[] = {
		"2",         "3.1",        "3.10.0",   "3.11.20", "^2.7",
		"^3.12",     "~3.10",      "~3.11.3",  ">3.11",   "<3.11",
		">=3 <3.11", "3.9 - 3.10", "3.12 - 4", "2 || 4",  ">*",
	};
	expect_all(selectors, ARRAY_LEN(selectors), false);
}

static void malformed_selectors_hold_nothing(void **state)
{
	(void)state;
	static const char *const selectors[] = {
		"latest", "3.", "3.11.2.0", ">=", "3 |", "3 - ", "3 || ?", "<99999999999999999999",
	};
	expect_all(selectors, ARRAY_LEN(selectors), false);
	assert_false(semver_satisfies("3.11", "*"));
}

static void a_caret_fixes_leading_zeroes(void **state)
{
	(void)state;
	assert_true(semver_satisfies("0.2.9", "^0.2.3"));
	assert_false(semver_satisfies("0.3.0", "^0.2.3"));
	assert_false(semver_satisfies("0.0.4", "^0.0.3"));
	assert_true(semver_satisfies("0.5.0", "^0"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(selectors_that_hold),
		cmocka_unit_test(selectors_that_do_not),
		cmocka_unit_test(malformed_selectors_hold_nothing),
		cmocka_unit_test(a_caret_fixes_leading_zeroes),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
