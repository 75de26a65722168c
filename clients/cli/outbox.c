/*
 * The command line, with its user's privileges. The one folder beneath which what a sandbox made is
 * saved. It trusts no name, and follows no link.
 */
#include "clients/cli/outbox.h"

#include "base/io.h"
#include "base/log.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/stat.h>

const char *outbox_path(const struct outbox *outbox)
{
	return outbox->chosen ? outbox->chosen : OUTBOX_DEFAULT;
}

bool outbox_is_plain_path(struct span path)
{
	size_t start = 0;
	for (size_t i = 0; i <= path.size; i++) {
		if (i < path.size && path.data[i] == '\0')
			return false;
		if (i < path.size && path.data[i] != '/')
			continue;
		struct span part = { path.data + start, i - start };
		if (part.size == 0 || span_is(part, ".") || span_is(part, ".."))
			return false;
		start = i + 1;
	}
	return true;
}

int outbox_descend(int *fd, char *path, int follow)
{
	char *rest = NULL;
	for (char *name = strtok_r(path, "/", &rest); name; name = strtok_r(NULL, "/", &rest)) {
		int error = mkdirat(*fd, name, 0777) < 0 && errno != EEXIST ? errno : 0;
		int next = openat(*fd, name, O_PATH | O_DIRECTORY | O_CLOEXEC | follow);
		if (next < 0)
			return error ? -error : -errno;
		fd_close(fd);
		*fd = next;
	}
	return 0;
}

static int open_folder(struct outbox *outbox)
{
	if (outbox->fd >= 0)
		return 0;
	AUTO_FREE char *path = strdup(outbox_path(outbox));
	if (!path)
		return -ENOMEM;
	AUTO_CLOSE int fd = open(path[0] == '/' ? "/" : ".", O_PATH | O_CLOEXEC);
	int rc = fd < 0 ? -errno : outbox_descend(&fd, path, outbox->chosen ? 0 : O_NOFOLLOW);
	if (rc == 0)
		outbox->fd = fd_move(&fd);
	return rc;
}

/* O_EXCL follows no link, opens no FIFO, and writes to no file that has another name. */
static int create_new(int dir_fd, const char *name, mode_t mode)
{
	return or_errno(openat(dir_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
}

static int replace_file(struct outbox *outbox, struct span path, mode_t mode)
{
	if (!outbox_is_plain_path(path))
		return -EXDEV;
	int rc = open_folder(outbox);
	if (rc < 0)
		return rc;
	AUTO_FREE char *folders = span_dup(path);
	AUTO_CLOSE int parent = fcntl(outbox->fd, F_DUPFD_CLOEXEC, 0);
	if (!folders || parent < 0)
		return -errno;

	char *name = strrchr(folders, '/');
	if (name) {
		*name++ = '\0';
		rc = outbox_descend(&parent, folders, O_NOFOLLOW);
	} else {
		name = folders;
	}
	if (rc == 0 && unlinkat(parent, name, 0) < 0 && errno != ENOENT)
		rc = -errno;
	return rc < 0 ? rc : create_new(parent, name, mode);
}

int outbox_report(const struct outbox *outbox, struct span path, int rc)
{
	const char *folder = outbox_path(outbox);
	if (rc >= 0)
		log_info("saved %s/%.*s", folder, (int)path.size, path.data);
	else
		log_error("cannot save %.*s in %s: %s", (int)path.size, path.data, folder,
			  rc == -EXDEV     ? "the name leads outside that folder"
			  : rc == -ENOTDIR ? "a link or a file is where a folder should be; choose "
					     "another with --out"
					   : strerror(-rc));
	return rc;
}

int outbox_create(struct outbox *outbox, struct span path, bool executable)
{
	int fd = replace_file(outbox, path, executable ? 0777 : 0666);
	return fd < 0 ? outbox_report(outbox, path, fd) : fd;
}

int outbox_save_file(struct outbox *outbox, struct span path, struct span data, bool executable)
{
	AUTO_CLOSE int fd = outbox_create(outbox, path, executable);
	return fd < 0 ? fd : outbox_report(outbox, path, io_write_all(fd, data.data, data.size));
}

int outbox_save_figure(struct outbox *outbox, const char *extension, struct span data)
{
	char name[64] = "a figure";
	int rc = open_folder(outbox);
	AUTO_CLOSE int fd = rc < 0 ? rc : -EEXIST;
	while (fd == -EEXIST) {
		(void)text_format(name, sizeof name, "figure-%u.%s", ++outbox->figures, extension);
		fd = create_new(outbox->fd, name, 0666);
	}
	rc = fd < 0 ? fd : io_write_all(fd, data.data, data.size);
	return outbox_report(outbox, span_of(name), rc);
}
