/* poolmgr. Frees large buffers a slice at a time. */
#include "poolmgr/loop/discards.h"

#include <sys/mman.h>

/* It overwrites the start of the buffer, whose slices go from the end. */
struct discarded {
	struct discarded *next;
	size_t held_bytes;
};

void discards_add(struct discards *discards, struct buf *buf)
{
	if (buf->capacity > DISCARDS_SLICE_BYTES && discards->held_bytes < DISCARDS_MOST_BYTES) {
		struct discarded *added = (void *)buf->data;
		*added = (struct discarded){ discards->newest, buf->capacity };
		discards->newest = added;
		discards->held_bytes += buf->capacity;
		buf->data = NULL;
	}
	buf_free(buf);
}

void discards_free_slice(struct discards *discards)
{
	struct discarded *newest = discards->newest;
	if (!newest)
		return;
	/* Whole pages only: malloc has its own use for the rest of the first and the last. */
	uintptr_t end = (uintptr_t)newest + newest->held_bytes;
	size_t size = DISCARDS_SLICE_BYTES + end % (size_t)getpagesize();
	if (newest->held_bytes < size + sizeof *newest) {
		discards->held_bytes -= newest->held_bytes;
		discards->newest = newest->next;
		free(newest);
		return;
	}
	newest->held_bytes -= size;
	discards->held_bytes -= size;
	(void)madvise((char *)newest + newest->held_bytes, DISCARDS_SLICE_BYTES, MADV_DONTNEED);
}
