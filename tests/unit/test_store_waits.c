/* What callers are told while the store is slow or fails, under an injected clock. */
#include "tests/unit/rig/rig.h"

#include "base/text.h"
#include "poolmgr/methods/lease_turns.h"

#include <fcntl.h>

#define POOL "[pool.python]\nwarm = 2\n"
#define REMOVALS (1U << STORE_REMOVE | 1U << STORE_UNLIST)
#define REWRITES (1U << STORE_REWRITE)
#define ON_LEASE(client, method) rig_call(client, method, "{'lease': '%s'}", lease)
#define EXTEND(client) rig_call(client, "extend", "{'lease': '%s', 'ttl_ms': 99000}", lease)

static char lease[128];

static struct rig_client *start(struct rig *rig, const char *settings)
{
	rig_configure(rig, settings);
	struct rig_client *client = rig_connect(rig, 0);
	uint32_t id = rig_call(client, "lease", "{'detach': true}");
	(void)text_format(lease, sizeof lease, "%s", rig_text(client, id, "lease"));
	return client;
}

static struct rig_client *start_paused(struct rig *rig)
{
	struct rig_client *client = start(rig, POOL);
	assert_outcome(client, ON_LEASE(client, "pause"), "ok");
	return client;
}

static void assert_waits_for_store(struct rig_client *client, uint32_t id)
{
	assert_outcome(client, id, "waiting");
	client->rig->store.stalling_verbs = 0;
	assert_outcome(client, rig_settled(client, id), "ok");
}

static void a_paused_lease_is_changed_on_disk_before_the_reply(void **state)
{
	struct rig *rig = *state;
	struct rig_client *client = start_paused(rig);
	rig->store.stalling_verbs = REWRITES;
	uint32_t id = EXTEND(client);
	assert_waits_for_store(client, id);
	assert_non_null(wire_get(rig_result(client, id), "expires"));
	rig->store.stalling_verbs = REMOVALS;
	assert_waits_for_store(client, ON_LEASE(client, "release"));

	start_paused(rig);
	start_paused(rig);
	rig->store.stalling_verbs = REMOVALS;
	id = rig_call(client, "end_leases", "{'all': true}");
	assert_waits_for_store(client, id);
	assert_int_equal(wire_get_uint(rig_result(client, id), "ended", 0), 2);
}

static void a_lease_with_nothing_on_disk_waits_for_no_store(void **state)
{
	struct rig *rig = *state;
	struct rig_client *client = start(rig, POOL);
	rig->store.hangs = true;
	assert_outcome(client, EXTEND(client), "ok");
	assert_outcome(client, ON_LEASE(client, "release"), "ok");
}

static void a_change_during_a_pause_waits_for_the_save_and_then_for_itself(void **state)
{
	struct rig *rig = *state;
	for (int releases = 0; releases < 2; releases++) {
		struct rig_client *client = start(rig, POOL);
		rig->store.stalls_flushes = true;
		ON_LEASE(client, "pause");
		uint32_t id = releases ? ON_LEASE(client, "release") : EXTEND(client);
		assert_outcome(client, id, "waiting");
		rig->store.stalls_flushes = false;
		rig->store.stalling_verbs = REWRITES | REMOVALS;
		assert_waits_for_store(client, rig_settled(client, id));
	}
}

static void a_release_during_a_resume_waits_for_the_pause_to_go(void **state)
{
	struct rig *rig = *state;
	struct rig_client *client = start_paused(rig);
	rig->store.stalling_verbs = REMOVALS;
	rig_call(client, "exec", "{'lease': '%s', 'code': 'quick'}", lease);
	assert_int_equal(rig->dispatcher.leases.count, 1);
	assert_waits_for_store(client, ON_LEASE(client, "release"));
}

static void a_rewrite_under_way_does_not_stand_for_a_later_deletion(void **state)
{
	struct rig *rig = *state;
	struct rig_client *client = start_paused(rig);
	rig->store.stalling_verbs = REWRITES;
	EXTEND(client);
	uint32_t id = ON_LEASE(client, "release");
	rig->store.stalling_verbs = REMOVALS;
	assert_waits_for_store(client, rig_settled(client, id));
}

static void a_disk_that_fails_or_hangs_is_reported(void **state)
{
	struct rig *rig = *state;
	struct rig_client *client = start_paused(rig);
	rig->store.failing_verbs = REWRITES;
	assert_message_has(client, EXTEND(client), "a restart before that ends would undo");
	rig->store.failing_verbs = 0;
	rig->store.hangs = true;
	uint32_t id = ON_LEASE(client, "release");
	rig_pass_ms(rig, 61000);
	assert_outcome(client, id, "unavailable");
	assert_message_has(client, id, "does not answer");
}

#define TAKE(client) rig_call(client, "snapshot", "{'lease': '%s', 'name': 's'}", lease)

static const struct snapshot *named(struct rig *rig)
{
	struct rpc_error why;
	return snapshots_find(&rig->snapshots, "", span_of("s"), &why);
}

static void a_cancel_comes_too_late_for_a_snapshot_that_has_taken_a_name(void **state)
{
	struct rig *rig = *state;
	struct rig_client *client = start(rig, POOL);
	TAKE(client);
	rig->store.stalling_verbs = REWRITES;
	uint32_t id = TAKE(client);
	rig_call(client, "cancel", "{'request': %u}", id);
	assert_waits_for_store(client, id);
	assert_string_equal(named(rig)->manifest.id, rig_text(client, id, "snapshot"));
}

static void a_snapshot_is_in_the_trail_before_it_takes_a_name(void **state)
{
	static char trail[64 * KIB];
	struct rig *rig = *state;
	struct rig_client *client = start(rig, POOL);
	TAKE(client);
	rig->store.stalling_verbs = REWRITES;
	uint32_t id = TAKE(client);
	ON_LEASE(client, "release");
	assert_outcome(client, id, "unknown_lease");
	rig->store.stalling_verbs = 0;
	assert_int_equal(snapshots_totals(&rig->snapshots, NULL).kept, 2);
	assert_true(pread(rig->audit.fd, trail, sizeof trail - 1, 0) > 0);
	assert_non_null(strstr(trail, named(rig)->manifest.id));
}

static void a_snapshot_that_the_trail_refuses_leaves_the_name_where_it_was(void **state)
{
	struct rig *rig = *state;
	struct rig_client *client = start(rig, POOL);
	uint32_t first = TAKE(client);
	rig->store.stalls_flushes = true;
	uint32_t second = TAKE(client);
	audit_log_set_file(&rig->audit, open("/dev/full", O_WRONLY | O_CLOEXEC), "");
	rig->store.stalls_flushes = false;
	assert_message_has(client, rig_settled(client, second), "audit trail");
	assert_int_equal(snapshots_totals(&rig->snapshots, NULL).kept, 1);
	assert_non_null(named(rig));
	assert_string_equal(named(rig)->manifest.id, rig_text(client, first, "snapshot"));
}

static void a_tree_is_dropped_only_if_that_lets_the_save_fit(void **state)
{
	static const struct {
		const char *server;
		int env_bytes; /* each 4 KiB of it takes a place */
		const char *outcome;
		enum tree_state tree;
	} cases[] = {
		{ "max_snapshots = 2", 5000, "over_limit", TREE_READY },
		{ "snapshot_budget = 1MiB", 0, "ok", TREE_ABSENT },
	};
	struct rig *rig = *state;
	struct rpc_error why;
	TAKE(start(rig, POOL));
	struct snapshot *cached = snapshots_find(&rig->snapshots, "", span_of("s"), &why);
	cached->tree = TREE_READY;
	assert_int_equal(snapshot_charge_cache(cached, MIB - snapshot_size(cached), NULL), 0);
	for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
		char settings[128];
		(void)text_format(settings, sizeof settings, "[server]\n%s\n" POOL,
				  cases[i].server);
		rig_configure(rig, settings);
		struct rig_client *client = rig_connect(rig, 0);
		uint32_t id =
			rig_call(client, "lease", "{'env': {'A': '%*s'}}", cases[i].env_bytes, "");
		id = rig_call(client, "snapshot", "{'lease': '%s'}", rig_text(client, id, "lease"));
		assert_outcome(client, id, cases[i].outcome);
		assert_int_equal(cached->tree, cases[i].tree);
	}
}

/* Other hosts are told of them as paused, and so wait for them instead of calling them lost. */
static void a_draining_host_counts_the_leases_that_it_has_yet_to_pause(void **state)
{
	struct rig *rig = *state;
	const struct leases *leases = &rig->dispatcher.leases;
	struct rig_client *client = start_paused(rig);
	assert_outcome(client, rig_call(client, "lease", "{'detach': true}"), "ok");
	assert_outcome(client, rig_call(client, "lease", "{'detach': false}"), "ok");
	assert_int_equal(leases_count_to_pause(leases), 0);

	rig->store.hangs = true;
	dispatcher_drain(&rig->dispatcher);
	rig_pass_ms(rig, 10);
	assert_int_equal(leases_count_to_pause(leases), 1);
	assert_int_equal(snapshots_totals(&rig->snapshots, NULL).paused, 1);

	rig->store.hangs = false;
	rig_pass_ms(rig, 10);
	assert_int_equal(leases_count_to_pause(leases), 0);
	assert_int_equal(snapshots_totals(&rig->snapshots, NULL).paused, 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		RIG_TEST(a_paused_lease_is_changed_on_disk_before_the_reply),
		RIG_TEST(a_lease_with_nothing_on_disk_waits_for_no_store),
		RIG_TEST(a_change_during_a_pause_waits_for_the_save_and_then_for_itself),
		RIG_TEST(a_release_during_a_resume_waits_for_the_pause_to_go),
		RIG_TEST(a_rewrite_under_way_does_not_stand_for_a_later_deletion),
		RIG_TEST(a_disk_that_fails_or_hangs_is_reported),
		RIG_TEST(a_cancel_comes_too_late_for_a_snapshot_that_has_taken_a_name),
		RIG_TEST(a_snapshot_is_in_the_trail_before_it_takes_a_name),
		RIG_TEST(a_snapshot_that_the_trail_refuses_leaves_the_name_where_it_was),
		RIG_TEST(a_tree_is_dropped_only_if_that_lets_the_save_fit),
		RIG_TEST(a_draining_host_counts_the_leases_that_it_has_yet_to_pause),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
