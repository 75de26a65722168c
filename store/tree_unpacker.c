/*
 * The unpackers' parent, with the store's uid and root and with CAP_SYS_CHROOT; its child for each
 * tree, which watches; and that one's child, the unpacker. Only the last reads the archive, with
 * the folder that it fills as its root, and nothing trusts it.
 */
#include "store/tree_unpacker.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/jail.h"
#include "base/scratch_unpack.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define SET_ID_BITS (S_ISUID | S_ISGID)
#define MAX_MEMORY_BYTES (512 * MIB)
#define CHUNK_BYTES (256 * KIB)
#define SLOWEST_BYTES_PER_S (2 * MIB)

enum {
	ORDER_ANSWER,
	ORDER_ARCHIVE,
	ORDER_FOLDER,
	ORDER_FD_COUNT
};

enum {
	ORDERS_FD = 3,
	MAX_AT_ONCE = 4,
	GRACE_S = 30,
	WATCH_MS = 20
};

/* No call here can make a device, a whiteout, a set-id bit or an extended attribute. */
static int lock_jail(void)
{
	struct jail jail = jail_new(-1);
	/* Not with both bits of the access mode, as in the store's list. */
	JAIL_ALLOW_IF(&jail, openat, JAIL_BITS(2, O_WRONLY, 0), JAIL_BITS(3, SET_ID_BITS, 0));
	JAIL_ALLOW_IF(&jail, openat, JAIL_BITS(2, O_RDWR, 0), JAIL_BITS(3, SET_ID_BITS, 0));
	JAIL_ALLOW_IF(&jail, mkdirat, JAIL_BITS(2, SET_ID_BITS, 0));
	JAIL_ALLOW_IF(&jail, fchmod, JAIL_BITS(1, SET_ID_BITS, 0));
	JAIL_ALLOW_IF(&jail, mknodat, JAIL_BITS(2, S_IFMT | SET_ID_BITS, S_IFIFO));
	JAIL_ALLOW(&jail, SCMP_SYS(pwrite64), SCMP_SYS(ftruncate), SCMP_SYS(symlinkat),
		   SCMP_SYS(linkat), SCMP_SYS(utimensat), SCMP_SYS(fstat), SCMP_SYS(newfstatat));
	return jail_lock(&jail);
}

static int confine(int *fds)
{
	if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || fchdir(fds[ORDER_FOLDER]) < 0 ||
	    chroot(".") < 0)
		return -errno;
#ifndef __SANITIZE_ADDRESS__
	if (setrlimit(RLIMIT_AS, &(struct rlimit){ MAX_MEMORY_BYTES, MAX_MEMORY_BYTES }) < 0)
		return -errno;
#endif
	umask(0);
	int rc = io_keep_only(&fds[ORDER_ARCHIVE], (const int[]){ STDIN_FILENO }, 1);
	return rc < 0 ? rc : lock_jail();
}

static int read_archive(void *chunk, struct span *ret)
{
	int count = or_errno(read(STDIN_FILENO, chunk, CHUNK_BYTES));
	*ret = (struct span){ chunk, count < 0 ? 0 : (size_t)count };
	return count < 0 ? count : 0;
}

static _Noreturn void unpack(int *fds, uint64_t max_bytes)
{
	static char chunk[CHUNK_BYTES];
	const struct scratch_unpacking how = {
		.layout = &(struct scratch_layout){ .base_fd = AT_FDCWD },
		.read = read_archive,
		.context = chunk,
		.is_layer = true,
		.max_bytes = max_bytes
	};
	int rc = confine(fds);
	if (rc == 0)
		rc = scratch_unpack(&how, &(struct tree_error){ 0 });
	_exit(rc == -ENOSYS ? ENOTSUP : -rc);
}

/* A cache leaves the host as much room as a sandbox's disk does. */
static bool has_room(int folder_fd)
{
	struct statfs disk;
	if (fstatfs(folder_fd, &disk) < 0)
		return false;
	uint64_t block = (uint64_t)disk.f_bsize;
	return disk.f_bavail * block >= min_u64(disk.f_blocks * block / 10, GIB) &&
	       disk.f_ffree >= min_u64(disk.f_files / 10, MIB);
}

/* Returns 0 when the unpacker has ended, or why it must. */
static int watch(const int *fds, pid_t unpacker, uint64_t max_bytes)
{
	uint64_t deadline_ns =
		clock_now_ns() + (GRACE_S + max_bytes / SLOWEST_BYTES_PER_S) * NS_PER_S;
	struct pollfd watched[] = { { or_errno(syscall(SYS_pidfd_open, unpacker, 0)), POLLIN, 0 },
				    { fds[ORDER_ANSWER], POLLIN, 0 } };
	while (watched[0].fd >= 0 && poll(watched, ARRAY_LEN(watched), WATCH_MS) == 0) {
		if (!has_room(fds[ORDER_FOLDER]))
			return -ENOSPC;
		if (clock_now_ns() > deadline_ns)
			return -ETIMEDOUT;
	}
	return watched[0].revents ? 0 : -ECANCELED;
}

static int unpack_watched(int *fds, uint64_t max_bytes)
{
	pid_t unpacker = has_room(fds[ORDER_FOLDER]) ? or_errno(fork()) : -ENOSPC;
	if (unpacker == 0)
		unpack(fds, max_bytes);
	if (unpacker < 0)
		return unpacker;
	int status, rc = watch(fds, unpacker, max_bytes);
	(void)kill(unpacker, SIGKILL);
	if (waitpid(unpacker, &status, 0) < 0)
		return -errno;
	return rc < 0 ? rc : WIFEXITED(status) ? -WEXITSTATUS(status) : -EINTR;
}

static _Noreturn void serve(void)
{
	for (unsigned children = 0;;) {
		uint64_t max_bytes = 0;
		int fds[IO_MAX_FDS];
		size_t count = 0;
		if (io_receive_fds(ORDERS_FD, &max_bytes, sizeof max_bytes, fds, &count) <= 0)
			_exit(EXIT_SUCCESS);
		while (waitpid(-1, NULL, children < MAX_AT_ONCE ? WNOHANG : 0) > 0)
			children--;
		pid_t child = count == ORDER_FD_COUNT ? fork() : -1;
		if (child == 0) {
			close(ORDERS_FD);
			int rc = unpack_watched(fds, max_bytes);
			_exit(io_send_fds(fds[ORDER_ANSWER], &rc, sizeof rc, NULL, 0) < 0);
		}
		children += child > 0;
		while (count > 0)
			close(fds[--count]);
	}
}

int tree_unpacker_start(void)
{
	int pair[2];
	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair) < 0)
		return -errno;
	AUTO_CLOSE int ours = pair[0];
	AUTO_CLOSE int theirs = pair[1];
	pid_t child = or_errno(fork());
	if (child == 0) {
		(void)prctl(PR_SET_NAME, "sandpool-trees");
		if (io_keep_only(&theirs, (const int[]){ ORDERS_FD }, 1) == 0)
			serve();
		_exit(EXIT_FAILURE);
	}
	return child < 0 ? child : fd_move(&ours);
}

int tree_unpacker_run(int socket_fd, int archive_fd, int folder_fd, uint64_t max_bytes)
{
	int pair[2], answer = -EIO;
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, pair) < 0)
		return -errno;
	AUTO_CLOSE int ours = pair[0];
	const int fds[] = {
		[ORDER_ANSWER] = pair[1], [ORDER_ARCHIVE] = archive_fd, [ORDER_FOLDER] = folder_fd
	};
	int rc = io_send_fds(socket_fd, &max_bytes, sizeof max_bytes, fds, ORDER_FD_COUNT);
	close(pair[1]);
	if (rc == 0)
		rc = io_read_all(ours, &answer, sizeof answer);
	return rc < 0 ? rc : answer;
}
