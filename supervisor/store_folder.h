/* The supervisor. Finds and locks the folder that the store keeps snapshots in. */
#pragma once

#include "settings/launch.h"
#include "settings/load.h"

struct store_folder {
	char state_dir[SETTINGS_PATH_BYTES];     /* as it was at the start */
	int state_fd;                            /* or -1 */
	int fd;                                  /* locked; or -1: a rootless store uses memory */
	char name[40];                           /* in state_dir */
	char problem[SETTINGS_PATH_BYTES + 256]; /* why nothing can be kept; or empty */
	bool is_root, is_private, is_temporary;
};

/* It cannot fail: without a folder, the daemon serves all that needs none. */
void store_folder_open(struct store_folder *folder, const struct load *load);
/* Starts a store there. Returns poolmgr's socket to it, or -errno. */
int store_folder_start(const struct store_folder *folder, pid_t *ret_pid);
/* Once no store runs. Removes a temporary one. */
void store_folder_close(struct store_folder *folder);
