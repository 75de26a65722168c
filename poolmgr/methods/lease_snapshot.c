/* poolmgr. `snapshot`. The lease goes on as it was, whatever becomes of that. */
#include "poolmgr/methods/lease_snapshot.h"

#include "poolmgr/audit/fields.h"
#include "poolmgr/snapshot/origin.h"
#include "protocol/pack.h"

/* For a temporary one whose daemon dies before its connection closes. */
#define TEMPORARY_US (UINT64_C(24) * 60 * 60 * 1000 * 1000)

/* Ties a temporary snapshot to its connection, until either goes. */
struct temporary {
	struct snapshot *snapshot;
	struct conn_watcher on_conn;
	struct snapshot_watcher on_set;
};

static void on_unlisted(struct snapshot_watcher *watcher, struct snapshot *snapshot)
{
	struct temporary *temporary = CONTAINER_OF(watcher, struct temporary, on_set);
	if (snapshot != temporary->snapshot)
		return;
	conn_unwatch(&temporary->on_conn);
	LIST_REMOVE(watcher, next);
	free(temporary);
}

static void on_disconnect(struct conn_watcher *watcher)
{
	snapshot_delete(CONTAINER_OF(watcher, struct temporary, on_conn)->snapshot, NULL);
}

static int tie_to_connection(struct snapshot *snapshot, struct conn *conn)
{
	struct temporary *temporary = calloc(1, sizeof *temporary);
	if (!temporary)
		return -ENOMEM;
	temporary->snapshot = snapshot;
	temporary->on_set.unlisted = on_unlisted;
	snapshots_watch(snapshot->set, &temporary->on_set);
	conn_watch(conn, &temporary->on_conn, on_disconnect);
	return 0;
}

void lease_save_audit(struct buf *out, struct audit_rule content, const struct snapshot *snapshot,
		      struct span left_out)
{
	jsonl_text(out, "snapshot", snapshot->manifest.id);
	audit_add_flag(out, "memory", snapshot->manifest.has_memory);
	jsonl_number(out, "size_bytes", snapshot_size(snapshot));
	jsonl_raw(out, "left_out", "[");
	for (struct frame each = { .rest = left_out }; frame_has_more(&each);)
		audit_add_content(out, content, NULL, frame_take(&each), AUDIT_REPEATED_BYTES);
	jsonl_close(out, ']');
}

static int record(const struct call *call, const struct save_result *result, struct rpc_error *why)
{
	struct buf *out = call_begin_record(call, "snapshot", NULL, NULL);
	if (!out)
		return 0;
	if (call->request.name.data)
		audit_add_content(out, call_content(call), "name", call->request.name,
				  REQUEST_MAX_SNAPSHOT_NAME_BYTES);
	lease_save_audit(out, call_content(call), result->snapshot, result->left_out);
	return audit_log_commit(call->set->audit, why);
}

static void reply(struct call *call, const struct save_result *result)
{
	const struct manifest *manifest = &result->snapshot->manifest;
	AUTO_BUF struct buf map = { 0 };
	msgpack_packer packer = wire_packer(&map);
	bool warns = result->snapshot->set->is_temporary && !call->request.is_temporary;
	msgpack_pack_map(&packer, 4U + warns);
	pack_text(&packer, "snapshot", manifest->id);
	pack_flag(&packer, "memory", manifest->has_memory);
	pack_number(&packer, "size_bytes", snapshot_size(result->snapshot));
	result_pack_left_out(&packer, result->left_out);
	if (warns) {
		wire_pack_text(&packer, "warnings");
		msgpack_pack_array(&packer, 1);
		wire_pack_text(&packer,
			       "another daemon has the folder for snapshots, so this one goes when "
			       "this private daemon does: export it, or use that daemon");
	}
	call_reply(call, &map);
}

static int accept_saved(struct save *save, const struct save_result *result, struct rpc_error *why)
{
	const struct call *call = CONTAINER_OF(save, struct lease, save)->current;
	int rc = record(call, result, why);
	if (rc == 0 && call->request.is_temporary &&
	    (rc = tie_to_connection(result->snapshot, call->conn)) < 0)
		*why = rpc_error_no_memory;
	return rc;
}

static void on_saved(struct save *save, const struct save_result *result)
{
	struct lease *lease = CONTAINER_OF(save, struct lease, save);
	if (!result->snapshot) {
		lease_refuse_current(lease, &result->error);
		return;
	}
	reply(lease->current, result);
	lease_end_turn(lease);
	snapshot_release(result->snapshot);
}

void lease_save(struct lease *lease, struct manifest *manifest, uint64_t flags,
		struct save_handlers handlers)
{
	struct scheduler *scheduler = lease->leases->scheduler;
	struct sandbox *sandbox = lease->sandbox;
	struct save_result failure = { .error = rpc_error_no_memory };
	memcpy(manifest->tenant, lease->tenant->settings.name, sizeof manifest->tenant);
	memcpy(manifest->pool, lease->record.pool, sizeof manifest->pool);
	manifest->runtime = sandbox->pool->runtime;
	manifest->isolation = sandbox->isolation;
	manifest->limits = lease->record.limits;
	/* A paused lease has its own variables in its record. */
	origin_env(sandbox, manifest->kind == SNAPSHOT_PAUSED ? NULL : lease->view.request.env,
		   &manifest->env);
	if (manifest->env.failed || manifest->labels.failed || manifest->lease.failed ||
	    origin_check_env(&manifest->env, &failure.error) < 0 ||
	    audit_log_check(scheduler->audit, &failure.error) < 0)
		handlers.done(&lease->save, &failure);
	else
		save_start(&lease->save, scheduler->snapshots, sandbox, manifest->kind, manifest,
			   flags, handlers);
	manifest_free(manifest);
}

void lease_snapshot(struct lease *lease)
{
	const struct request *request = &lease->current->request;
	struct manifest manifest = { .kind = SNAPSHOT_KEPT };
	struct rpc_error why;
	if (snapshots_expiry(lease->leases->scheduler->snapshots, lease->tenant->settings.name,
			     request->snapshot_ttl_ms, &manifest.expires_us, &why) < 0) {
		lease_refuse_current(lease, &why);
		return;
	}
	if (request->is_temporary && manifest.expires_us == 0)
		manifest.expires_us = clock_wall_us() + TEMPORARY_US;
	if (request->name.data)
		memcpy(manifest.name, request->name.data, request->name.size);
	manifest_set_map(&manifest.labels, request->labels);
	uint64_t flags = request->memory.value ? SAVE_MEMORY | SAVE_NEEDS_MEMORY : 0;
	lease_save(lease, &manifest, request->memory.set ? flags : SAVE_MEMORY,
		   (struct save_handlers){ on_saved, accept_saved });
}
