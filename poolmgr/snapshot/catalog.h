/*
 * poolmgr. The snapshots of this host: whose they are, what they cost, and when they go. Their
 * bytes are the store's. No function here calls a callback before it returns.
 */
#pragma once

#include "poolmgr/snapshot/catalog_disk.h"

/* Of the listed ones; and the bytes of all, with those that are being saved or are only held. */
struct snapshot_totals {
	uint64_t kept, paused, bytes, damaged;
};

void snapshots_init(struct snapshots *set, struct loop *loop, struct audit_log *audit);
/* Borrows the settings until the next call. */
void snapshots_configure(struct snapshots *set, const struct settings *settings);
/* Takes the supervisor's CONTROL_STORE. */
void snapshots_take_store(struct snapshots *set, struct control_message *message);
/* NULL, or why no snapshot can be kept and no lease paused. */
const char *snapshots_problem(const struct snapshots *set);
/* The same, as an error for a caller. */
int snapshots_check_storable(const struct snapshots *set, struct rpc_error *why);
/* Whether a stop now would leave a change undone, or deleted bytes on the disk. */
static inline bool snapshots_are_busy(const struct snapshots *set)
{
	return set->changes > 0 || set->only_held > 0;
}

void snapshots_watch(struct snapshots *set, struct snapshot_watcher *watcher);

/*
 * The tenant's own SNAPSHOT_KEPT, not yet held. Or NULL and why not: unknown_snapshot, or
 * bad_snapshot for the id of one whose manifest could not be read.
 */
struct snapshot *snapshots_find(struct snapshots *set, const char *tenant, struct span id_or_name,
				struct rpc_error *why);
/* Of one tenant, or with NULL of all. */
struct snapshot_totals snapshots_totals(const struct snapshots *set, const char *tenant);
/*
 * The `expires_us` of a SNAPSHOT_KEPT that is taken now. `ttl_ms` is 0 if none was asked for.
 * Refuses one that is above the settings' cap. A SNAPSHOT_PAUSED ends only with its lease.
 */
int snapshots_expiry(const struct snapshots *set, const char *tenant, uint64_t ttl_ms,
		     uint64_t *ret_expires_us, struct rpc_error *why);

/* While it is held, it and its parts can be used, even once it is deleted. Returns `snapshot`. */
struct snapshot *snapshot_hold(struct snapshot *snapshot);
/* Takes NULL. */
void snapshot_release(struct snapshot *snapshot);

static inline uint64_t snapshot_size(const struct snapshot *snapshot)
{
	return snapshot->part_bytes[PART_FILES] + snapshot->part_bytes[PART_MEMORY];
}

/*
 * Unlists it at once. `done` says when that would survive a power cut. If it reports a failure, the
 * deletion is still tried again until it works. Its bytes go at the last release. It may be called
 * twice. `wait` may be NULL; otherwise set its `done`.
 */
void snapshot_delete(struct snapshot *snapshot, struct snapshot_wait *wait);
/* Stores `snapshot->manifest` again, after the caller has changed its `lease`. `wait` likewise. */
void snapshot_rewrite(struct snapshot *snapshot, struct snapshot_wait *wait);
/* Takes its name away, for good. `wait` likewise. */
void snapshot_unname(struct snapshot *snapshot, struct snapshot_wait *wait);
/* Waits for every change so far; and first for the end of its save, if that is under way. */
void snapshot_await(struct snapshot *snapshot, struct snapshot_wait *wait);

/* Writes `snapshot_deleted` to the trail, for a deletion that no call here asked for. */
void snapshot_record_deletion(const struct snapshot *snapshot, const char *cause);
/* Counts a cache of `bytes` in all against the budgets, or refuses. Fewer are never refused. */
int snapshot_charge_cache(struct snapshot *snapshot, uint64_t bytes, struct rpc_error *why);

/* The rest is for this folder. */

/* Of any kind, listed or not; or NULL. */
struct snapshot *snapshots_by_id(const struct snapshots *set, const char *id);
/* One that is held once, and unlisted. `id` must be new. NULL for want of memory. */
struct snapshot *snapshot_new(struct snapshots *set, const char *id, const char *tenant,
			      enum snapshot_kind kind);
/* Of its parts, its cache and its manifest. */
struct snapshot_cost snapshot_cost_now(const struct snapshot *snapshot);
/* Charges it that. With NULL, whatever the budgets. */
int snapshot_charge(struct snapshot *snapshot, struct rpc_error *why);
/* The holder of that name, or NULL. */
struct snapshot *snapshots_by_name(const struct snapshots *set, const char *tenant,
				   struct span name);
/*
 * Lists it, and tells the watchers. Of two with one name the older loses it, and then `wait`, which
 * may be NULL, is started as by snapshot_unname. Returns -ENOMEM.
 */
int snapshot_list(struct snapshot *snapshot, struct snapshot_wait *wait);
/* Keeps an unlisted one as it is on the disk, and says so in the log. */
void snapshot_keep_damaged(struct snapshot *snapshot, struct span reason);
