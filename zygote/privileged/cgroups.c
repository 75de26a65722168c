/* A zygote, as it starts, with the supervisor's privileges. It trusts the supervisor's paths. */
#include "zygote/privileged/cgroups.h"

#include "base/io.h"
#include "base/text.h"

#include <fcntl.h>
#include <sys/mount.h>
#include <sys/stat.h>

static int adopt_hierarchy(const struct zygote_launch *launch, const char *path)
{
	enum cgroup_version version = launch->cgroups.version;
	AUTO_CLOSE int dir = open(path, O_PATH | O_DIRECTORY | O_CLOEXEC);
	if (dir < 0 || mkdirat(dir, CGROUP_SELF_LEAF, 0755) < 0)
		return -errno;
	int rc = version == CGROUP_V2
			 ? io_write_setting(dir, "cgroup.subtree_control", CGROUP_V2_CONTROLLERS)
			 : 0;
	if (rc < 0)
		return rc;

	if (!launch->rootless) {
		/* For the scrubber by uid and the zygote by gid: clients may have poolmgr's gid. */
		if (fchownat(dir, ".", launch->manager_uid, launch->first_uid, 0) < 0 ||
		    fchmodat(dir, ".", 0770, 0) < 0)
			return -errno;
		/* v2 lets a process move between two cgroups if it may write to their parent's. */
		if (fchownat(dir, "cgroup.procs", launch->first_uid, (gid_t)-1, 0) < 0)
			return -errno;
	}
	char leaf[64];
	(void)text_format(leaf, sizeof leaf, CGROUP_SELF_LEAF "/%s", cgroup_join_file(version));
	return io_write_setting(dir, leaf, "0");
}

int cgroups_adopt(const struct zygote_launch *launch)
{
	int rc = 0;
	for (size_t i = 0; rc == 0 && i < launch->cgroups.count; i++)
		rc = adopt_hierarchy(launch, launch->cgroups.paths[i]);
	return rc;
}

int cgroups_open_roots(const struct cgroup_tree *tree, struct cgroup_roots *ret)
{
	*ret = (struct cgroup_roots){ .version = tree->version, .count = tree->count };
	memcpy(ret->index_of, tree->index_of, sizeof ret->index_of);
	for (size_t i = 0; i < tree->count; i++) {
		ret->fds[i] =
			open_tree(AT_FDCWD, tree->paths[i], OPEN_TREE_CLONE | OPEN_TREE_CLOEXEC);
		if (ret->fds[i] < 0)
			return -errno;
	}
	return 0;
}
