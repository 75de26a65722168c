/* Pools and their zygotes, under an injected clock. */
#include "tests/unit/rig/rig.h"

#include "base/text.h"

#define POOL "[pool.python]\nwarm = 3\nmax = 5\n"
#define VM_POOL POOL "isolation = vm\n"

static uint64_t ready(struct rig *rig)
{
	return slots_ready(&rig_pool(rig)->slots);
}

static void a_pool_fills_and_a_lazy_one_waits_for_its_first_request(void **state)
{
	struct rig *rig = *state;
	rig_configure(rig, POOL "[pool.shell]\nlazy = yes\n");
	assert_int_equal(ready(rig), 3);
	assert_true(pools_have_settled(&rig->pools));
	assert_int_equal(rig->host.zygote_count, 1);
	struct rig_client *client = rig_connect(rig, 0);
	assert_outcome(client, rig_call(client, "run", "{'pool': 'shell', 'code': 'quick'}"),
		       "exited");
	assert_int_equal(rig->host.zygote_count, 2);
}

static void a_slot_is_not_used_again_until_the_scrubber_has_spoken(void **state)
{
	struct rig *rig = *state;
	rig_configure(rig, POOL);
	rig->host.scrubber_hangs = true;
	struct rig_client *client = rig_connect(rig, 0);
	for (int i = 0; i < 6; i++)
		rig_call(client, "run", "{'code': 'quick'}");
	rig_pass_ms(rig, 100);
	assert_outcome(client, 4, "exited");
	assert_outcome(client, 5, "waiting");
	rig->host.scrubber_hangs = false;
	rig_pass_ms(rig, 2);
	assert_outcome(client, 5, "exited");
}

static void a_broken_pool_refuses_with_its_reason_and_backs_off(void **state)
{
	struct rig *rig = *state;
	rig->host.zygotes_fail = true;
	rig_configure(rig, POOL);
	struct rig_client *client = rig_connect(rig, 0);
	assert_message_has(client, rig_call(client, "run", "{'code': 'quick'}"), "no such module");
	for (uint64_t delay_ms = 20; delay_ms <= 640; delay_ms *= 2) {
		uint64_t tries = rig->host.zygote_count;
		rig_pass_ms(rig, delay_ms - 1);
		assert_int_equal(rig->host.zygote_count, tries);
		rig_pass_ms(rig, 1);
		assert_int_equal(rig->host.zygote_count, tries + 1);
	}
	rig->host.zygotes_fail = false;
	rig_pass_ms(rig, 1280);
	assert_int_equal(ready(rig), 3);
	assert_string_equal(rig_pool(rig)->error, "");
}

static void a_zygote_that_hangs_is_given_up_at_start_timeout(void **state)
{
	struct rig *rig = *state;
	rig->host.zygotes_hang = true;
	rig_configure(rig, POOL "start_timeout = 3s\n");
	struct rig_client *client = rig_connect(rig, 0);
	uint32_t id = rig_call(client, "run", "{'code': 'quick'}");
	rig_pass_ms(rig, 2999);
	assert_outcome(client, id, "waiting");
	rig_pass_ms(rig, 1);
	assert_message_has(client, id, "start_timeout");
}

static void a_zygote_whose_sandboxes_fail_is_replaced(void **state)
{
	struct rig *rig = *state;
	rig->host.sandboxes_fail = true;
	rig_configure(rig, POOL);
	assert_string_equal(rig_pool(rig)->error, "no room");
	rig->host.sandboxes_fail = false;
	rig_pass_ms(rig, 100);
	assert_int_equal(rig->host.zygote_count, 2);
	assert_int_equal(ready(rig), 3);
}

static void a_failed_sandbox_keeps_its_slot_until_it_is_reaped(void **state)
{
	struct rig *rig = *state;
	rig->host.sandboxes_fail = rig->host.failures_linger = true;
	rig_configure(rig, "[pool.python]\nwarm = 1\nmax = 1\n");
	rig->host.sandboxes_fail = false;
	rig_pass_ms(rig, 50);
	assert_int_equal(rig_pool(rig)->slots.count[SLOT_DYING], 1);
	fake_host_reap_failed(&rig->host);
	rig_pass_ms(rig, 30);
	assert_int_equal(ready(rig), 1);
}

static void a_sandbox_that_is_reaped_before_it_reports_frees_its_slot_at_once(void **state)
{
	struct rig *rig = *state;
	rig->host.sandboxes_fail = rig->host.failures_are_silent = true;
	rig_configure(rig, "[pool.python]\nwarm = 1\nmax = 1\n");
	rig->host.sandboxes_fail = false;
	rig_pass_ms(rig, 50);
	assert_int_equal(ready(rig), 1);
}

static void an_old_template_serves_until_its_successor_works(void **state)
{
	struct rig *rig = *state;
	rig_configure(rig, POOL "template_ttl = 10s\n");
	rig->host.zygotes_fail = true;
	rig_pass_ms(rig, 11000);
	assert_true(rig->host.zygote_count > 1);
	struct rig_client *client = rig_connect(rig, 0);
	assert_outcome(client, rig_call(client, "run", "{'code': 'quick'}"), "exited");
	rig->host.zygotes_fail = false;
	rig_pass_ms(rig, 5000);
	struct fake_sandbox *sandbox;
	TAILQ_FOREACH(sandbox, &rig->host.sandboxes, next)
		assert_int_equal(sandbox->zygote, rig->host.zygote_count);
	assert_int_equal(ready(rig), 3);
}

static void a_reload_replaces_only_a_pool_that_differs_and_spares_its_jobs(void **state)
{
	struct rig *rig = *state;
	rig_configure(rig, POOL);
	struct rig_client *client = rig_connect(rig, 0);
	uint32_t id = rig_call(client, "run", "{'code': 'slow'}");
	rig_configure(rig, POOL "[server]\nmax_queue = 7\n");
	assert_int_equal(rig->host.zygote_count, 1);
	rig_configure(rig, POOL "preload = json\n");
	rig_pass_ms(rig, 50);
	assert_int_equal(rig->host.zygote_count, 2);
	fake_host_finish(fake_host_running(&rig->host, 0));
	rig_settle(rig);
	assert_outcome(client, id, "exited");
}

/* Whether a job runs in a sandbox from before the reload, while no new zygote comes up. */
static bool old_machine_serves(struct rig *rig, const char *ceilings)
{
	char settings[256];
	rig_configure(rig, VM_POOL "memory_max = 1G\ncpus_max = 2\n");
	rig_pass_ms(rig, 100);
	assert_int_equal(ready(rig), 3);
	rig->host.zygotes_hang = true;
	(void)text_format(settings, sizeof settings, VM_POOL "%s", ceilings);
	rig_configure(rig, settings);
	struct rig_client *client = rig_connect(rig, 0);
	return strcmp(rig_outcome(client, rig_call(client, "run", "{'code': 'quick'}")),
		      "exited") == 0;
}

static void a_reload_that_raises_memory_max_discards_the_machines(void **state)
{
	assert_false(old_machine_serves(*state, "memory_max = 2G\ncpus_max = 2\n"));
}

static void a_reload_that_raises_cpus_max_discards_the_machines(void **state)
{
	assert_false(old_machine_serves(*state, "memory_max = 1G\ncpus_max = 3\n"));
}

static void a_reload_that_lowers_the_ceilings_uses_the_machines_up(void **state)
{
	assert_true(old_machine_serves(*state, "memory_max = 512M\ncpus_max = 1\n"));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_pool_fills_and_a_lazy_one_waits_for_its_first_request),
		RIG_TEST(a_slot_is_not_used_again_until_the_scrubber_has_spoken),
		RIG_TEST(a_broken_pool_refuses_with_its_reason_and_backs_off),
		RIG_TEST(a_zygote_that_hangs_is_given_up_at_start_timeout),
		RIG_TEST(a_zygote_whose_sandboxes_fail_is_replaced),
		RIG_TEST(a_failed_sandbox_keeps_its_slot_until_it_is_reaped),
		RIG_TEST(a_sandbox_that_is_reaped_before_it_reports_frees_its_slot_at_once),
		RIG_TEST(an_old_template_serves_until_its_successor_works),
		RIG_TEST(a_reload_replaces_only_a_pool_that_differs_and_spares_its_jobs),
		RIG_TEST(a_reload_that_raises_memory_max_discards_the_machines),
		RIG_TEST(a_reload_that_raises_cpus_max_discards_the_machines),
		RIG_TEST(a_reload_that_lowers_the_ceilings_uses_the_machines_up),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
