/* poolmgr. The snapshots of this host. Trusts the store's reports, and no caller's names. */
#include "poolmgr/snapshot/catalog.h"

#include "base/log.h"
#include "base/text.h"
#include "poolmgr/audit/fields.h"
#include "settings/quantity.h"

#include <search.h>

/* A manifest takes one more place for each so many bytes, so that places bound memory. */
#define PLACE_BYTES (4 * KIB)
/* The clock may be set, so no wait is trusted for longer. */
#define MAX_EXPIRY_WAIT_US UINT64_C(10000000)
enum {
	EXPIRIES_PER_TURN = 256
};

static int compare_ids(const void *a, const void *b)
{
	return strcmp(((const struct manifest *)a)->id, ((const struct manifest *)b)->id);
}

static int compare_names(const void *a, const void *b)
{
	const struct manifest *first = a, *second = b;
	int order = strcmp(first->name, second->name);
	return order != 0 ? order : strcmp(first->tenant, second->tenant);
}

static struct snapshot *snapshot_at(struct manifest *const *node)
{
	return node ? CONTAINER_OF(*node, struct snapshot, manifest) : NULL;
}

struct snapshot *snapshots_by_id(const struct snapshots *set, const char *id)
{
	struct manifest key;
	(void)text_format(key.id, sizeof key.id, "%s", id);
	return snapshot_at(tfind(&key, &set->by_id, compare_ids));
}

struct snapshot *snapshots_by_name(const struct snapshots *set, const char *tenant,
				   struct span name)
{
	struct manifest key;
	(void)text_format(key.tenant, sizeof key.tenant, "%s", tenant);
	(void)text_format(key.name, sizeof key.name, "%.*s", (int)min_u64(name.size, KIB),
			  name.data);
	return span_is(name, key.name) ? snapshot_at(tfind(&key, &set->by_name, compare_names))
				       : NULL;
}

struct snapshot *snapshot_new(struct snapshots *set, const char *id, const char *tenant,
			      enum snapshot_kind kind)
{
	struct snapshot_account *account = budget_account(&set->budget, tenant);
	struct snapshot *snapshot = account ? malloc(sizeof *snapshot) : NULL;
	if (!snapshot)
		return NULL;
	*snapshot = (struct snapshot){ set, .manifest.kind = kind, .holds = 1, .account = account };
	(void)text_format(snapshot->manifest.id, sizeof snapshot->manifest.id, "%s", id);
	memcpy(snapshot->manifest.tenant, account->tenant, sizeof account->tenant);
	if (tsearch(&snapshot->manifest, &set->by_id, compare_ids))
		return snapshot;
	free(snapshot);
	return NULL;
}

static void snapshot_free(struct snapshot *snapshot)
{
	(void)tdelete(&snapshot->manifest, &snapshot->set->by_id, compare_ids);
	manifest_free(&snapshot->manifest);
	free(snapshot->damage);
	free(snapshot);
}

struct snapshot_cost snapshot_cost_now(const struct snapshot *snapshot)
{
	const struct manifest *manifest = &snapshot->manifest;
	/* Batches are bounded, and each has one build. */
	return (struct snapshot_cost){ snapshot_size(snapshot) + snapshot->cache_bytes,
				       manifest->kind == SNAPSHOT_BUILD
					       ? 0
					       : 1 + manifest_held_bytes(manifest) / PLACE_BYTES };
}

int snapshot_charge(struct snapshot *snapshot, struct rpc_error *why)
{
	const struct manifest *manifest = &snapshot->manifest;
	struct snapshot_budget *budget = &snapshot->set->budget;
	struct snapshot_cost cost = snapshot_cost_now(snapshot);
	if (manifest->kind == SNAPSHOT_NOTES)
		return 0;
	bool is_free = manifest->kind == SNAPSHOT_BUILD && cost.bytes <= STORE_FREE_BUILD_BYTES;
	if (why && !is_free &&
	    budget_check(budget, snapshot->account, snapshot->charged, cost, why) < 0)
		return -EINVAL;
	budget_charge(budget, snapshot->account, &snapshot->charged, cost);
	return 0;
}

int snapshot_charge_cache(struct snapshot *snapshot, uint64_t bytes, struct rpc_error *why)
{
	uint64_t before = snapshot->cache_bytes;
	snapshot->cache_bytes = bytes;
	int rc = snapshot_charge(snapshot, bytes > before ? why : NULL);
	if (rc < 0)
		snapshot->cache_bytes = before;
	return rc;
}

static void note_change(struct snapshot *snapshot, struct snapshot_wait *wait)
{
	snapshot->version++;
	if (wait) {
		snapshot_wait_cancel(wait);
		wait->snapshot = snapshot;
		wait->version = snapshot->version;
		LIST_INSERT_HEAD(&snapshot->waits, wait, next);
	}
	snapshot->set->only_held -= snapshot->is_only_held;
	snapshot->is_only_held = !snapshot_is_wanted(snapshot) && snapshot->holds > 0;
	snapshot->set->only_held += snapshot->is_only_held;
	if (!snapshot_is_wanted(snapshot) && snapshot->holds == 0)
		budget_charge(&snapshot->set->budget, snapshot->account, &snapshot->charged,
			      (struct snapshot_cost){ 0 });
	catalog_disk_update(snapshot, snapshot_free);
}

void snapshot_await(struct snapshot *snapshot, struct snapshot_wait *wait)
{
	note_change(snapshot, wait);
}

static void tell_listed(struct snapshot *snapshot)
{
	struct snapshot_watcher *watcher;
	LIST_FOREACH(watcher, &snapshot->set->watchers, next)
		if (watcher->listed && snapshot->manifest.kind != SNAPSHOT_NOTES)
			watcher->listed(watcher, snapshot);
}

static void count_listed(const struct snapshot *snapshot, uint64_t step)
{
	snapshot->account->kept += snapshot->manifest.kind == SNAPSHOT_KEPT ? step : 0;
	snapshot->account->paused += snapshot->manifest.kind == SNAPSHOT_PAUSED ? step : 0;
}

static void forget_name(struct snapshot *snapshot)
{
	struct snapshots *set = snapshot->set;
	if (snapshot_at(tfind(&snapshot->manifest, &set->by_name, compare_names)) == snapshot)
		(void)tdelete(&snapshot->manifest, &set->by_name, compare_names);
}

static void unlist(struct snapshot *snapshot)
{
	struct snapshots *set = snapshot->set;
	snapshot->is_listed = false;
	TAILQ_REMOVE(&set->listed, snapshot, in_set);
	count_listed(snapshot, UINT64_MAX);
	forget_name(snapshot);
	if (set->notes == snapshot)
		set->notes = NULL;
	snapshot->holds++;
	/* A watcher may remove and free itself. */
	for (struct snapshot_watcher *each = LIST_FIRST(&set->watchers), *next; each; each = next) {
		next = LIST_NEXT(each, next);
		if (each->unlisted && snapshot->manifest.kind != SNAPSHOT_NOTES)
			each->unlisted(each, snapshot);
	}
	snapshot->holds--;
}

void snapshot_delete(struct snapshot *snapshot, struct snapshot_wait *wait)
{
	if (snapshot->is_listed)
		unlist(snapshot);
	if (snapshot->damage)
		TAILQ_REMOVE(&snapshot->set->damaged, snapshot, in_set);
	free(snapshot->damage);
	snapshot->damage = NULL;
	note_change(snapshot, wait);
}

void snapshot_rewrite(struct snapshot *snapshot, struct snapshot_wait *wait)
{
	(void)snapshot_charge(snapshot, NULL);
	note_change(snapshot, wait);
}

void snapshot_unname(struct snapshot *snapshot, struct snapshot_wait *wait)
{
	forget_name(snapshot);
	snapshot->manifest.name[0] = '\0';
	snapshot_rewrite(snapshot, wait);
	if (snapshot->is_listed)
		tell_listed(snapshot);
}

struct snapshot *snapshot_hold(struct snapshot *snapshot)
{
	snapshot->holds++;
	return snapshot;
}

void snapshot_release(struct snapshot *snapshot)
{
	if (!snapshot)
		return;
	CHECK(snapshot->holds > 0);
	if (--snapshot->holds == 0 &&
	    (!snapshot_is_wanted(snapshot) || snapshot->manifest.kind == SNAPSHOT_BUILD))
		snapshot_delete(snapshot, NULL);
}

static bool has_expired(const struct snapshot *snapshot, uint64_t now_us)
{
	return snapshot->manifest.expires_us != 0 && snapshot->manifest.expires_us <= now_us;
}

static void await_expiry(struct snapshots *set, uint64_t expires_us)
{
	if (expires_us == 0 || (set->next_expiry_us != 0 && set->next_expiry_us < expires_us))
		return;
	uint64_t now_us = clock_wall_us();
	set->next_expiry_us = expires_us;
	timer_start(&set->expiry,
		    min_u64(expires_us - min_u64(expires_us, now_us), MAX_EXPIRY_WAIT_US) *
			    NS_PER_US);
}

static void expire(void *context)
{
	struct snapshots *set = context;
	struct snapshot *due[EXPIRIES_PER_TURN], *snapshot;
	size_t count = 0;
	uint64_t now_us = clock_wall_us(), next_us = UINT64_MAX;
	TAILQ_FOREACH(snapshot, &set->listed, in_set) {
		if (count < ARRAY_LEN(due) && has_expired(snapshot, now_us))
			due[count++] = snapshot_hold(snapshot);
		else if (snapshot->manifest.expires_us != 0)
			next_us = min_u64(next_us, snapshot->manifest.expires_us);
	}
	set->next_expiry_us = 0;
	await_expiry(set, next_us == UINT64_MAX ? 0 : next_us);
	for (size_t i = 0; i < count; i++) {
		snapshot_record_deletion(due[i], "expired");
		snapshot_delete(due[i], NULL);
		snapshot_release(due[i]);
	}
}

static bool is_newer(const struct manifest *a, const struct manifest *b)
{
	return a->created_us != b->created_us ? a->created_us > b->created_us
					      : compare_ids(a, b) > 0;
}

int snapshot_list(struct snapshot *snapshot, struct snapshot_wait *wait)
{
	struct snapshots *set = snapshot->set;
	struct manifest *manifest = &snapshot->manifest;
	struct snapshot *loser = NULL, *before = TAILQ_LAST(&set->listed, snapshot_list);
	if (manifest->kind == SNAPSHOT_KEPT && manifest->name[0]) {
		struct manifest **holder = tsearch(manifest, &set->by_name, compare_names);
		if (!holder)
			return -ENOMEM;
		if (*holder != manifest)
			loser = is_newer(manifest, *holder) ? snapshot_at(holder) : snapshot;
		if (loser != snapshot)
			*holder = manifest;
	}
	while (before && is_newer(&before->manifest, manifest))
		before = TAILQ_PREV(before, snapshot_list, in_set);
	if (before)
		TAILQ_INSERT_AFTER(&set->listed, before, snapshot, in_set);
	else
		TAILQ_INSERT_HEAD(&set->listed, snapshot, in_set);
	snapshot->is_listed = true;
	count_listed(snapshot, 1);
	if (manifest->kind == SNAPSHOT_NOTES)
		set->notes = snapshot;
	await_expiry(set, manifest->expires_us);
	if (loser)
		snapshot_unname(loser, wait);
	if (loser != snapshot)
		tell_listed(snapshot);
	return 0;
}

void snapshot_keep_damaged(struct snapshot *snapshot, struct span reason)
{
	snapshot->damage = span_dup(reason);
	CHECK(snapshot->damage); /* Without it, this would be removed. */
	TAILQ_INSERT_TAIL(&snapshot->set->damaged, snapshot, in_set);
	log_warning("snapshot %s cannot be used: %s. It is kept until it is deleted by its id",
		    snapshot->manifest.id, snapshot->damage);
}

static void explain_unknown(const struct snapshots *set, struct span wanted, struct rpc_error *why)
{
	const char *hint = "it may have expired or been deleted. `snapshots` lists those there are";
	if (set->problem[0])
		hint = set->problem;
	else if (set->is_temporary)
		hint = "another private daemon is running, and has those that were saved before. "
		       "`sandpool serve` shares them between clients";
	else if (!TAILQ_EMPTY(&set->damaged) && !store_is_id(wanted))
		hint = "it may have expired, been deleted, or be a damaged one that the daemon's "
		       "log "
		       "names";
	(void)rpc_error_set(why, ERROR_UNKNOWN_SNAPSHOT, "there is no snapshot \"%.*s\": %s",
			    QUOTED(wanted), hint);
}

struct snapshot *snapshots_find(struct snapshots *set, const char *tenant, struct span id_or_name,
				struct rpc_error *why)
{
	char id[SNAPSHOT_ID_BYTES];
	(void)text_format(id, sizeof id, "%.*s", QUOTED(id_or_name));
	struct snapshot *found = store_is_id(id_or_name)
					 ? snapshots_by_id(set, id)
					 : snapshots_by_name(set, tenant, id_or_name);
	if (!set->is_loaded)
		(void)snapshots_check_storable(set, why);
	else if (found && found->damage)
		(void)rpc_error_set(why, ERROR_BAD_SNAPSHOT, "snapshot %s cannot be used: %s", id,
				    found->damage);
	else if (!found || !found->is_listed || found->manifest.kind != SNAPSHOT_KEPT ||
		 strcmp(found->manifest.tenant, tenant) != 0 || has_expired(found, clock_wall_us()))
		explain_unknown(set, id_or_name, why);
	else
		return found;
	return NULL;
}

struct snapshot_totals snapshots_totals(const struct snapshots *set, const char *tenant)
{
	struct snapshot_totals totals = { 0 };
	const struct snapshot_account *account;
	const struct snapshot *snapshot;
	LIST_FOREACH(account, &set->budget.accounts, next) {
		if (tenant && strcmp(account->tenant, tenant) != 0)
			continue;
		totals.kept += account->kept;
		totals.paused += account->paused;
		totals.bytes += account->used.bytes;
	}
	TAILQ_FOREACH(snapshot, &set->damaged, in_set)
		totals.damaged += !tenant || !tenant[0];
	return totals;
}

int snapshots_expiry(const struct snapshots *set, const char *tenant, uint64_t ttl_ms,
		     uint64_t *ret_expires_us, struct rpc_error *why)
{
	const struct settings *settings = set->settings;
	uint64_t most_ms = settings->server.snapshots.ttl_max_ms;
	for (size_t i = 0; i < settings->tenant_count; i++)
		if (strcmp(settings->tenants[i].name, tenant) == 0)
			most_ms = min_u64(most_ms, settings->tenants[i].snapshots.ttl_max_ms);
	if (ttl_ms > most_ms) {
		AUTO_BUF struct buf most = { 0 };
		quantity_format(&most, most_ms, UNIT_MS);
		return rpc_error_set(why, ERROR_OVER_LIMIT,
				     "\"ttl_ms\" is above snapshot_ttl_max, which is %.*s",
				     (int)most.size, most.data);
	}
	uint64_t life_ms = ttl_ms > 0 ? ttl_ms : most_ms;
	*ret_expires_us = life_ms == LIMIT_NONE
				  ? 0
				  : clock_wall_us() + min_u64(life_ms, UINT64_MAX / 4000) * 1000;
	return 0;
}

void snapshot_record_deletion(const struct snapshot *snapshot, const char *cause)
{
	static struct tenant_settings dropped; /* What it allowed the trail is no longer known. */
	const struct manifest *manifest = &snapshot->manifest;
	struct audit_subject subject = { .tenant = snapshot->account->settings };
	if (!subject.tenant && manifest->tenant[0]) {
		memcpy(dropped.name, manifest->tenant, sizeof dropped.name);
		dropped.audit_content = AUDIT_NONE;
		subject.tenant = &dropped;
	}
	msgpack_unpacked labels;
	subject.labels = manifest_unpack(&manifest->labels, &labels);
	struct audit_log *audit = snapshot->set->audit;
	struct buf *out = audit_log_begin(audit, "snapshot_deleted", NULL, NULL, &subject);
	if (out) {
		jsonl_text(out, "snapshot", manifest->id);
		jsonl_text(out, "cause", cause);
		audit_log_commit_anyway(audit);
	}
	msgpack_unpacked_destroy(&labels);
}

const char *snapshots_problem(const struct snapshots *set)
{
	const char *problem = set->problem[0] ? set->problem : store_ops_problem(&set->ops);
	return problem || set->is_loaded ? problem
					 : "the snapshots in `state_dir` have not been read yet";
}

int snapshots_check_storable(const struct snapshots *set, struct rpc_error *why)
{
	const char *problem = snapshots_problem(set);
	return problem ? rpc_error_set(why, ERROR_UNAVAILABLE, "snapshots cannot be kept: %s",
				       problem)
		       : 0;
}

void snapshots_init(struct snapshots *set, struct loop *loop, struct audit_log *audit)
{
	*set = (struct snapshots){ .loop = loop, .audit = audit };
	TAILQ_INIT(&set->listed);
	TAILQ_INIT(&set->damaged);
	store_ops_init(&set->ops, loop);
	timer_init(&set->expiry, loop->base, expire, set);
}

void snapshots_configure(struct snapshots *set, const struct settings *settings)
{
	set->settings = settings;
	budget_configure(&set->budget, settings);
}

void snapshots_take_store(struct snapshots *set, struct control_message *message)
{
	set->is_temporary = message->control.value == 1;
	(void)text_format(set->problem, sizeof set->problem, "%s", message->control.text);
	store_ops_connect(&set->ops, fd_move(&message->fds[0]));
}

void snapshots_watch(struct snapshots *set, struct snapshot_watcher *watcher)
{
	LIST_INSERT_HEAD(&set->watchers, watcher, next);
}
