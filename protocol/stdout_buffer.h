/*
 * Pure. One page that a Python worker maps and poolmgr can read. It holds what the worker has
 * printed and not yet written to its pipe, and so outlives the worker. All of it is hostile.
 */
#pragma once

#include <stdint.h>

enum {
	STDOUT_BUFFER_BYTES = 4088 /* at most PIPE_BUF, so that a flush is whole or not at all */
};

struct stdout_buffer {
	/* One word, so that a kill cannot fall between the two: see the functions below. */
	uint64_t state;
	char data[STDOUT_BUFFER_BYTES];
};

/* How many bytes of `data` wait. */
static inline uint16_t stdout_buffer_size(uint64_t state)
{
	return (uint16_t)state;
}

/* How often it has been emptied. */
static inline uint64_t stdout_buffer_round(uint64_t state)
{
	return state >> 16;
}

static inline uint64_t stdout_buffer_emptied(uint64_t state)
{
	return (stdout_buffer_round(state) + 1) << 16;
}
