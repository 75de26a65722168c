/*
 * The supervisor, with the privileges that it was started with. It trusts the operator's state_dir,
 * and looks at nothing inside the store's own folder.
 */
#include "supervisor/store_folder.h"

#include "base/folder.h"
#include "base/log.h"
#include "base/memory_folder.h"
#include "base/paths.h"
#include "supervisor/spawn.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/file.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define PRIVATE_NAME "snapshots-private"
#define TEMPORARY_PREFIX "snapshots-temporary-"
enum {
	LOCK_TRIES = 100,
	LOCK_PAUSE_US = 10000
};

static int open_folder(int parent_fd, const char *name)
{
	return or_errno(openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

static int open_own(struct store_folder *folder)
{
	uid_t owner = folder->is_root ? STORE_ID : geteuid();
	struct stat status;
	if (mkdirat(folder->state_fd, folder->name, 0700) < 0 && errno != EEXIST)
		return -errno;
	AUTO_CLOSE int fd = open_folder(folder->state_fd, folder->name);
	if (fd < 0 || fstat(fd, &status) < 0)
		return fd < 0 ? fd : -errno;
	if (status.st_uid != owner && status.st_uid != geteuid())
		return -EPERM;
	if ((status.st_uid != owner && fchown(fd, owner, owner) < 0) || fchmod(fd, 0700) < 0)
		return -errno;
	folder->fd = fd_move(&fd);
	return 0;
}

/*
 * A record lock, because the store flocks this folder itself. A folder takes only shared ones, so
 * it takes one and looks for another's.
 */
static int lock_alone(int fd)
{
	struct flock ours = { .l_type = F_RDLCK }, other = { .l_type = F_WRLCK };
	if (fcntl(fd, F_OFD_SETLK, &ours) < 0 || fcntl(fd, F_OFD_GETLK, &other) < 0)
		return -errno;
	if (other.l_type == F_UNLCK)
		return 0;
	(void)fcntl(fd, F_OFD_SETLK, &(struct flock){ .l_type = F_UNLCK });
	return -EWOULDBLOCK;
}

/*
 * Earlier releases flock state_dir instead, so this does too. But so may anyone who can read it:
 * another's lock there counts only while a store holds the folder inside.
 */
static bool is_held_by_earlier_release(const struct store_folder *folder)
{
	if (flock(folder->state_fd, LOCK_EX | LOCK_NB) == 0)
		return false;
	return flock(folder->fd, LOCK_EX | LOCK_NB) < 0 || flock(folder->fd, LOCK_UN) < 0;
}

static int open_lasting(struct store_folder *folder)
{
	(void)text_format(folder->name, sizeof folder->name, "snapshots");
	bool is_new = faccessat(folder->state_fd, folder->name, F_OK, 0) < 0;
	int rc = open_own(folder);
	/* The store flushes all beneath its folder, and cannot reach that folder's own entry. */
	if (rc == 0 && is_new)
		rc = or_errno(fsync(folder->state_fd));
	if (rc < 0)
		return rc;
	/* The daemon that this one replaces may be taking its leave. */
	for (int i = 0;; i++) {
		rc = is_held_by_earlier_release(folder) ? -EWOULDBLOCK : lock_alone(folder->fd);
		if (rc != -EWOULDBLOCK || i == LOCK_TRIES)
			return rc;
		(void)usleep(LOCK_PAUSE_US);
	}
}

static bool lock_in_place(int state_fd, const char *name, int fd)
{
	struct stat held, named;
	return flock(fd, LOCK_EX | LOCK_NB) == 0 && fstat(fd, &held) == 0 &&
	       fstatat(state_fd, name, &named, AT_SYMLINK_NOFOLLOW) == 0 &&
	       held.st_ino == named.st_ino;
}

/* Until it is locked, another daemon may remove it. -EAGAIN if it is not to be had. */
static int open_and_lock(struct store_folder *folder)
{
	int rc = open_own(folder);
	if (rc == 0 && lock_in_place(folder->state_fd, folder->name, folder->fd))
		return 0;
	fd_close(&folder->fd);
	return rc == 0 || rc == -ENOENT ? -EAGAIN : rc;
}

/*
 * Private daemons hand one folder on from each to the next. One that finds it taken, or that is to
 * keep nothing, has a folder that goes when it does.
 */
static int open_private(struct store_folder *folder, bool keeps_snapshots)
{
	(void)text_format(folder->name, sizeof folder->name, PRIVATE_NAME);
	int rc = keeps_snapshots ? open_and_lock(folder) : -EAGAIN;
	for (int i = 0; rc == -EAGAIN && i < LOCK_TRIES; i++) {
		uint64_t random = 0;
		(void)!getrandom(&random, sizeof random, 0);
		(void)text_format(folder->name, sizeof folder->name, TEMPORARY_PREFIX "%012" PRIx64,
				  random >> 16);
		rc = open_and_lock(folder);
		folder->is_temporary = rc == 0;
	}
	return rc;
}

static int spawn_store(const struct store_folder *folder, int fd, bool erases, pid_t *ret_pid)
{
	static const struct identity own = { STORE_ID, STORE_ID };
	struct store_launch launch = { .rootless = !folder->is_root,
				       .has_folder = fd >= 0,
				       .is_private = folder->is_private,
				       .erases = erases };
	return spawn_with_socket(&(struct spawn){ .program = "sandpool-store",
						  .identity = folder->is_root ? &own : NULL,
						  .own_pid_namespace = !folder->is_root,
						  .launch = { (char *)&launch, sizeof launch },
						  .fds = &fd,
						  .fd_count = fd >= 0 },
				 ret_pid);
}

static void erase(const struct store_folder *folder, const char *name, int fd)
{
	if (unlinkat(folder->state_fd, name, AT_REMOVEDIR) == 0 || errno != ENOTEMPTY)
		return;
	pid_t pid = 0;
	AUTO_CLOSE int link = spawn_store(folder, fd, true, &pid);
	if (link >= 0)
		(void)waitpid(pid, NULL, 0);
	if (unlinkat(folder->state_fd, name, AT_REMOVEDIR) < 0)
		log_error("cannot remove %s/%s: %s", folder->state_dir, name, strerror(errno));
}

static void erase_dead_daemons(const struct store_folder *folder)
{
	AUTO_FOLDER DIR *state = folder_open(folder->state_fd, ".");
	for (const struct dirent *entry; state && (entry = folder_next(state));) {
		if (strncmp(entry->d_name, TEMPORARY_PREFIX, strlen(TEMPORARY_PREFIX)) != 0)
			continue;
		AUTO_CLOSE int fd = open_folder(folder->state_fd, entry->d_name);
		if (fd >= 0 && lock_in_place(folder->state_fd, entry->d_name, fd))
			erase(folder, entry->d_name, fd);
	}
}

static void explain(struct store_folder *folder, int rc)
{
	if (rc == -EWOULDBLOCK)
		(void)text_format(folder->problem, sizeof folder->problem,
				  "another daemon keeps its snapshots in %s: give each its own "
				  "`state_dir`",
				  folder->state_dir);
	else
		(void)text_format(
			folder->problem, sizeof folder->problem,
			"cannot use %s/%s: %s. Set `state_dir` to a folder that only this "
			"daemon writes, and restart it",
			folder->state_dir, folder->name,
			rc == -EPERM ? "it is not the daemon's own" : strerror(-rc));
}

void store_folder_open(struct store_folder *folder, const struct load *load)
{
	*folder = (struct store_folder){ .fd = -1,
					 .is_root = load->is_root,
					 .is_private = load->is_private };
	memcpy(folder->state_dir, load->settings.server.state_dir, sizeof folder->state_dir);
	int rc = paths_make_folders(folder->state_dir, 0700);
	folder->state_fd =
		rc < 0 ? rc : or_errno(open(folder->state_dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	rc = folder->state_fd < 0 ? folder->state_fd
	     : folder->is_private
		     ? open_private(folder, load->settings.server.snapshots.budget_bytes > 0)
		     : open_lasting(folder);
	if (rc == 0) {
		erase_dead_daemons(folder);
		return;
	}
	explain(folder, rc);
	log_warning("snapshots cannot be kept, nor leases paused: %s", folder->problem);
	fd_close(&folder->fd);
	fd_close(&folder->state_fd);
	if (folder->is_root)
		folder->fd = memory_folder_make(STORE_ID);
}

int store_folder_start(const struct store_folder *folder, pid_t *ret_pid)
{
	if (folder->is_root && folder->fd < 0)
		return folder->fd;
	return spawn_store(folder, folder->fd, false, ret_pid);
}

void store_folder_close(struct store_folder *folder)
{
	if (folder->is_temporary && folder->state_fd >= 0)
		erase(folder, folder->name, folder->fd);
	else if (folder->is_private && folder->state_fd >= 0)
		(void)unlinkat(folder->state_fd, folder->name, AT_REMOVEDIR); /* if it is empty */
	fd_close(&folder->fd);
	fd_close(&folder->state_fd);
}
