/* The command line. Gathers a job's standard input, which has to be whole before the job starts. */
#include "clients/cli/input.h"

#include "base/io.h"
#include "base/log.h"
#include "base/text.h"
#include "protocol/wire.h"

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

enum {
	IDLE_WAIT_MS = 2000,
	MAX_ANCESTORS = 64
};

static bool is_same_file(int dir_fd, const char *path, const struct stat *file)
{
	struct stat info;
	return fstatat(dir_fd, path, &info, 0) == 0 && info.st_dev == file->st_dev &&
	       info.st_ino == file->st_ino;
}

static long parent_of(long pid)
{
	char path[64];
	AUTO_BUF struct buf status = { 0 };
	(void)text_format(path, sizeof path, "/proc/%ld/status", pid);
	if (io_read_file(AT_FDCWD, path, MIB, &status) < 0)
		return 0;
	const char *field = strstr(status.data, "\nPPid:");
	return field ? strtol(field + strlen("\nPPid:"), NULL, 10) : 0;
}

/* A link in /proc/PID/fd is writable if its descriptor is. */
static bool holds_write_end(DIR *fds, const struct stat *pipe_info)
{
	for (const struct dirent *entry; (entry = readdir(fds));) {
		struct stat link;
		if (fstatat(dirfd(fds), entry->d_name, &link, AT_SYMLINK_NOFOLLOW) == 0 &&
		    (link.st_mode & S_IWUSR) && is_same_file(dirfd(fds), entry->d_name, pipe_info))
			return true;
	}
	return false;
}

/*
 * A shell that makes a pipeline gives the write end away, and then the input is surely meant for
 * us, however long it takes. A program that keeps it may never write or close. The one who made
 * the pipe is the nearest ancestor whose own input it is not: that skips `timeout` and scripts.
 */
static bool is_pipeline(const struct stat *pipe_info)
{
	long pid = getppid();
	for (int depth = 0; pid > 0 && depth < MAX_ANCESTORS; depth++, pid = parent_of(pid)) {
		char path[64];
		(void)text_format(path, sizeof path, "/proc/%ld/fd", pid);
		DIR *fds = opendir(path);
		if (!fds)
			continue; /* another user's, such as sudo's */
		bool passed_on = is_same_file(dirfd(fds), "0", pipe_info);
		bool kept = !passed_on && holds_write_end(fds, pipe_info);
		closedir(fds);
		if (!passed_on)
			return !kept;
	}
	return false;
}

static bool is_meant_for_us(void)
{
	struct stat info;
	if (isatty(STDIN_FILENO) || fstat(STDIN_FILENO, &info) < 0 ||
	    (fcntl(STDIN_FILENO, F_GETFL) & O_ACCMODE) == O_WRONLY)
		return false;
	struct pollfd input = { .fd = STDIN_FILENO, .events = POLLIN };
	if (poll(&input, 1, IDLE_WAIT_MS) != 0 || (S_ISFIFO(info.st_mode) && is_pipeline(&info)))
		return true;
	log_warning("no input came in %d s, so the job gets none; --stdin waits for it, and "
		    "--no-stdin does not",
		    IDLE_WAIT_MS / 1000);
	return false;
}

int input_read(enum input_mode mode, struct buf *out)
{
	if (mode == INPUT_NEVER || (mode == INPUT_IF_MEANT && !is_meant_for_us()))
		return 0;

	int rc;
	while ((rc = io_read_to_end(STDIN_FILENO, WIRE_MAX_MESSAGE_BYTES - out->size, out)) ==
	       -EAGAIN)
		(void)poll(&(struct pollfd){ .fd = STDIN_FILENO, .events = POLLIN }, 1, -1);
	if (rc == -EFBIG)
		log_error("standard input holds more than %d MiB; pass large data with --file",
			  (int)(WIRE_MAX_MESSAGE_BYTES / MIB));
	else if (rc < 0)
		log_error("cannot read standard input: %s; --no-stdin leaves it alone",
			  strerror(-rc));
	return rc;
}
