/* The zygote and poolmgr. The caps on a sandbox's scratch tmpfs, set and read from outside. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Puts the caps, in bytes and in inodes, on a tmpfs context from fsopen. Returns -errno. */
int scratch_configure(int context_fd, uint64_t bytes);
/* Changes the caps of a mounted one. The caller must own the pool's user namespace. */
int scratch_resize(int context_fd, uint64_t bytes);
/* Whether the file system that holds `fd` has no block or no inode left. */
bool scratch_is_full(int fd);
