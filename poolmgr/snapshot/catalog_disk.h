/* poolmgr. The disk follows the catalog: one change at a time for each snapshot, until it works. */
#pragma once

#include "poolmgr/snapshot/catalog_state.h"

typedef void snapshot_freer(struct snapshot *snapshot);

/*
 * For catalog.c, after a change. One that is neither wanted nor held is freed once the disk has
 * nothing of it, which may be at once.
 */
void catalog_disk_update(struct snapshot *snapshot, snapshot_freer *free_snapshot);
/* The change goes on, and `done` is not called. Does nothing to one that is not waiting. */
void snapshot_wait_cancel(struct snapshot_wait *wait);
