/*
 * The command line, with its user's privileges. The one folder beneath which what a sandbox made is
 * saved. It trusts no name, and follows no link.
 */
#pragma once

#include "base/bytes.h"

#define OUTBOX_DEFAULT "sandpool-out"

/* Start one as { .fd = -1 }. The folder is made when the first file is. */
struct outbox {
	const char *chosen; /* by the user, who may name it through a link; or NULL */
	int fd;
	unsigned figures;
};

const char *outbox_path(const struct outbox *outbox);
/* Returns a new, empty file in place of whatever was at `path`. Logs its failures. */
int outbox_create(struct outbox *outbox, struct span path, bool executable);
/* These two say on standard error what they saved, or why they could not. */
int outbox_save_file(struct outbox *outbox, struct span path, struct span data, bool executable);
/* As figure-N.EXTENSION, with a number that is not taken. */
int outbox_save_figure(struct outbox *outbox, const char *extension, struct span data);
/* Says how writing a file from outbox_create went, and returns `rc`. */
int outbox_report(const struct outbox *outbox, struct span path, int rc);
/* Whether `path` is relative, with no NUL and no empty, "." or ".." part. */
bool outbox_is_plain_path(struct span path);
/*
 * Walks from *fd, which it replaces, to the folder `path`, which it cuts up, making what is
 * missing. `follow` is 0 or O_NOFOLLOW.
 */
int outbox_descend(int *fd, char *path, int follow);
