/* poolmgr. What waits to be written to a stream. */
#include "poolmgr/loop/backlog.h"

struct segment {
	struct segment *next;
	struct span unwritten;
	bool is_loan;
	struct buf owned;
};

static void add(struct backlog *backlog, struct buf *tail, struct segment content)
{
	struct segment *segment = malloc(sizeof *segment);
	if (!segment) {
		buf_free(&content.owned);
		tail->failed = true;
		return;
	}
	*segment = content;
	*(backlog->first ? &backlog->last->next : &backlog->first) = segment;
	backlog->last = segment;
	backlog->size += content.unwritten.size;
	backlog->owned_bytes += content.owned.size;
	backlog->loans += content.is_loan;
}

static void drop_first(struct backlog *backlog)
{
	struct segment *segment = backlog->first;
	backlog->first = segment->next;
	backlog->size -= segment->unwritten.size;
	backlog->owned_bytes -= segment->owned.size;
	backlog->loans -= segment->is_loan;
	discards_add(backlog->discards, &segment->owned);
	free(segment);
}

static void take_tail(struct backlog *backlog, struct buf *tail, size_t written)
{
	struct segment rest = { .unwritten = { tail->data + written, tail->size - written },
				.owned = *tail };
	*tail = (struct buf){ .failed = tail->failed };
	add(backlog, tail, rest);
}

void backlog_lend(struct backlog *backlog, struct buf *tail, struct span bytes)
{
	if (bytes.size < BACKLOG_LEAST_LOAN_BYTES) {
		buf_append(tail, bytes.data, bytes.size);
		return;
	}
	if (tail->size > 0)
		take_tail(backlog, tail, 0);
	add(backlog, tail, (struct segment){ .unwritten = bytes, .is_loan = true });
}

void backlog_keep(struct backlog *backlog, struct buf *tail, struct buf *buf)
{
	if (backlog->loans > 0 && buf->size >= BACKLOG_LEAST_LOAN_BYTES)
		add(backlog, tail, (struct segment){ .unwritten = span_of(""), .owned = *buf });
	else
		discards_add(backlog->discards, buf);
	*buf = (struct buf){ 0 };
}

ssize_t backlog_write(struct backlog *backlog, struct buf *tail, backlog_writer *writer,
		      void *context)
{
	size_t total = 0;
	if (tail->failed)
		return -ENOMEM;
	for (; backlog->first; drop_first(backlog)) {
		struct span *rest = &backlog->first->unwritten;
		ssize_t size = rest->size > 0 ? writer(context, *rest) : 0;
		if (size < 0)
			return size;
		*rest = (struct span){ rest->data + size, rest->size - (size_t)size };
		backlog->size -= (size_t)size;
		total += (size_t)size;
		if (rest->size > 0)
			return (ssize_t)total;
	}
	ssize_t size = tail->size > 0 ? writer(context, buf_span(tail)) : 0;
	if (size < 0)
		return size;
	if (tail->size - (size_t)size < BACKLOG_LEAST_LOAN_BYTES)
		buf_consume(tail, (size_t)size);
	else
		take_tail(backlog, tail, (size_t)size);
	return (ssize_t)total + size;
}

void backlog_free(struct backlog *backlog)
{
	while (backlog->first)
		drop_first(backlog);
}
