/*
 * A probe's runsc parent, with capabilities in the pool's user namespace. The checkpoint is of a
 * sandbox that has run only the operator's `preload`.
 *
 * The file has 8 bytes of magic, the size of its metadata, that metadata and a MAC of the three.
 * Then comes the most that a chunk holds, and each chunk: a size and a raw deflate stream. Numbers
 * are big-endian. The chunks have MACs only with a key, which runsc never gives.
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
#define MAX_CHUNK_BYTES MIB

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

static bool skip_header(struct span *rest)
{
	struct span part;
	return take(rest, strlen(MAGIC), &part) && memcmp(part.data, MAGIC, part.size) == 0 &&
	       take_sized(rest, sizeof(uint64_t), &part) &&
	       take(rest, MAC_BYTES + sizeof(uint32_t), &part);
}

static int write_stored(int fd, struct span chunk)
{
	static Bytef plain[MAX_CHUNK_BYTES], stored[2 * MAX_CHUNK_BYTES];
	z_stream in = { .next_in = (const Bytef *)chunk.data,
			.avail_in = (uInt)chunk.size,
			.next_out = plain,
			.avail_out = sizeof plain };
	bool is_whole = inflateInit2(&in, RAW_DEFLATE) == Z_OK &&
			inflate(&in, Z_FINISH) == Z_STREAM_END && in.avail_in == 0;
	z_stream out = { .next_in = plain,
			 .avail_in = (uInt)in.total_out,
			 .next_out = stored,
			 .avail_out = sizeof stored };
	is_whole = is_whole &&
		   deflateInit2(&out, Z_NO_COMPRESSION, Z_DEFLATED, RAW_DEFLATE, MAX_MEM_LEVEL,
				Z_DEFAULT_STRATEGY) == Z_OK &&
		   deflate(&out, Z_FINISH) == Z_STREAM_END;
	(void)inflateEnd(&in);
	(void)deflateEnd(&out);

	uint32_t size = htobe32((uint32_t)out.total_out);
	int rc = is_whole ? io_write_all(fd, &size, sizeof size) : -EBADMSG;
	return rc < 0 ? rc : io_write_all(fd, stored, out.total_out);
}

static int write_expanded(int fd, struct span file)
{
	struct span rest = file, chunk;
	int rc = skip_header(&rest) ? io_write_all(fd, file.data, file.size - rest.size) : -EBADMSG;
	while (rc == 0 && rest.size > 0)
		rc = take_sized(&rest, sizeof(uint32_t), &chunk) ? write_stored(fd, chunk)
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
