/* poolmgr, unprivileged. The end of a turn, ids and timers. */
#include "poolmgr/daemon.h"

#include "base/text.h"

#include <inttypes.h>

void daemon_defer(struct daemon *daemon, struct deferred *deferred,
		  void (*run)(struct deferred *deferred))
{
	if (deferred->run)
		return;
	deferred->run = run;
	STAILQ_INSERT_TAIL(&daemon->deferred, deferred, next);
}

void daemon_run_deferred(struct daemon *daemon)
{
	while (!STAILQ_EMPTY(&daemon->deferred)) {
		struct deferred *deferred = STAILQ_FIRST(&daemon->deferred);
		void (*run)(struct deferred *) = deferred->run;
		STAILQ_REMOVE_HEAD(&daemon->deferred, next);
		deferred->run = NULL;
		run(deferred);
	}
}

void daemon_format_id(const struct daemon *daemon, char kind, uint64_t serial,
		      char ret[DAEMON_ID_BYTES])
{
	(void)text_format(ret, DAEMON_ID_BYTES, "%c-%012" PRIx64 "-%" PRIx64, kind,
			  daemon->instance >> 16, serial);
}

void daemon_arm(struct event *timer, uint64_t delay_ns)
{
	const uint64_t us_per_s = NS_PER_S / NS_PER_US;
	uint64_t delay_us = delay_ns / NS_PER_US + (delay_ns % NS_PER_US != 0);
	struct timeval delay = { (time_t)(delay_us / us_per_s),
				 (suseconds_t)(delay_us % us_per_s) };
	event_add(timer, &delay);
}
