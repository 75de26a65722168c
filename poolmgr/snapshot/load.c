/* poolmgr. Passes a snapshot's parts from the store to a sandbox, and believes nothing it says. */
#include "poolmgr/snapshot/load.h"

#include "poolmgr/pool/meter.h"
#include "poolmgr/snapshot/claims.h"
#include "poolmgr/snapshot/store_link.h"

#define STALL_S 30
/* So that a trickle cannot hold a load open, this much must be taken within each deadline. */
#define PROGRESS_BYTES (64 * KIB)

struct loading {
	struct load *load;
	struct sandbox *sandbox;
	struct snapshot *snapshot;
	uint64_t flags;
	struct stream stream;
	struct store_read read;
	enum snapshot_part part;
	uint64_t unnoted_bytes;
	struct rpc_error error;
};

static void loading_free(struct loading *loading)
{
	stream_close(&loading->stream, -ECANCELED, NULL);
	store_read_cancel(&loading->read);
	timer_stop(&loading->load->timer);
	loading->load->running = false;
	loading->load->loading = NULL;
	free(loading);
}

static void finish(struct loading *loading, bool has_failed)
{
	struct load *load = loading->load;
	const struct rpc_error error = loading->error;
	loading_free(loading);
	load->done(load, has_failed ? &error : NULL);
}

/* So that the owner is not called from within a call of its own. */
static void fail_later(struct loading *loading)
{
	stream_close(&loading->stream, -ECANCELED, NULL);
	store_read_cancel(&loading->read);
	timer_start(&loading->load->timer, 0);
}

static void on_timer(void *context)
{
	struct load *load = context;
	struct loading *loading = load->loading;
	if (!loading) {
		load->running = false;
		load->done(load, &rpc_error_no_memory);
		return;
	}
	if (loading->stream.set)
		rpc_error_set(&loading->error, ERROR_UNAVAILABLE,
			      "the snapshot made no progress for %d s as it was loaded", STALL_S);
	finish(loading, true);
}

static void on_writable(struct stream *stream)
{
	struct loading *loading = CONTAINER_OF(stream, struct loading, stream);
	if (loading->read.reading)
		store_read_allow(&loading->read, stream_room(stream));
}

static void on_read(struct store_read *read, struct span bytes)
{
	struct loading *loading = CONTAINER_OF(read, struct loading, read);
	stream_send(&loading->stream, loading->part, bytes);
	loading->unnoted_bytes += bytes.size;
	if (loading->unnoted_bytes >= PROGRESS_BYTES) {
		loading->unnoted_bytes = 0;
		timer_start(&loading->load->timer, STALL_S * NS_PER_S);
	}
	on_writable(&loading->stream);
}

static void on_part_read(struct store_read *read, const struct rpc_error *why);

/* Sends the first part that is wanted, from `part` on; or the end. */
static void send_from(struct loading *loading, unsigned part)
{
	static const struct store_read_handlers handlers = { on_read, on_part_read };
	static const uint64_t wanted[PART_COUNT] = { LOAD_FILES, LOAD_MEMORY };
	while (part < PART_COUNT && !(loading->flags & wanted[part]))
		part++;
	loading->part = part;
	if (part == PART_COUNT)
		stream_send_eof(&loading->stream);
	else if (store_read_start(&loading->read, loading->snapshot, loading->part, 0, &handlers,
				  &loading->error) < 0)
		fail_later(loading);
	else
		on_writable(&loading->stream);
}

static void on_part_read(struct store_read *read, const struct rpc_error *why)
{
	struct loading *loading = CONTAINER_OF(read, struct loading, read);
	if (why) {
		loading->error = *why;
		finish(loading, true);
	} else {
		send_from(loading, loading->part + 1);
	}
}

static void explain(struct loading *loading, int error, struct span claim)
{
	char text[CLAIMS_LINE_BYTES];
	struct rpc_error *why = &loading->error;
	uint64_t oom_kills = 0;
	claims_clean(claim.size > 0 ? claim : span_of(strerror(-error)), text);
	(void)meter_read(loading->sandbox, CGROUP_OOM_KILLS, &oom_kills);
	if (error == -ENOMEM || oom_kills > 0)
		rpc_error_set(why, ERROR_OVER_LIMIT,
			      "the snapshot does not fit in the sandbox's memory: raise "
			      "\"memory_bytes\"");
	else if (error == -ENOSPC)
		rpc_error_set(why, ERROR_OVER_LIMIT,
			      "the snapshot's files do not fit in scratch: raise \"scratch_bytes\" "
			      "(%s)",
			      text);
	else if (error == -ESTALE)
		rpc_error_set(why, ERROR_STALE_SNAPSHOT,
			      "the snapshot's variables cannot be restored: %s. With "
			      "\"files_only\": true, it opens without them",
			      text);
	else if (error == -EBADMSG)
		rpc_error_set(why, ERROR_BAD_SNAPSHOT, "the snapshot is damaged: %s", text);
	else if (error == -ENOTSUP)
		rpc_error_set(why, ERROR_BAD_SNAPSHOT, "the snapshot does not suit this pool: %s",
			      text);
	else if (error == -ESHUTDOWN)
		rpc_error_set(why, ERROR_UNAVAILABLE,
			      "the sandbox ended while the snapshot was being loaded");
	else
		rpc_error_set(why, ERROR_UNAVAILABLE, "cannot load the snapshot: %s", text);
}

static int on_closed(struct stream *stream, int error, struct frame fields)
{
	struct loading *loading = CONTAINER_OF(stream, struct loading, stream);
	if (error == 0 && stream->sent_eof) {
		loading->sandbox->has_memory = loading->flags & (LOAD_MEMORY | LOAD_IMAGE);
		finish(loading, false);
		return 0;
	}
	explain(loading, error < 0 ? error : -EPROTO, frame_take(&fields));
	fail_later(loading);
	return error < 0 ? 0 : -EBADMSG;
}

/* A waiting worker holds its empty script open, whose inode a full scratch needs. */
static void release_script(struct sandbox *sandbox)
{
	struct buf *out = &sandbox->channels[SIDE_RUNTIME].out;
	frame_end(out, frame_begin(out, FRAME_CLEAR));
	(void)sandbox_flush(sandbox, SIDE_RUNTIME);
}

static int begin(struct loading *loading, uint64_t asked)
{
	static const struct stream_handlers handlers = { .writable = on_writable,
							 .closed = on_closed };
	struct sandbox *sandbox = loading->sandbox;
	const struct manifest *manifest = &loading->snapshot->manifest;
	loading->flags = asked & LOAD_RESEED;
	if (!(sandbox->info.flags & SANDBOX_HAS_TREE))
		loading->flags |= LOAD_FILES;
	if (sandbox->info.flags & SANDBOX_HAS_IMAGE)
		loading->flags |= LOAD_IMAGE;
	else if ((asked & LOAD_MEMORY) && manifest->has_memory)
		loading->flags |= LOAD_MEMORY;
	if ((loading->flags & LOAD_MEMORY) && manifest->runtime != RUNTIME_SHELL) {
		explain(loading, -ESTALE,
			span_of("this pool's sandboxes cannot start from an image"));
		return -EINVAL;
	}

	if ((sandbox->info.flags & SANDBOX_DIRECT) && !(loading->flags & LOAD_IMAGE))
		release_script(sandbox);
	AUTO_BUF struct buf fields = { 0 };
	frame_add_number(&fields, loading->flags);
	int rc = stream_open(&loading->stream, &sandbox->streams, &handlers, OPEN_LOAD, 0, &fields);
	if (rc < 0)
		explain(loading, -ESHUTDOWN, span_of(""));
	return rc;
}

void load_start(struct load *load, struct sandbox *sandbox, struct snapshot *snapshot,
		uint64_t flags, load_handler *done)
{
	struct loading *loading = malloc(sizeof *loading);
	*load = (struct load){ .running = true, .loading = loading, .done = done };
	timer_init(&load->timer, sandbox->set->loop->base, on_timer, load);
	timer_start(&load->timer, loading ? STALL_S * NS_PER_S : 0);
	if (!loading)
		return;
	*loading = (struct loading){ .load = load, .sandbox = sandbox, .snapshot = snapshot };
	if (begin(loading, flags) < 0)
		fail_later(loading);
	else
		send_from(loading, PART_FILES);
}

void load_cancel(struct load *load)
{
	if (load->loading)
		loading_free(load->loading);
	else if (load->running)
		timer_stop(&load->timer);
	load->running = false;
}
