/* The scrubber, once at start, with the supervisor's privileges. Hears nothing from poolmgr. */
#include "scrubber/sweep.h"

#include "base/clock.h"
#include "base/folder.h"
#include "base/log.h"

#include <sys/file.h>
#include <sys/stat.h>

enum {
	ID_DIGITS = 16,
	PAUSE_US = 10000
};
#define PATIENCE_NS (3 * NS_PER_S)

static bool is_instance_name(const char *name)
{
	size_t prefix = strlen(CGROUP_INSTANCE_PREFIX);
	return strncmp(name, CGROUP_INSTANCE_PREFIX, prefix) == 0 &&
	       strlen(name) == prefix + ID_DIGITS &&
	       strspn(name + prefix, "0123456789abcdef") == ID_DIGITS;
}

static void sweep_one(int parent_fd, const char *name, uint64_t deadline_ns)
{
	struct stat info;
	AUTO_CLOSE int dir = openat(parent_fd, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	if (dir < 0 || fstat(dir, &info) < 0 || info.st_uid != geteuid() ||
	    flock(dir, LOCK_EX | LOCK_NB) < 0)
		return;

	/* Its processes were killed with their zygotes, but may not all have left yet. */
	int rc;
	while ((rc = cgroup_remove_folder(parent_fd, name)) == -EBUSY &&
	       clock_now_ns() < deadline_ns)
		usleep(PAUSE_US);
	if (rc < 0)
		log_warning("cannot remove the cgroup %s of a dead daemon: %s", name,
			    strerror(-rc));
}

void sweep_dead_daemons(const struct cgroup_tree *parent)
{
	uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS;
	for (size_t i = 0; i < parent->count; i++) {
		AUTO_FOLDER DIR *folder = folder_open(AT_FDCWD, parent->paths[i]);
		for (const struct dirent *entry; folder && (entry = folder_next(folder));)
			if (is_instance_name(entry->d_name))
				sweep_one(dirfd(folder), entry->d_name, deadline_ns);
	}
}
