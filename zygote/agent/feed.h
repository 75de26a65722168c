/* The agent. Bytes on their way to a reader that may never take them. */
#pragma once

#include "base/bytes.h"

struct feed {
	struct buf waiting;
	size_t sent;
};

/*
 * Writes what `fd`, which is non-blocking, will take of `data`, and keeps the rest. Returns
 * -ENOMEM if it could not be kept. Bytes for a reader that has gone are dropped.
 */
int feed_start(struct feed *feed, int fd, struct span data);
void feed_continue(struct feed *feed, int fd);
void feed_clear(struct feed *feed);

static inline bool feed_is_done(const struct feed *feed)
{
	return feed->waiting.size == 0;
}
