/* A sandbox while it is built, and a template, with capabilities in the pool's user namespace. */
#include "zygote/process/mounts.h"

#include "base/folder.h"
#include "base/text.h"
#include "zygote/layout.h"

#include <ctype.h>
#include <limits.h>
#include <sys/mount.h>
#include <sys/stat.h>

#define EACH_PATH(path, list) \
	for (const char *(path) = (list).data; (path) && (path) < (list).data + (list).size; \
	     (path) += strlen(path) + 1)

#define CONTROLLERS_NAME "cgroups" /* in /proc */

enum {
	MAX_CARRIED = 32
};

/* What ordinary programs read. Whatever else a kernel has at the top of /proc is masked. */
static const char *const shown_in_proc[] = {
	"cpuinfo", "meminfo",     "stat", "uptime",  "loadavg",
	"version", "filesystems", "sys",  "sysvipc",
};

/* The folders of the one scratch. It is first mounted on the last place, which hides it. */
static const struct {
	const char *folder, *place;
	mode_t mode;
} scratch_places[] = {
	{ SANDBOX_WORK_DIR "/tmp", "/tmp", 01777 },
	{ SANDBOX_WORK_DIR "/shm", "/dev/shm", 01777 },
	{ SANDBOX_WORK_DIR "/home", SANDBOX_HOME_DIR, 0755 },
	{ SANDBOX_WORK_DIR "/work", SANDBOX_WORK_DIR, 0755 },
};

static void add_path(struct buf *list, const char *folder, const char *name)
{
	buf_printf(list, "%s/%s%c", folder, name, '\0');
}

static bool is_shown_in_proc(const char *name)
{
	for (size_t i = 0; i < ARRAY_LEN(shown_in_proc); i++)
		if (strcmp(name, shown_in_proc[i]) == 0)
			return true;
	return isdigit((unsigned char)name[0]);
}

static int plan_masks(struct mounts_plan *plan)
{
	AUTO_FOLDER DIR *proc = folder_open(AT_FDCWD, "/proc");
	if (!proc)
		return -errno;
	for (const struct dirent *entry; (entry = folder_next(proc));) {
		struct stat info;
		if (entry->d_type == DT_LNK || is_shown_in_proc(entry->d_name))
			continue;
		if (fstatat(dirfd(proc), entry->d_name, &info, 0) < 0)
			return -errno;
		/* The rest belongs to the host's root, and is closed to a sandbox already. */
		if (!(info.st_mode & S_IRWXO))
			continue;
		struct buf *names =
			S_ISDIR(info.st_mode) ? &plan->masked_folders : &plan->masked_files;
		if (strcmp(entry->d_name, CONTROLLERS_NAME) == 0)
			plan->has_controllers_file = true;
		else
			buf_append(names, entry->d_name, strlen(entry->d_name) + 1);
	}
	return 0;
}

int mounts_make_plan(const struct pool_settings *pool, struct mounts_plan *ret)
{
	*ret = (struct mounts_plan){ 0 };
	for (size_t i = 0; i < pool->mount_count; i++) {
		struct stat info;
		const char *target = pool->mounts[i].target;
		if (stat(target, &info) < 0)
			return -errno;
		if (S_ISDIR(info.st_mode))
			buf_append(&ret->overlaid, target, strlen(target) + 1);
	}
	for (size_t i = 0; i < ARRAY_LEN(scratch_places); i++) {
		AUTO_FOLDER DIR *place = folder_open(AT_FDCWD, scratch_places[i].place);
		if (!place)
			return -errno;
		for (const struct dirent *entry; (entry = folder_next(place));)
			add_path(&ret->carried, scratch_places[i].place, entry->d_name);
	}
	int rc = plan_masks(ret);
	bool failed = ret->masked_files.failed || ret->masked_folders.failed ||
		      ret->overlaid.failed || ret->carried.failed;
	return failed ? -ENOMEM : rc;
}

static int bind(const char *source, const char *target)
{
	return or_errno(mount(source, target, NULL, MS_BIND, NULL));
}

/*
 * Each mask is a copy of the one before: the kernel looks through all the mounts beneath a bind's
 * source, and the root has many.
 */
static int add_masks(const struct buf *names, const char *source)
{
	EACH_PATH(name, *names) {
		if (bind(source, name) < 0)
			return -errno;
		source = name;
	}
	return 0;
}

int mounts_add_proc(const struct mounts_plan *plan)
{
	const unsigned long flags = MS_NOSUID | MS_NODEV | MS_NOEXEC;
	if (mount("proc", "/proc", "proc", flags, NULL) < 0 || chdir("/proc") < 0 ||
	    bind("sys", "sys") < 0 ||
	    mount(NULL, "sys", NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | flags, NULL) < 0)
		return -errno;
	int rc = plan->has_controllers_file ? bind(SANDBOX_CONTROLLERS_FILE, CONTROLLERS_NAME) : 0;
	if (rc == 0)
		rc = add_masks(&plan->masked_files, SANDBOX_EMPTY_FILE);
	return rc < 0 ? rc : add_masks(&plan->masked_folders, SANDBOX_EMPTY_FOLDER);
}

int mounts_add_ptys(void)
{
	/* The host has 4,096 ptys in all by default. */
	return or_errno(mount("devpts", "/dev/pts", "devpts", MS_NOSUID | MS_NOEXEC,
			      "ptmxmode=666,mode=620,max=16"));
}

/*
 * A read-only mount does not stop connect() on a socket or open() on a FIFO. An overlay has inodes
 * of its own, so in one for each sandbox those lead neither to the host nor to another sandbox.
 */
int mounts_add_overlays(const struct mounts_plan *plan)
{
	EACH_PATH(path, plan->overlaid)
		if (chdir(path) < 0 ||
		    mount("overlay", path, "overlay", MS_RDONLY | MS_NOSUID | MS_NODEV,
			  "lowerdir=.:" SANDBOX_EMPTY_FOLDER) < 0)
			return -errno;
	return 0;
}

static bool has_carried_name(const struct mounts_plan *plan, const char *place, int folder_fd)
{
	size_t length = strlen(place);
	EACH_PATH(path, plan->carried)
		if (strncmp(path, place, length) == 0 &&
		    fstatat(folder_fd, path + length + 1, &(struct stat){ 0 },
			    AT_SYMLINK_NOFOLLOW) == 0)
			return true;
	return false;
}

bool mounts_can_divide(const struct mounts_plan *plan, int top_fd)
{
	for (size_t i = 0; i < ARRAY_LEN(scratch_places); i++) {
		struct stat info;
		AUTO_CLOSE int folder = openat(top_fd, basename(scratch_places[i].folder),
					       O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
		/* A runtime could not start in a folder that is closed to it. */
		if (folder < 0 || fstat(folder, &info) < 0 || (~info.st_mode & S_IRWXU) ||
		    has_carried_name(plan, scratch_places[i].place, folder))
			return false;
	}
	return true;
}

static int divide_scratch(unsigned owner)
{
	mode_t mask = umask(0);
	for (size_t i = 0; i < ARRAY_LEN(scratch_places); i++) {
		const char *folder = scratch_places[i].folder;
		bool is_new = mkdir(folder, scratch_places[i].mode) == 0;
		if ((is_new ? chown(folder, owner, owner) < 0 : errno != EEXIST) ||
		    bind(folder, scratch_places[i].place) < 0)
			return -errno;
	}
	umask(mask);
	return 0;
}

static int put_back(int copy_fd, const char *path)
{
	struct stat info;
	if (fstat(copy_fd, &info) < 0 ||
	    (S_ISDIR(info.st_mode) ? mkdir(path, 0755) : mknod(path, S_IFREG, 0)) < 0)
		return -errno;
	return or_errno(move_mount(copy_fd, "", AT_FDCWD, path, MOVE_MOUNT_F_EMPTY_PATH));
}

int mounts_add_scratch(const struct mounts_plan *plan, unsigned owner,
		       int (*mount_whole)(void *state), void *state)
{
	/* The caller exits after a failure, and closes these copies with all else after success. */
	int copies[MAX_CARRIED];
	const char *paths[MAX_CARRIED];
	size_t count = 0;
	EACH_PATH(path, plan->carried) {
		if (count == MAX_CARRIED)
			return -E2BIG;
		paths[count] = path;
		copies[count] = open_tree(AT_FDCWD, path,
					  OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC | AT_RECURSIVE);
		if (copies[count++] < 0)
			return -errno;
	}
	int rc = mount_whole(state);
	if (rc == 0)
		rc = divide_scratch(owner);
	for (size_t i = 0; rc == 0 && i < count; i++)
		rc = put_back(copies[i], paths[i]);
	return rc;
}
