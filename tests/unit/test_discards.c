/* A large buffer's pages go back to the kernel a slice at a time, and nobody else's do. */
#include "poolmgr/loop/discards.h"
#include "tests/unit/seeded.h"

#include <setjmp.h>
#include <stdarg.h>
#include <sys/mman.h>

#include <cmocka.h>

static struct buf filled(size_t size)
{
	struct buf buf = { 0 };
	memset(buf_reserve(&buf, size), 'x', size);
	buf.size = size;
	return buf;
}

static size_t resident_bytes(const char *start, size_t size)
{
	size_t page_bytes = (size_t)getpagesize(), total = 0;
	for (size_t at = -(uintptr_t)start % page_bytes; at + page_bytes <= size;
	     at += page_bytes) {
		unsigned char page;
		assert_int_equal(mincore((void *)(start + at), page_bytes, &page), 0);
		total += (page & 1) * page_bytes;
	}
	return total;
}

static void each_step_returns_one_slice(void **state)
{
	(void)state;
	const size_t size = 8 * DISCARDS_SLICE_BYTES + 12345;
	struct discards discards = { 0 };
	struct buf buf = filled(size);
	const char *start = buf.data;
	size_t before = resident_bytes(start, size);
	discards_add(&discards, &buf);
	assert_null(buf.data);
	for (size_t i = 0; i < 7; i++) {
		assert_int_equal(resident_bytes(start, size), before - i * DISCARDS_SLICE_BYTES);
		discards_free_slice(&discards);
	}
	while (discards.newest)
		discards_free_slice(&discards);
	assert_int_equal(discards.held_bytes, 0);
}

static void any_sizes_are_freed_in_the_end_and_spare_their_neighbours(void **state)
{
	(void)state;
	uint64_t seed = 1;
	struct discards discards = { 0 };
	struct buf kept[100];
	for (size_t i = 0; i < ARRAY_LEN(kept); i++) {
		size_t slices = seeded_below(&seed, 3);
		struct buf buf = filled(slices * DISCARDS_SLICE_BYTES +
					seeded_below(&seed, i % 2 ? 9000 : 40));
		kept[i] = filled(100);
		discards_add(&discards, &buf);
		discards_free_slice(&discards);
	}
	while (discards.newest)
		discards_free_slice(&discards);
	assert_int_equal(discards.held_bytes, 0);
	for (size_t i = 0; i < ARRAY_LEN(kept); i++) {
		assert_null(memchr(kept[i].data, '\0', kept[i].size));
		buf_free(&kept[i]);
	}
}

static void what_is_held_has_a_bound(void **state)
{
	(void)state;
	struct discards discards = { 0 };
	for (int i = 0; i < 5; i++) {
		struct buf buf = { 0 };
		assert_non_null(buf_reserve(&buf, DISCARDS_MOST_BYTES / 2));
		discards_add(&discards, &buf);
	}
	assert_int_equal(discards.held_bytes, DISCARDS_MOST_BYTES);
	while (discards.newest)
		discards_free_slice(&discards);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(each_step_returns_one_slice),
		cmocka_unit_test(any_sizes_are_freed_in_the_end_and_spare_their_neighbours),
		cmocka_unit_test(what_is_held_has_a_bound),
	};
	return cmocka_run_group_tests(tests, NULL, NULL);
}
