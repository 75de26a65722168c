/*
 * A sandbox while it is built, and a template. What each sandbox mounts over the pool's root: its
 * own /proc, ptys, scratch, and copies of the operator's mounts. All return -errno.
 */
#pragma once

#include "settings/settings.h"

/* Worked out once for each pool. Each list is paths, one after another, each with its NUL. */
struct mounts_plan {
	struct buf masked_files, masked_folders; /* relative to /proc */
	bool has_controllers_file;
	struct buf overlaid; /* the operator's mounts that are folders */
	struct buf carried;  /* what the root has where scratch goes, such as a venv in /tmp */
};

int mounts_make_plan(const struct pool_settings *pool, struct mounts_plan *ret);
/* This, and adding the overlays, change the working directory. */
int mounts_add_proc(const struct mounts_plan *plan);
int mounts_add_ptys(void);
int mounts_add_overlays(const struct mounts_plan *plan);
/* Whether a snapshot's hostile tree has the folders of a scratch, and no name that is carried. */
bool mounts_can_divide(const struct mounts_plan *plan, int top_fd);
/* `mount_whole` puts a file system on SANDBOX_WORK_DIR: an empty one, or one that can be divided.
 */
int mounts_add_scratch(const struct mounts_plan *plan, unsigned owner,
		       int (*mount_whole)(void *state), void *state);
