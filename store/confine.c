/*
 * The store, at its start: with CAP_SYS_CHROOT if the daemon is root's, and otherwise as root of a
 * user namespace of its own. Its root folder, and its system calls.
 */
#include "store/confine.h"

#include "base/jail.h"
#include "base/log.h"
#include "base/memory_folder.h"
#include "base/tree.h"
#include "store/tree_unpacker.h"

#include <fcntl.h>
#include <linux/landlock.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/syscall.h>

/* Every right up to LANDLOCK_ACCESS_FS_REFER, which older headers lack. */
#define LANDLOCK_V2_RIGHTS ((1U << 14) - 1)
#define THREAD_FLAGS (CLONE_THREAD | CLONE_VM | CLONE_SIGHAND)
#define NAMESPACE_FLAGS \
	(CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWNET | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP)

/* Without root a sandbox has the files' uid, and could reopen one through /proc, or chmod it. */
static int mount_read_only(void)
{
	struct mount_attr attributes = { .attr_set = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID |
						     MOUNT_ATTR_NODEV };
	AUTO_CLOSE int fd = open_tree(AT_FDCWD, ".", OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
	if (fd < 0 || mount_setattr(fd, "", AT_EMPTY_PATH, &attributes, sizeof attributes) < 0)
		return -errno;
	return fd_move(&fd);
}

/* In a namespace of our own, only what is attached can be cloned. */
static int enter_memory_folder(void)
{
	AUTO_CLOSE int fd = memory_folder_make(0);
	if (fd < 0)
		return fd;
	if (move_mount(fd, "", AT_FDCWD, "/", MOVE_MOUNT_F_EMPTY_PATH) < 0)
		return -errno;
	return or_errno(fchdir(fd));
}

static int enter_folder(const struct store_launch *launch, struct store_folder *ret)
{
	/* First: the current folder moves to a new mount namespace, and a descriptor does not. */
	int rc = launch->has_folder ? or_errno(fchdir(STORE_FOLDER_FD)) : 0;
	if (rc == 0 && launch->rootless)
		rc = or_errno(unshare(CLONE_NEWNS));
	if (rc == 0 && !launch->has_folder)
		rc = enter_memory_folder();
	if (rc < 0)
		return rc;
	if (launch->has_folder)
		close(STORE_FOLDER_FD);
	ret->fd = tree_open_folder(AT_FDCWD, ".");
	ret->read_only_fd = launch->rootless ? mount_read_only() : ret->fd;
	return ret->fd < 0 ? ret->fd : ret->read_only_fd < 0 ? ret->read_only_fd : 0;
}

/* Version 1 refuses every rename and link between folders, which trees need. */
static bool has_landlock(void)
{
	return syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION) >= 2;
}

static int landlock_beneath(int folder_fd)
{
	struct landlock_ruleset_attr handled = { .handled_access_fs = LANDLOCK_V2_RIGHTS };
	struct landlock_path_beneath_attr rule = { LANDLOCK_V2_RIGHTS, folder_fd };
	AUTO_CLOSE int ruleset =
		(int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
	if (ruleset < 0 ||
	    syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) < 0)
		return -errno;
	return or_errno(syscall(SYS_landlock_restrict_self, ruleset, 0));
}

/*
 * Root's daemon needs Landlock as well as a root. It may lack the capability; and an unpacker's
 * root replaces ours, so that `..` leads anywhere from a folder that we rename out of it.
 */
static int keep_to_folder(const struct store_launch *launch, int folder_fd)
{
	int rc = or_errno(chroot("."));
	if (launch->rootless || (rc < 0 && rc != -EPERM))
		return rc;
	bool can_restrict = has_landlock();
	if (rc < 0)
		log_warning("without CAP_SYS_CHROOT, the store keeps the host's root, where it %s: "
			    "give the daemon that capability",
			    can_restrict
				    ? "can look up files but, under Landlock, opens only its own"
				    : "can read and write whatever its uid may");
	else if (!can_restrict)
		log_warning(
			"without Landlock, a store and an unpacker that are both taken over can "
			"reach the host's files with the store's uid: use Linux 5.19 or later, "
			"with Landlock enabled");
	return can_restrict ? landlock_beneath(folder_fd) : 0;
}

int confine_store(const struct store_launch *launch, int link_fd, struct store_folder *ret)
{
	int rc = enter_folder(launch, ret);
	if (rc == 0)
		rc = keep_to_folder(launch, ret->fd); /* before the unpackers, which inherit it */
	if (rc < 0)
		return rc;
	/* Only root's daemon mounts trees. */
	ret->unpacker_fd = launch->rootless || launch->erases ? -1 : tree_unpacker_start();
	struct jail jail = jail_new(link_fd);
	if (ret->unpacker_fd >= 0)
		JAIL_ALLOW_IF(&jail, sendmsg, JAIL_INT(0, ret->unpacker_fd));
	JAIL_ALLOW_IF(&jail, clone, JAIL_BITS(0, THREAD_FLAGS | NAMESPACE_FLAGS, THREAD_FLAGS));
	JAIL_ALLOW_IF(&jail, unshare, JAIL_INT(0, CLONE_FS));
	JAIL_ALLOW(&jail, SCMP_SYS(set_robust_list), SCMP_SYS(rseq));
	JAIL_ALLOW_IF(&jail, socketpair, JAIL_INT(0, AF_UNIX),
		      JAIL_INT(1, SOCK_STREAM | SOCK_CLOEXEC));
	JAIL_ALLOW_IF(&jail, setsockopt, JAIL_INT(1, SOL_SOCKET), JAIL_INT(2, SO_SNDBUF));
	/* With both bits of the access mode, Landlock asks for no right, and O_TRUNC still acts. */
	JAIL_ALLOW_IF(&jail, openat, JAIL_BITS(2, O_WRONLY, 0));
	JAIL_ALLOW_IF(&jail, openat, JAIL_BITS(2, O_RDWR, 0));
	JAIL_ALLOW(&jail, SCMP_SYS(mkdirat), SCMP_SYS(renameat), SCMP_SYS(unlinkat),
		   SCMP_SYS(getdents64), SCMP_SYS(fstat), SCMP_SYS(newfstatat), SCMP_SYS(fstatfs),
		   SCMP_SYS(utimensat), SCMP_SYS(pread64), SCMP_SYS(sendfile), SCMP_SYS(fsync),
		   SCMP_SYS(sync_file_range), SCMP_SYS(fadvise64), SCMP_SYS(flock));
	/* For tree_remove. */
	JAIL_ALLOW(&jail, SCMP_SYS(fchdir), SCMP_SYS(unlink), SCMP_SYS(rmdir), SCMP_SYS(chmod),
		   SCMP_SYS(fchmodat));
	return jail_lock(&jail);
}
