/*
 * poolmgr. Pure. Whether the loop polls, and does not sleep, while a lone job runs. Waking an idle
 * core takes a tenth of a short job's time. Each job that outlasts the polling doubles the number
 * that are then slept through, so long jobs and busy hosts pay next to nothing.
 */
#pragma once

#include "base/clock.h"

#include <stdbool.h>

#define VIGIL_NS (600 * NS_PER_US)
enum {
	VIGIL_MOST_SKIPS = 63
};

/* Starts as zeroes. */
struct vigil {
	uint64_t until_ns; /* or 0 */
	unsigned penalty, skips;
};

/* A lone job has been sent. Returns whether the loop will poll for its end. */
bool vigil_begin(struct vigil *vigil, uint64_t now_ns);
/* A job has ended. */
void vigil_end(struct vigil *vigil);
bool vigil_goes_on(struct vigil *vigil, uint64_t now_ns);
