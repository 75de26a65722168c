/* A small generator for property tests, which gives the same numbers on every host. */
#pragma once

#include <stdint.h>

/* A number below `bound`. *state starts as the seed. */
static inline uint64_t seeded_below(uint64_t *state, uint64_t bound)
{
	*state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
	return (*state >> 33) % bound;
}
