/* What waits to be written comes out in order, with nothing that was lent freed too soon. */
#include "poolmgr/loop/backlog.h"
#include "tests/unit/seeded.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

struct stream {
	uint64_t seed, packed, written;
};

static struct buf next_bytes(struct stream *stream, size_t size)
{
	struct buf bytes = { 0 };
	char *room = buf_reserve(&bytes, size);
	for (; bytes.size < size; bytes.size++)
		room[bytes.size] = (char)(stream->packed++ % 251);
	return bytes;
}

static ssize_t take_some(void *context, struct span bytes)
{
	struct stream *stream = context;
	size_t size = min_u64(bytes.size, seeded_below(&stream->seed, 100 * KIB));
	for (size_t i = 0; i < size; i++)
		CHECK((unsigned char)bytes.data[i] == stream->written++ % 251);
	return (ssize_t)size;
}

static void copies_and_loans_come_out_in_order(void **state)
{
	struct stream stream = { .seed = 1 };
	struct discards discards = { 0 };
	struct backlog backlog = { .discards = &discards };
	AUTO_BUF struct buf tail = { 0 };
	size_t most_loans = 0;
	(void)state;
	for (int step = 0; step < 300; step++) {
		AUTO_BUF struct buf bytes =
			next_bytes(&stream, seeded_below(&stream.seed, step % 3 ? 100 : 200 * KIB));
		if (seeded_below(&stream.seed, 2)) {
			buf_append(&tail, bytes.data, bytes.size);
		} else {
			backlog_lend(&backlog, &tail, buf_span(&bytes));
			backlog_keep(&backlog, &tail, &bytes);
		}
		most_loans = max_u64(most_loans, backlog.loans);
		if (seeded_below(&stream.seed, 2))
			assert_true(backlog_write(&backlog, &tail, take_some, &stream) >= 0);
		assert_int_equal(backlog.size + tail.size, stream.packed - stream.written);
	}
	while (stream.written < stream.packed)
		assert_true(backlog_write(&backlog, &tail, take_some, &stream) >= 0);
	assert_null(backlog.first);
	assert_int_equal(backlog.owned_bytes, 0);
	assert_true(most_loans > 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(copies_and_loans_come_out_in_order),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
