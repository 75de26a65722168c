/* Any process. Borrowed and owned runs of bytes. */
#include "base/bytes.h"

#include <stdarg.h>
#include <stdio.h>

enum {
	FIRST_CAPACITY = 256
};

char *span_dup(struct span span)
{
	char *copy = malloc(span.size + 1);
	if (!copy)
		return NULL;
	if (span.size > 0)
		memcpy(copy, span.data, span.size);
	copy[span.size] = '\0';
	return copy;
}

char *buf_reserve(struct buf *buf, size_t size)
{
	if (buf->failed || size > SIZE_MAX / 2 - buf->size) {
		buf->failed = true;
		return NULL;
	}
	if (!buf->data || size > buf->capacity - buf->size) {
		size_t capacity =
			max_u64(max_u64(buf->capacity * 2, buf->size + size), FIRST_CAPACITY);
		char *data = realloc(buf->data, capacity);
		if (!data) {
			buf->failed = true;
			return NULL;
		}
		buf->data = data;
		buf->capacity = capacity;
	}
	return buf->data + buf->size;
}

void buf_append(struct buf *buf, const void *data, size_t size)
{
	char *room = size > 0 ? buf_reserve(buf, size) : NULL;
	if (room) {
		memcpy(room, data, size);
		buf->size += size;
	}
}

void buf_printf(struct buf *buf, const char *format, ...)
{
	for (size_t wanted = 64;;) {
		char *room = buf_reserve(buf, wanted);
		if (!room)
			return;
		size_t available = buf->capacity - buf->size;
		va_list args;
		va_start(args, format);
		int length = vsnprintf(room, available, format, args);
		va_end(args);
		if (length < 0) {
			buf->failed = true;
			return;
		}
		if ((size_t)length < available) {
			buf->size += (size_t)length;
			return;
		}
		wanted = (size_t)length + 1;
	}
}

void buf_consume(struct buf *buf, size_t size)
{
	CHECK(size <= buf->size);
	buf->size -= size;
	if (size > 0 && buf->size > 0)
		memmove(buf->data, buf->data + size, buf->size);
}

void buf_free(struct buf *buf)
{
	free(buf->data);
	*buf = (struct buf){ 0 };
}
