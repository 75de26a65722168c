/*
 * A probe's runsc parent, with capabilities in the pool's user namespace. The checkpoint is of a
 * sandbox that has run only the operator's `preload`.
 *
 * The file has 8 bytes of magic, the size of its metadata, that metadata and a MAC of the three.
 * Then comes how much every chunk but the last holds, and each chunk: a size and a raw deflate
 * stream. Numbers are big-endian. The chunks have MACs only with a key, which runsc never gives.
 */
#include "zygote/gvisor/checkpoint.h"

#include "base/io.h"
#include "base/text.h"

#include <endian.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>

#define ZLIB_CONST
#include <zlib.h>

#define MAGIC "gVisorSF"
#define CHUNK_BYTES MIB
/* runsc keeps several buffers of this size for as long as the sandbox lives. */
#define STORED_CHUNK_BYTES (128 * KIB)

enum {
	MAC_BYTES = 32,
	RAW_DEFLATE = -MAX_WBITS
};

static bool take(struct span *rest, uint64_t size, struct span *ret)
{
	if (size > rest->size)
		return false;
	*ret = (struct span){ rest->data, size };
	*rest = (struct span){ rest->data + size, rest->size - size };
	return true;
}

/* A size of `width` bytes, and as many as it says. */
static bool take_sized(struct span *rest, size_t width, struct span *ret)
{
	uint64_t size = 0;
	if (!take(rest, width, ret))
		return false;
	memcpy((char *)&size + sizeof size - width, ret->data, width);
	return take(rest, be64toh(size), ret);
}

static int write_number(int fd, uint32_t number)
{
	return io_write_all(fd, &(uint32_t){ htobe32(number) }, sizeof number);
}

static int copy_header(int fd, struct span *rest)
{
	const char *start = rest->data;
	struct span part;
	if (!take(rest, strlen(MAGIC), &part) || !span_is(part, MAGIC) ||
	    !take_sized(rest, sizeof(uint64_t), &part) || !take(rest, MAC_BYTES, &part) ||
	    !take(rest, sizeof(uint32_t), &part) ||
	    memcmp(part.data, &(uint32_t){ htobe32(CHUNK_BYTES) }, part.size) != 0)
		return -EBADMSG;
	int rc = io_write_all(fd, start, (size_t)(part.data - start));
	return rc < 0 ? rc : write_number(fd, STORED_CHUNK_BYTES);
}

static int write_stored(int fd, const Bytef *data, size_t size)
{
	static Bytef stored[2 * STORED_CHUNK_BYTES];
	z_stream stream = { .next_in = data,
			    .avail_in = (uInt)size,
			    .next_out = stored,
			    .avail_out = sizeof stored };
	bool is_whole = deflateInit2(&stream, Z_NO_COMPRESSION, Z_DEFLATED, RAW_DEFLATE,
				     MAX_MEM_LEVEL, Z_DEFAULT_STRATEGY) == Z_OK &&
			deflate(&stream, Z_FINISH) == Z_STREAM_END;
	(void)deflateEnd(&stream);
	int rc = is_whole ? write_number(fd, (uint32_t)stream.total_out) : -ENOMEM;
	return rc < 0 ? rc : io_write_all(fd, stored, stream.total_out);
}

static int expand_chunk(int fd, struct span chunk)
{
	static Bytef data[CHUNK_BYTES];
	z_stream stream = { .next_in = (const Bytef *)chunk.data,
			    .avail_in = (uInt)chunk.size,
			    .next_out = data,
			    .avail_out = sizeof data };
	bool is_whole = inflateInit2(&stream, RAW_DEFLATE) == Z_OK &&
			inflate(&stream, Z_FINISH) == Z_STREAM_END && stream.avail_in == 0;
	(void)inflateEnd(&stream);
	int rc = is_whole ? 0 : -EBADMSG;
	for (size_t at = 0; rc == 0 && at < stream.total_out; at += STORED_CHUNK_BYTES)
		rc = write_stored(fd, data + at,
				  min_u64(stream.total_out - at, STORED_CHUNK_BYTES));
	return rc;
}

static int write_expanded(int fd, struct span rest)
{
	struct span chunk;
	int rc = copy_header(fd, &rest);
	while (rc == 0 && rest.size > 0)
		rc = take_sized(&rest, sizeof(uint32_t), &chunk) ? expand_chunk(fd, chunk)
								 : -EBADMSG;
	return rc;
}

int checkpoint_expand(const char *path)
{
	char draft[PATH_MAX];
	AUTO_BUF struct buf file = { 0 };
	int rc = text_format(draft, sizeof draft, "%s.new", path);
	if (rc == 0)
		rc = io_read_file(AT_FDCWD, path, SSIZE_MAX, &file);
	if (rc < 0)
		return rc;
	AUTO_CLOSE int fd = or_errno(open(draft, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
	if (fd < 0)
		return fd;
	rc = write_expanded(fd, buf_span(&file));
	if (rc == 0)
		rc = or_errno(rename(draft, path));
	if (rc < 0)
		(void)unlink(draft);
	return rc;
}
