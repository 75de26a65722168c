/* poolmgr. Arms a libevent timer in milliseconds, and spreads out timers that many hosts run. */
#pragma once

#include <event2/event.h>
#include <stdint.h>

static inline void timer_arm_ms(struct event *timer, uint64_t ms)
{
	struct timeval delay = { (time_t)(ms / 1000), (suseconds_t)(ms % 1000 * 1000) };
	evtimer_add(timer, &delay);
}

static inline uint64_t random_u64(void)
{
	uint64_t value;
	evutil_secure_rng_get_bytes(&value, sizeof(value));
	return value;
}

/* Up to a tenth less than `ms`, so that hosts started together drift apart. */
static inline uint64_t timer_jitter_ms(uint64_t ms)
{
	return ms - random_u64() % (ms / 10 + 1);
}
