/* A checkpoint of runsc's keeps its data when it is expanded, and any other file is left alone. */
#include "base/io.h"
#include "base/text.h"
#include "zygote/gvisor/checkpoint.h"

#include <endian.h>
#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <zlib.h>

#include <cmocka.h>

#define PATH "checkpoint.img"

static const char header[] = "gVisorSF\0\0\0\0\0\0\0\2{}0123456789abcdef0123456789abcdef\0\x10\0\0";

enum {
	HEADER_BYTES = sizeof header - 1,
	ZLIB_HEAD_BYTES = 2,
	ZLIB_TAIL_BYTES = 4
};

static Bytef data[MIB + 1], room[2 * MIB];

static void add_chunk(struct buf *file, size_t size)
{
	uLongf used = sizeof room;
	assert_int_equal(compress(room, &used, data, size), Z_OK);
	uint32_t raw_size = htobe32((uint32_t)(used - ZLIB_HEAD_BYTES - ZLIB_TAIL_BYTES));
	buf_append(file, &raw_size, sizeof raw_size);
	buf_append(file, room + ZLIB_HEAD_BYTES, be32toh(raw_size));
}

static int expand(struct span file, struct buf *after)
{
	AUTO_CLOSE int fd = open(PATH, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
	assert_int_equal(io_write_all(fd, file.data, file.size), 0);
	int rc = checkpoint_expand(PATH);
	assert_int_equal(io_read_file(AT_FDCWD, PATH, 4 * MIB, after), 0);
	assert_int_equal(unlink(PATH), 0);
	assert_int_equal(access(PATH ".new", F_OK), -1);
	return rc;
}

/* Returns where the next chunk starts. */
static char *check_stored(char *chunk, size_t at, size_t size)
{
	uint32_t raw_size;
	memcpy(&raw_size, chunk, sizeof raw_size);
	assert_in_range(be32toh(raw_size), size, size + KIB);
	z_stream stream = { .next_in = (Bytef *)chunk + sizeof raw_size,
			    .avail_in = be32toh(raw_size),
			    .next_out = room,
			    .avail_out = sizeof room };
	assert_int_equal(inflateInit2(&stream, -MAX_WBITS), Z_OK);
	assert_int_equal(inflate(&stream, Z_FINISH), Z_STREAM_END);
	assert_int_equal(stream.total_out, size);
	assert_memory_equal(room, data + at, size);
	assert_int_equal(inflateEnd(&stream), Z_OK);
	return chunk + sizeof raw_size + be32toh(raw_size);
}

static void the_data_is_stored_in_smaller_chunks(void **state)
{
	(void)state;
	static const size_t sizes[] = { MIB, MIB, 300000 };
	AUTO_BUF struct buf file = { 0 };
	AUTO_BUF struct buf after = { 0 };
	buf_append(&file, header, HEADER_BYTES);
	for (size_t i = 0; i < ARRAY_LEN(sizes); i++)
		add_chunk(&file, sizes[i]);
	assert_int_equal(expand(buf_span(&file), &after), 0);
	uint32_t full;
	assert_memory_equal(after.data, header, HEADER_BYTES - sizeof full);
	memcpy(&full, after.data + HEADER_BYTES - sizeof full, sizeof full);
	assert_in_range(be32toh(full), 1, MIB / 4);
	char *next = after.data + HEADER_BYTES;
	for (size_t i = 0; i < ARRAY_LEN(sizes); i++)
		for (size_t at = 0; at < sizes[i]; at += be32toh(full))
			next = check_stored(next, at, min_u64(sizes[i] - at, be32toh(full)));
	assert_ptr_equal(next, after.data + after.size);
}

static void check_left_alone(struct span file)
{
	AUTO_BUF struct buf after = { 0 };
	assert_int_equal(expand(file, &after), -EBADMSG);
	assert_true(span_equal(buf_span(&after), file));
}

static void a_file_of_another_format_is_left_alone(void **state)
{
	(void)state;
	AUTO_BUF struct buf file = { 0 };
	buf_append(&file, header, HEADER_BYTES);
	add_chunk(&file, 1000);
	for (size_t size = 1; size < file.size; size++)
		if (size != HEADER_BYTES)
			check_left_alone((struct span){ file.data, size });
	static const size_t magic_and_chunk_size[] = { 0, HEADER_BYTES - 1 };
	for (size_t i = 0; i < ARRAY_LEN(magic_and_chunk_size); i++) {
		file.data[magic_and_chunk_size[i]] ^= 1;
		check_left_alone(buf_span(&file));
		file.data[magic_and_chunk_size[i]] ^= 1;
	}
	add_chunk(&file, MIB + 1);
	check_left_alone(buf_span(&file));
}

int main(void)
{
	for (size_t i = 0; i < sizeof data; i++)
		data[i] = (Bytef)(i * i >> 9 ^ i >> 16);
	char folder[] = "/tmp/sandpool-test-XXXXXX";
	CHECK(mkdtemp(folder) && chdir(folder) == 0);
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_data_is_stored_in_smaller_chunks),
		cmocka_unit_test(a_file_of_another_format_is_left_alone),
	};
	int failed = cmocka_run_group_tests(tests, NULL, NULL);
	return rmdir(folder) < 0 || failed;
}
