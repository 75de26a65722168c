/* poolmgr. Has the store make each change of the catalog. Trusts its replies. */
#include "poolmgr/snapshot/catalog_disk.h"

#include "base/log.h"

#define RETRY_NS (2 * NS_PER_S)

struct snapshot_change {
	struct store_op op;
	struct snapshot *snapshot;
	snapshot_freer *free_snapshot;
	uint64_t version;
	bool has_failed;
	struct timer retry;
};

/* STORE_VERB_COUNT if the disk is as it should be. */
static enum store_verb next_verb(const struct snapshot *snapshot)
{
	if (snapshot->is_saving)
		return STORE_VERB_COUNT;
	if (snapshot_is_wanted(snapshot))
		return snapshot->version > snapshot->stored_version ? STORE_REWRITE
								    : STORE_VERB_COUNT;
	if (snapshot->holds == 0 && snapshot->has_folder)
		return STORE_REMOVE;
	/* With no manifest left this does nothing, but answers a wait in its turn. */
	return snapshot->has_manifest || !LIST_EMPTY(&snapshot->waits) ? STORE_UNLIST
								       : STORE_VERB_COUNT;
}

static void end_waits(struct snapshot *snapshot, uint64_t version, const struct rpc_error *why)
{
	for (struct snapshot_wait *wait = LIST_FIRST(&snapshot->waits); wait;) {
		if (wait->version > version) {
			wait = LIST_NEXT(wait, next);
			continue;
		}
		snapshot_wait_cancel(wait);
		wait->done(wait, why);
		wait = LIST_FIRST(&snapshot->waits);
	}
}

static void on_change_connected(struct store_op *op, const struct store_reply *reply)
{
	struct snapshot_change *change = CONTAINER_OF(op, struct snapshot_change, op);
	AUTO_BUF struct buf bytes = { 0 };
	(void)reply;
	if (snapshot_is_wanted(change->snapshot)) /* A rewrite does not stand for a deletion. */
		change->version = change->snapshot->version;
	manifest_pack(&bytes, &change->snapshot->manifest);
	if (bytes.failed || store_op_send_frame(op, STORE_FRAME_MANIFEST, buf_span(&bytes)) < 0)
		store_op_abandon(op);
}

/* Returns false if there is nothing to do. */
static bool choose_change(struct snapshot_change *change)
{
	const struct snapshot *snapshot = change->snapshot;
	struct store_request *request = &change->op.request;
	request->verb = next_verb(snapshot);
	request->flags = snapshot->has_manifest ? STORE_DURABLE : 0;
	memcpy(request->id, snapshot->manifest.id, sizeof request->id);
	memcpy(request->parts, snapshot->parts, sizeof request->parts);
	change->version = snapshot->version;
	return request->verb != STORE_VERB_COUNT;
}

/* The caller that deletes it may release it in the same turn, and then all goes at once. */
static bool prepare_change(struct store_op *op)
{
	struct snapshot_change *change = CONTAINER_OF(op, struct snapshot_change, op);
	uint32_t verb = op->request.verb;
	if (!choose_change(change))
		op->request.verb = verb;
	return true;
}

static void go_on(void *context)
{
	struct snapshot_change *change = context;
	struct snapshot *snapshot = change->snapshot;
	timer_stop(&change->retry);
	if (choose_change(change)) {
		snapshot->set->changes += !change->has_failed;
		store_op_start(&snapshot->set->ops, &change->op);
		return;
	}
	snapshot->change = NULL;
	if (!snapshot_is_wanted(snapshot) && snapshot->holds == 0)
		change->free_snapshot(snapshot);
	free(change);
}

static void on_change_finished(struct store_op *op, const struct store_reply *reply, int fds[2])
{
	struct snapshot_change *change = CONTAINER_OF(op, struct snapshot_change, op);
	struct snapshot *snapshot = change->snapshot;
	struct rpc_error why;
	(void)fds;
	snapshot->set->changes -= !change->has_failed;
	if (reply->error == 0) {
		snapshot->stored_version = change->version;
		snapshot->has_manifest &= op->request.verb == STORE_REWRITE;
		snapshot->has_folder &= op->request.verb != STORE_REMOVE;
		change->has_failed = false;
		end_waits(snapshot, change->version, NULL);
	} else if (reply->error == -ECONNRESET && !change->has_failed) {
		/* The next store has one more try before anyone is told. */
		change->has_failed = true;
	} else {
		store_op_explain(op, reply, &why);
		if (!change->has_failed)
			log_warning("%s is not yet %s: %s", snapshot->manifest.id,
				    snapshot_is_wanted(snapshot) ? "updated" : "removed",
				    why.message);
		change->has_failed = true;
		end_waits(snapshot, change->version, &why);
		timer_start(&change->retry, RETRY_NS);
		return;
	}
	go_on(change);
}

void catalog_disk_update(struct snapshot *snapshot, snapshot_freer *free_snapshot)
{
	static const struct store_op_handlers handlers = { .prepare = prepare_change,
							   .connected = on_change_connected,
							   .finished = on_change_finished };
	struct snapshot_change *change = snapshot->change;
	if (change) {
		if (event_pending(&change->retry.event, EV_TIMEOUT, NULL))
			timer_start(&change->retry, 0);
		return;
	}
	change = snapshot->change = malloc(sizeof *change);
	CHECK(change); /* A deletion that is forgotten would come back. */
	*change = (struct snapshot_change){ { &handlers, .lane = &snapshot->account->lane },
					    .snapshot = snapshot,
					    .free_snapshot = free_snapshot };
	timer_init(&change->retry, snapshot->set->loop->base, go_on, change);
	go_on(change);
}

void snapshot_wait_cancel(struct snapshot_wait *wait)
{
	if (wait->snapshot)
		LIST_REMOVE(wait, next);
	wait->snapshot = NULL;
}
