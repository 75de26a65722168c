/* The command line. Reads the audit trail's records, from a file that may be growing or rotated. */
#include "clients/cli/trail.h"

#include "base/log.h"
#include "base/text.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sys/stat.h>

#define READ_BYTES (256 * KIB)
/* A request's 64 MiB, with every byte escaped. */
#define MAX_LINE_BYTES (512 * MIB)
enum {
	TRAIL_FORMAT = 1
};

static int unreadable(const char *path, int error)
{
	log_error("cannot read the trail %s: %s%s", path, strerror(error),
		  error == ENOENT   ? "; nothing has run yet, or --file must name it"
		  : error == EACCES ? "; it holds everyone's code and output, so it takes root"
				    : "");
	return -error;
}

int trail_open(struct trail *trail, const char *path, bool may_be_missing)
{
	*trail = (struct trail){ .path = path, .fd = -1 };
	if (strcmp(path, "-") == 0) {
		trail->fd = fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0);
		return trail->fd < 0 ? unreadable(path, errno) : 0;
	}
	char older[PATH_MAX];
	if (text_format(older, sizeof older, "%s.1", path) == 0)
		trail->fd = open(older, O_RDONLY | O_CLOEXEC);
	if (trail->fd < 0)
		trail->fd = open(path, O_RDONLY | O_CLOEXEC);
	return trail->fd >= 0 || (may_be_missing && errno == ENOENT) ? 0 : unreadable(path, errno);
}

static json_t *parse(struct span line)
{
	json_t *record = json_loadb(line.data, line.size, JSON_ALLOW_NUL, NULL);
	/* Jansson's integers are signed: a large seed must not hide a run. */
	if (!record)
		record = json_loadb(line.data, line.size, JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL,
				    NULL);
	if ((int)json_number_value(json_object_get(record, "v")) == TRAIL_FORMAT)
		return record;
	json_decref(record);
	return NULL;
}

static json_t *take_record(struct trail *trail)
{
	struct buf *unread = &trail->unread;
	while (trail->searched < unread->size) {
		const char *end = memchr(unread->data + trail->searched, '\n',
					 unread->size - trail->searched);
		trail->searched = end ? (size_t)(end - unread->data) + 1 : unread->size;
		if (!end)
			break;
		struct span line = { unread->data + trail->start,
				     trail->searched - trail->start - 1 };
		trail->start = trail->searched;
		json_t *record = parse(line);
		if (record)
			return record;
		trail->skipped += line.size > 0;
	}
	buf_consume(unread, trail->start);
	trail->searched -= trail->start;
	trail->start = 0;
	return NULL;
}

static ssize_t read_more(struct trail *trail)
{
	if (trail->fd < 0)
		return 0;
	if (trail->unread.size > MAX_LINE_BYTES)
		return -EFBIG;
	char *room = buf_reserve(&trail->unread, READ_BYTES);
	ssize_t count = room ? TEMP_FAILURE_RETRY(read(trail->fd, room, READ_BYTES)) : -1;
	trail->unread.size += count > 0 ? (size_t)count : 0;
	return count < 0 ? -errno : count;
}

/* The daemon writes to a renamed file for a while yet: it has left once the new one has a byte. */
static bool is_superseded(const struct trail *trail)
{
	struct stat ours, named;
	if (strcmp(trail->path, "-") == 0 || stat(trail->path, &named) < 0 ||
	    !S_ISREG(named.st_mode))
		return false;
	if (trail->fd < 0 || fstat(trail->fd, &ours) < 0)
		return true;
	if (ours.st_dev != named.st_dev || ours.st_ino != named.st_ino)
		return named.st_size > 0;
	return lseek(trail->fd, 0, SEEK_CUR) > ours.st_size;
}

int trail_next(struct trail *trail, json_t **ret)
{
	while (!(*ret = take_record(trail))) {
		/* Asked before the read, so that nothing can be written between the two unseen. */
		bool superseded = is_superseded(trail);
		ssize_t count = read_more(trail);
		if (count < 0)
			return unreadable(trail->path, (int)-count);
		if (count > 0)
			continue;
		if (!superseded)
			return 0;

		trail->skipped += trail->unread.size > 0;
		trail->unread.size = trail->searched = 0;
		fd_close(&trail->fd);
		trail->fd = open(trail->path, O_RDONLY | O_CLOEXEC);
		if (trail->fd < 0 && errno != ENOENT)
			return unreadable(trail->path, errno);
	}
	return 1;
}

void trail_close(struct trail *trail)
{
	uint64_t skipped = trail->skipped + (trail->unread.size > trail->start);
	if (skipped > 0)
		log_warning("skipped %" PRIu64 " of the trail's lines: torn, or in a newer format",
			    skipped);
	fd_close(&trail->fd);
	buf_free(&trail->unread);
}
