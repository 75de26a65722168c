/* Any process. Reading a folder's entries. */
#pragma once

#include "base/util.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>

static inline void folder_close(DIR **folder)
{
	if (*folder)
		closedir(*folder);
	*folder = NULL;
}

#define AUTO_FOLDER __attribute__((cleanup(folder_close)))

/* Returns NULL and sets errno on failure. */
static inline DIR *folder_open(int parent_fd, const char *path)
{
	AUTO_CLOSE int fd = openat(parent_fd, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
	DIR *folder = fd < 0 ? NULL : fdopendir(fd);
	if (folder)
		(void)fd_move(&fd);
	return folder;
}

/* The next entry other than "." and "..", or NULL. */
static inline const struct dirent *folder_next(DIR *folder)
{
	const struct dirent *entry;
	do
		entry = readdir(folder);
	while (entry && (strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0));
	return entry;
}
