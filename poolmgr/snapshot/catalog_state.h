/* poolmgr. All that is kept of the snapshots. catalog.h has what can be done with them. */
#pragma once

#include "poolmgr/audit/audit_log.h"
#include "poolmgr/snapshot/budget.h"
#include "poolmgr/snapshot/manifest.h"
#include "protocol/rpc_error.h"

struct snapshot_stock;

/* See tree_cache.h. A ready tree takes `cache_bytes`, and stays while its snapshot is held. */
enum tree_state {
	TREE_ABSENT,
	TREE_UNPACKING,
	TREE_READY,
	TREE_DROPPING
};

struct snapshot {
	struct snapshots *set;
	struct manifest manifest; /* with its id and its kind */
	uint64_t part_bytes[PART_COUNT];
	uint64_t holds;
	bool is_listed; /* until it is deleted or expires; a SNAPSHOT_BUILD, until its last release
			 */
	struct snapshot_stock *stock; /* the scheduler's, or NULL */
	TAILQ_ENTRY(snapshot) in_set;
	bool may_have_copies; /* the fleet's. It starts true for one that was found at the start */

	/* The rest is for this folder. */
	struct snapshot_account *account;
	struct snapshot_cost charged;
	uint64_t cache_bytes;
	enum tree_state tree;
	uint64_t next_tree_ns; /* after a failure, none is made before this */
	struct store_part parts[PART_COUNT];
	struct store_op *checker; /* that is having a part checked for the first time, or NULL */
	char *damage;             /* why its manifest could not be read; or NULL */
	bool is_only_held;        /* deleted, and in use */
	bool is_saving;           /* no change may overtake its first write */
	bool has_folder, has_manifest;    /* or may have */
	uint64_t version, stored_version; /* of the manifest */
	struct snapshot_change *change;   /* that is under way, or NULL */
	LIST_HEAD(, snapshot_wait) waits;
};

/* Each of these may be NULL. */
struct snapshot_watcher {
	LIST_ENTRY(snapshot_watcher) next;
	/* It has been saved, or found at the start, or its name has changed. */
	void (*listed)(struct snapshot_watcher *watcher, struct snapshot *snapshot);
	/* It is being deleted, or has expired: give up what is kept only for future use. */
	void (*unlisted)(struct snapshot_watcher *watcher, struct snapshot *snapshot);
};

struct snapshots {
	struct loop *loop;
	struct audit_log *audit;
	const struct settings *settings; /* borrowed until the next snapshots_configure */
	TAILQ_HEAD(snapshot_list, snapshot) listed; /* of every kind, the oldest first */
	LIST_HEAD(, snapshot_watcher) watchers;
	TAILQ_HEAD(, snapshot) damaged; /* nobody's, and kept until the operator deletes them */
	struct snapshot *notes;         /* the SNAPSHOT_NOTES, or NULL */
	bool is_loaded;                 /* what an earlier poolmgr left is known */
	bool is_temporary;              /* all go when this private daemon does */
	/*
	 * Called for each SNAPSHOT_PAUSED that an earlier poolmgr left, before the daemon serves
	 * and after the settings have come; the newest first. It holds the snapshot or deletes it.
	 */
	void (*found_paused)(void *owner, struct snapshot *snapshot);
	void *owner;

	/* The rest is for this folder. */
	struct store_ops ops;
	struct snapshot_budget budget;
	char problem[1024];    /* why state_dir cannot be used; or empty */
	void *by_id, *by_name; /* trees of tsearch */
	struct timer expiry;
	uint64_t next_expiry_us; /* none is earlier; or 0 */
	uint64_t changes;        /* that are on their first try */
	uint64_t only_held;
};

/* A wait for the disk, embedded in its owner. All zeroes is one that is not waiting. */
struct snapshot_wait {
	struct snapshot *snapshot; /* while it waits */
	uint64_t version;
	LIST_ENTRY(snapshot_wait) next;
	void (*done)(struct snapshot_wait *wait, const struct rpc_error *why); /* NULL: it is so */
};

static inline bool snapshot_is_wanted(const struct snapshot *snapshot)
{
	return snapshot->is_listed || snapshot->damage;
}
