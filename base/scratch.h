/* The zygote and poolmgr. A sandbox's scratch tmpfs, whose caps are set and read from outside. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct scratch_fds {
	int mount_fd;
	int context_fd;
};

/* Mounts a new one on `place`, capped in bytes and in inodes. Returns -errno. */
int scratch_mount(const char *place, uint64_t bytes, struct scratch_fds *ret);
/* Changes the caps of a mounted one. The caller must own the pool's user namespace. */
int scratch_resize(int context_fd, uint64_t bytes);
/* Whether the file system that holds `fd` has no block or no inode left. */
bool scratch_is_full(int fd);
