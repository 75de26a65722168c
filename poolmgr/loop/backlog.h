/*
 * poolmgr. What waits to be written to a stream, so kept that a large message is never copied or
 * moved: the loop would stand still for every other client meanwhile.
 *
 * Messages are packed into a buffer of the owner's, the `tail`. The backlog holds what goes before
 * it. When memory runs out the tail is marked as failed, and nothing more is written.
 */
#pragma once

#include "poolmgr/loop/discards.h"

#include <sys/types.h>

/* Fewer bytes are as quick to copy. */
#define BACKLOG_LEAST_LOAN_BYTES (32 * KIB)

/* Set the first, in one that is otherwise all zeroes. */
struct backlog {
	struct discards *discards;
	struct segment *first, *last;
	size_t size;
	size_t owned_bytes; /* in the buffers that it keeps, be they written or never lent */
	size_t loans;       /* that have yet to be written in full */
};

/* Returns how many of the bytes it took, or -errno. */
typedef ssize_t backlog_writer(void *context, struct span bytes);

/* Adds bytes after those of `tail`. They must stay as they are until they have been written. */
void backlog_lend(struct backlog *backlog, struct buf *tail, struct span bytes);
/* Empties `buf`, and frees its bytes once all that has been lent so far is written. */
void backlog_keep(struct backlog *backlog, struct buf *tail, struct buf *buf);
/* Writes until the writer takes less than it is offered. Returns how many bytes went, or -errno. */
ssize_t backlog_write(struct backlog *backlog, struct buf *tail, backlog_writer *writer,
		      void *context);
void backlog_free(struct backlog *backlog);
