/*
 * The command line, with its user's privileges. Copies parts of the host into a new root, at the
 * paths that they have here. It trusts what it is told to copy, but not where a link in it leads.
 */
#pragma once

#include "base/bytes.h"

#include <limits.h>

enum {
	IMAGE_MAX_PLACES = 32
};

/* A canonical path that the operator chose. Links may lead into it. */
struct image_place {
	char *host;
	char *inside; /* where it goes in the root */
};

/* Start one as { .root_fd = an empty folder }. Each function logs its failures. */
struct image_tree {
	int root_fd;
	struct image_place places[IMAGE_MAX_PLACES];
	size_t place_count;
	struct buf visited; /* of the folders' ids */
	struct buf
		programs; /* ELF files whose libraries are still to come: paths, NUL after each */
	uint64_t files;
	uint64_t bytes;
};

/* Puts what is later copied from beneath `host` at `inside`, or where it is for NULL. */
int image_tree_place(struct image_tree *tree, const char *host, const char *inside);
/* Copies a file or a folder, and the links on the way to it. Drops set-id bits and devices. */
int image_tree_add(struct image_tree *tree, const char *path);
/* Copies the shared libraries of all that was copied. */
int image_tree_add_libraries(struct image_tree *tree);
/* Makes an empty folder, and its parents, at a path of the root. */
int image_tree_make_folder(struct image_tree *tree, const char *inside);
/* Where the host's `path`, whose folders must be canonical, is in the root. */
int image_tree_locate(const struct image_tree *tree, const char *path, char ret[PATH_MAX]);
/* Whether a sandbox has something of its own at this path, which would hide the root's. */
bool image_tree_is_hidden(const char *inside);
/* Whether this is an installer, a downloader or a compiler, which are never copied. */
bool image_tree_is_banned(const char *path);
void image_tree_free(struct image_tree *tree);
