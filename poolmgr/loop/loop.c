/* poolmgr, unprivileged. The turns of the event loop, and ids. */
#include "poolmgr/loop/loop.h"

#include "base/text.h"
#include "poolmgr/loop/random.h"

#include <inttypes.h>
#include <sched.h>

int loop_init(struct loop *loop)
{
	*loop = (struct loop){ .started_ns = clock_now_ns(), .instance = random_u64() };
	STAILQ_INIT(&loop->deferred);
	struct event_config *config = event_config_new();
	if (!config)
		return -ENOMEM;
	event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV |
					      EVENT_BASE_FLAG_NO_CACHE_TIME);
	loop->base = event_base_new_with_config(config);
	event_config_free(config);
	return loop->base ? 0 : -ENOMEM;
}

void loop_defer(struct loop *loop, struct deferred *deferred, void (*run)(struct deferred *))
{
	if (!deferred->run)
		STAILQ_INSERT_TAIL(&loop->deferred, deferred, next);
	deferred->run = run;
}

void loop_defer_first(struct loop *loop, struct deferred *deferred, void (*run)(struct deferred *))
{
	if (!deferred->run)
		STAILQ_INSERT_HEAD(&loop->deferred, deferred, next);
	deferred->run = run;
}

int loop_turn(struct loop *loop, bool may_sleep)
{
	bool polls = busy_poll_continues(&loop->busy_poll, clock_now_ns());
	bool sleeps =
		may_sleep && !polls && STAILQ_EMPTY(&loop->deferred) && !loop->discards.newest;
	if (event_base_loop(loop->base, EVLOOP_ONCE | (sleeps ? 0 : EVLOOP_NONBLOCK)) < 0)
		return -errno;
	while (!STAILQ_EMPTY(&loop->deferred)) {
		struct deferred *deferred = STAILQ_FIRST(&loop->deferred);
		void (*run)(struct deferred *) = deferred->run;
		STAILQ_REMOVE_HEAD(&loop->deferred, next);
		deferred->run = NULL;
		run(deferred);
	}
	discards_free_slice(&loop->discards);
	if (polls) /* The job may have woken on this core. */
		sched_yield();
	return 0;
}

uint64_t loop_new_id(struct loop *loop, char kind, char ret[LOOP_ID_BYTES])
{
	(void)text_format(ret, LOOP_ID_BYTES, "%c-%012" PRIx64 "-%" PRIx64, kind,
			  loop->instance >> 16, ++loop->last_serial);
	return loop->last_serial;
}
