/* Callbacks that write an archive to a struct buf, and read one from a struct span. */
#pragma once

#include "base/bytes.h"

static inline int append(void *archive, struct span bytes)
{
	buf_append(archive, bytes.data, bytes.size);
	return 0;
}

/* In pieces that fall anywhere in a block. */
static inline int lend(void *context, struct span *ret)
{
	struct span *rest = context;
	*ret = (struct span){ rest->data, min_u64(rest->size, 700) };
	*rest = (struct span){ rest->data + ret->size, rest->size - ret->size };
	return 0;
}
