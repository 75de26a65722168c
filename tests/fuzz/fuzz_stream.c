/*
 * Whatever frames a sandbox sends, and whatever the owners of its streams do meanwhile, no stream
 * gets more than it granted, has another's id, or hears anything once it is closed.
 */
#include "protocol/stream.h"

struct owner {
	struct stream stream;
	uint64_t granted_bytes, received_bytes;
	bool has_eof;
};

/* Each byte is one choice. */
static struct span script;
static bool is_channel_full;
static size_t owner_count;

static size_t choose(size_t count)
{
	if (script.size == 0)
		return 0;
	script.size--;
	return (unsigned char)*script.data++ % count;
}

/* Small ones, which are ids, or those beside a limit. */
static uint64_t choose_number(void)
{
	static const uint64_t limits[] = { 4095, STREAM_FIRST_WINDOW_BYTES, STREAM_MAX_PIECE_BYTES,
					   STREAM_MAX_WINDOW_BYTES, UINT64_MAX - 1 };
	if (choose(4) < 3)
		return choose(16);
	uint64_t limit = limits[choose(ARRAY_LEN(limits))];
	return limit - 1 + choose(3);
}

static struct span zeroes(uint64_t size)
{
	static char bytes[STREAM_MAX_PIECE_BYTES + 1];
	return (struct span){ bytes, min_u64(size, sizeof bytes) };
}

static struct owner *owner_of(struct stream *stream)
{
	return CONTAINER_OF(stream, struct owner, stream);
}

static struct stream *owner_new(uint64_t granted_bytes)
{
	struct owner *owner = calloc(1, sizeof *owner);
	CHECK(owner);
	owner->granted_bytes = granted_bytes;
	owner_count++;
	return &owner->stream;
}

static void owner_free(struct stream *stream)
{
	CHECK(!stream->set);
	owner_count--;
	free(owner_of(stream));
}

/* Anything that an owner may do, in a handler or outside. */
static void act(struct stream *stream)
{
	size_t action = choose(8);
	if (action == 1) {
		size_t room = stream_room(stream);
		stream_send(stream, 0, zeroes(min_u64(room, choose_number())));
	} else if (action == 2) {
		uint64_t bytes = min_u64(choose_number(), STREAM_MAX_WINDOW_BYTES);
		owner_of(stream)->granted_bytes += bytes;
		stream_grant(stream, bytes);
	} else if (action == 3) {
		stream_send_eof(stream);
	} else if (action == 4) {
		stream->takes_orders = true;
	} else if (action == 5) {
		stream_close(stream, -EIO, NULL);
		owner_free(stream);
	}
}

static int on_opened(struct stream *stream, struct frame fields)
{
	(void)fields;
	CHECK(!stream->is_accepted);
	act(stream);
	return 0;
}

static int on_data(struct stream *stream, uint64_t tag, struct span data)
{
	struct owner *owner = owner_of(stream);
	(void)tag;
	owner->received_bytes += data.size;
	CHECK(owner->received_bytes <= owner->granted_bytes && data.size <= STREAM_MAX_PIECE_BYTES);
	CHECK(!owner->has_eof || (data.size == 0 && stream->takes_orders));
	act(stream);
	return 0;
}

static void on_eof(struct stream *stream)
{
	CHECK(!owner_of(stream)->has_eof);
	owner_of(stream)->has_eof = true;
	act(stream);
}

static int on_closed(struct stream *stream, int error, struct frame fields)
{
	(void)fields;
	CHECK(error <= 0 && error >= -4095);
	owner_free(stream);
	return 0;
}

static const struct stream_handlers handlers[] = {
	{ on_opened, on_data, on_eof, act, on_closed },
	{ .closed = on_closed },
};

static int on_offer(void *unused, struct stream_offer *offer)
{
	(void)unused;
	if (choose(4) == 3)
		return -EPERM;
	struct stream *stream = owner_new(STREAM_FIRST_WINDOW_BYTES);
	stream_accept(stream, offer, &handlers[choose(ARRAY_LEN(handlers))]);
	stream_confirm(stream, NULL);
	return 0;
}

static void on_send(struct stream_set *set, const struct buf *head, struct span rest)
{
	CHECK(!set->is_closed && !head->failed && rest.size <= STREAM_MAX_PIECE_BYTES);
}

static bool is_full(struct stream_set *set)
{
	(void)set;
	return is_channel_full;
}

static int take_frame(struct stream_set *set)
{
	AUTO_BUF struct buf body = { 0 };
	struct frame frame = { .type = FRAME_OPEN + (uint32_t)choose(7) };
	frame_add_number(&body, choose_number());
	for (size_t count = choose(4); count > 0; count--) {
		if (choose(3) < 2)
			frame_add_number(&body, choose_number());
		else
			frame_add(&body, zeroes(choose_number()));
	}
	frame.rest = buf_span(&body);
	if (choose(16) == 15)
		frame.rest.size -= choose(body.size);
	return stream_set_take(set, frame);
}

static void open_one(struct stream_set *set)
{
	uint64_t window = min_u64(choose_number(), STREAM_MAX_WINDOW_BYTES);
	struct stream *stream = owner_new(window);
	if (stream_open(stream, set, &handlers[choose(ARRAY_LEN(handlers))], OPEN_PORT, window,
			NULL) < 0)
		owner_free(stream);
}

static void check_streams(const struct stream_set *set)
{
	const struct stream *stream;
	size_t count = 0;
	LIST_FOREACH(stream, &set->open, in_set) {
		CHECK(stream->may_send <= STREAM_MAX_WINDOW_BYTES);
		CHECK(stream->is_accepted == (stream->id % 2 != set->next_id % 2));
		CHECK(count++ == 0 || stream->id != LIST_FIRST(&set->open)->id);
	}
	CHECK(count == owner_count && count == set->opened_count + set->accepted_count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct stream_transport transport = { on_send, is_full };
	struct stream_set set;
	script = (struct span){ (const char *)data, size };
	is_channel_full = false;
	stream_set_init(&set, &transport, choose(2) ? STREAM_END_INNER : STREAM_END_OUTER);
	set.offered = choose(4) < 3 ? on_offer : NULL;
	for (int rc = 0; rc == 0 && script.size > 0; check_streams(&set)) {
		size_t step = choose(8);
		if (step == 0) {
			open_one(&set);
		} else if (step == 1 && !stream_set_is_empty(&set)) {
			act(LIST_FIRST(&set.open));
		} else if (step == 2) {
			is_channel_full = !is_channel_full;
			stream_set_resume(&set);
		} else {
			rc = take_frame(&set);
		}
	}
	stream_set_close(&set, -EPIPE);
	CHECK(owner_count == 0);
	return 0;
}
