/*
 * poolmgr. Large buffers that are done with. The kernel takes milliseconds to take one's pages
 * back, while every client waits, so the loop returns a slice of them in each turn.
 */
#pragma once

#include "base/bytes.h"

#define DISCARDS_SLICE_BYTES MIB
/* Past this, buffers come quicker than they go, and the next is freed at once. */
#define DISCARDS_MOST_BYTES (128 * MIB)

/* All zeroes is an empty list. */
struct discards {
	struct discarded *newest; /* or NULL */
	size_t held_bytes;
};

/* Empties `buf`, as buf_free does. */
void discards_add(struct discards *discards, struct buf *buf);
void discards_free_slice(struct discards *discards);
