/* poolmgr. `export_snapshot`: a snapshot as one file, read from the store a piece at a time. */
#include "poolmgr/methods/snapshot_export.h"

#include "poolmgr/snapshot/export_file.h"
#include "poolmgr/snapshot/store_link.h"
#include "protocol/pack.h"

#define PIECE_BYTES MIB

struct exporter {
	struct snapshot_transfer transfer;
	struct snapshot *snapshot; /* held */
	struct export_writer writer;
	struct store_open check; /* of the memory, so that damage shows before the first piece */
	struct store_read read;
	enum snapshot_part part; /* that is being read */
	bool has_ended;
	uint64_t size;
	struct buf piece; /* the next, which fills while the client takes the last */
};

static void close_export(struct snapshot_transfer *transfer, const struct rpc_error *why)
{
	struct exporter *exporter = CONTAINER_OF(transfer, struct exporter, transfer);
	(void)why;
	store_open_cancel(&exporter->check);
	store_read_cancel(&exporter->read);
	export_writer_free(&exporter->writer);
	buf_free(&exporter->piece);
	snapshot_release(exporter->snapshot);
}

/* At least a byte: the head alone may fill a piece, and it is data that leads to a reply. */
static void allow_more(struct exporter *exporter)
{
	if (exporter->read.reading)
		store_read_allow(&exporter->read,
				 PIECE_BYTES - min_u64(exporter->piece.size, PIECE_BYTES - 1));
}

/* Replies, if a call waits and its piece is ready. */
static void advance(struct exporter *exporter)
{
	struct snapshot_transfer *transfer = &exporter->transfer;
	struct rpc_error why;
	if (!exporter->snapshot->is_listed) {
		rpc_error_set(&why, ERROR_UNKNOWN_SNAPSHOT,
			      "snapshot %s was deleted or expired during its export",
			      exporter->snapshot->manifest.id);
		snapshot_transfer_fail(transfer, &why);
		return;
	}
	if (!transfer->call || (!exporter->has_ended && exporter->piece.size < PIECE_BYTES))
		return;

	size_t size = exporter->has_ended ? exporter->piece.size : PIECE_BYTES;
	msgpack_packer packer = call_begin_result(transfer->call);
	msgpack_pack_map(&packer, 5);
	pack_text(&packer, "transfer", transfer->id.text);
	pack_text(&packer, "snapshot", exporter->snapshot->manifest.id);
	pack_number(&packer, "size", exporter->size);
	pack_flag(&packer, "more", !exporter->has_ended);
	pack_bytes(&packer, "data", (struct span){ exporter->piece.data, size });
	transfer->offset += size;
	buf_consume(&exporter->piece, size);
	allow_more(exporter);
	call_finish(exporter->has_ended ? snapshot_transfer_finish(transfer)
					: snapshot_transfer_pause(transfer));
}

static void on_data(struct store_read *read, struct span bytes)
{
	struct exporter *exporter = CONTAINER_OF(read, struct exporter, read);
	if (export_write_part(&exporter->writer, bytes, &exporter->piece) < 0)
		snapshot_transfer_fail(&exporter->transfer, &rpc_error_no_memory);
	else
		advance(exporter);
}

static void on_part_read(struct store_read *read, const struct rpc_error *failure);

static int read_part(struct exporter *exporter, enum snapshot_part part, struct rpc_error *why)
{
	static const struct store_read_handlers handlers = { on_data, on_part_read };
	exporter->part = part;
	int rc = store_read_start(&exporter->read, exporter->snapshot, part, 0, &handlers, why);
	if (rc == 0)
		allow_more(exporter);
	return rc;
}

static void on_part_read(struct store_read *read, const struct rpc_error *failure)
{
	struct exporter *exporter = CONTAINER_OF(read, struct exporter, read);
	struct rpc_error why = failure ? *failure : rpc_error_no_memory;
	exporter->has_ended =
		exporter->part == PART_MEMORY || exporter->snapshot->part_bytes[PART_MEMORY] == 0;
	if (failure || (exporter->has_ended ? export_write_end(&exporter->writer, &exporter->piece)
					    : read_part(exporter, PART_MEMORY, &why)) < 0)
		snapshot_transfer_fail(&exporter->transfer, &why);
	else
		advance(exporter);
}

static void on_checked(struct store_open *check, struct store_files *files,
		       const struct rpc_error *failure)
{
	struct exporter *exporter = CONTAINER_OF(check, struct exporter, check);
	struct rpc_error why;
	if (!files || read_part(exporter, PART_FILES, &why) < 0)
		snapshot_transfer_fail(&exporter->transfer, files ? &why : failure);
}

static int start(struct exporter *exporter, struct rpc_error *why)
{
	struct call *call = exporter->transfer.call;
	struct snapshot *snapshot =
		snapshots_find(exporter->transfer.set->scheduler->snapshots,
			       call->tenant->settings.name, call->request.snapshot, why);
	if (!snapshot)
		return -ENOENT;
	exporter->snapshot = snapshot_hold(snapshot);
	if (export_write_head(&exporter->writer, &snapshot->manifest, snapshot->part_bytes,
			      &exporter->piece) < 0) {
		*why = rpc_error_no_memory;
		return -ENOMEM;
	}
	exporter->size = exporter->piece.size + snapshot_size(snapshot) + EXPORT_SUM_BYTES;
	/* No byte leaves that the trail has not heard of. */
	if (snapshot_transfer_begin_record(call, "export_snapshot", snapshot) &&
	    audit_log_commit(call->set->audit, why) < 0)
		return -EIO;
	exporter->check.done = on_checked;
	return snapshot->part_bytes[PART_MEMORY] > 0
		       ? store_open_start(&exporter->check, snapshot, STORE_OPEN_IMAGE, why)
		       : read_part(exporter, PART_FILES, why);
}

static void serve(struct snapshot_transfer *transfer)
{
	struct exporter *exporter = CONTAINER_OF(transfer, struct exporter, transfer);
	struct rpc_error why;
	if (exporter->snapshot)
		advance(exporter);
	else if (start(exporter, &why) < 0)
		snapshot_transfer_fail(transfer, &why);
}

void snapshot_export_serve(struct snapshot_transfers *transfers, struct call *call)
{
	static const struct snapshot_transfer_kind kind = { METHOD_EXPORT_SNAPSHOT, serve,
							    close_export };
	snapshot_transfer_serve(transfers, call, &kind, sizeof(struct exporter));
}
