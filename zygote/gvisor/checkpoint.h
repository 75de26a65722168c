/* A probe's runsc parent. The file that `runsc checkpoint` writes, before any request exists. */
#pragma once

/*
 * Rewrites it with its data stored and not compressed, for a runsc that has no flag for that:
 * inflating is a third of each restore. On failure it is as it was. -EBADMSG means another format.
 */
int checkpoint_expand(const char *path);
