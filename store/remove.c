/* The store, unprivileged. Follows no link, because a folder may hold a sandbox's tree. */
#include "store/remove.h"

#include "base/tree.h"

#include <sched.h>

int remove_manifest(struct task *task)
{
	AUTO_CLOSE int folder = tree_open_folder(task->root_fd, task->request.id);
	if (folder == -ENOENT)
		return 0;
	if (folder < 0)
		return task_fail(task, folder, "open its folder");
	if ((unlinkat(folder, MANIFEST, 0) < 0 && errno != ENOENT) || fsync(folder) < 0)
		return task_fail(task, -errno, "remove its manifest");
	return 0;
}

int remove_folder(struct task *task, const char *id)
{
	/* While it is open, removing it leaves no negative dentry for an id that never returns. */
	AUTO_CLOSE int held = tree_open_folder(task->root_fd, id);
	/* The walk changes the current folder, which other threads would share. */
	int rc = or_errno(unshare(CLONE_FS));
	if (rc == 0)
		rc = tree_remove(task->root_fd, id, &(struct tree_error){ 0 });
	return rc < 0 && rc != -ENOENT ? task_fail(task, rc, "remove its files") : 0;
}

int remove_snapshot(struct task *task)
{
	int rc = task->request.flags & STORE_DURABLE ? remove_manifest(task) : 0;
	return rc < 0 ? rc : remove_folder(task, task->request.id);
}
