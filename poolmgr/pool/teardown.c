/* poolmgr. From a sandbox's kill to the scrubber's word that nothing is left of it. */
#include "poolmgr/pool/teardown.h"

#include "poolmgr/pool/sandbox_end.h"

#include <signal.h>
#include <sys/syscall.h>

/* A reply wakes its client, often on this core, where it would wait for the clearing up. */
#define CLOSE_DELAY_NS NS_PER_MS
/* Then its zygote may have gone, and the scrubber is asked after all. */
#define REAPING_NS (100 * NS_PER_MS)

/* `fds` are CONTROL_DESTROY's, up to the first that is unset. */
static int send_destroy(struct teardown *teardown, uint64_t zygote_id, uint64_t serial,
			uint32_t sandbox_flags, const int fds[DESTROY_FD_COUNT])
{
	struct control destroy = { .type = CONTROL_DESTROY,
				   .zygote = zygote_id,
				   .serial = serial,
				   .value = sandbox_flags };
	size_t count = 0;
	while (count < DESTROY_FD_COUNT && fds[count] >= 0)
		count++;
	int rc = control_link_send(&teardown->scrubber, &destroy, fds, count);
	return rc == -ETOOMANYREFS ? control_link_send(&teardown->scrubber, &destroy, NULL, 0) : rc;
}

static void report(struct control_link *link)
{
	struct teardown *teardown = CONTAINER_OF(link, struct teardown, scrubber);
	while (!TAILQ_EMPTY(&teardown->unreported)) {
		struct sandbox *sandbox = TAILQ_FIRST(&teardown->unreported);
		const int fds[] = { sandbox->fds[SANDBOX_PIDFD], sandbox->fds[SANDBOX_SCRATCH],
				    sandbox->fds[SANDBOX_STDOUT_BUFFER] };
		if (send_destroy(teardown, sandbox->by_serial.scope, sandbox->by_serial.id,
				 sandbox->info.flags, fds) < 0)
			return;
		/* Whoever closes these last frees all that the code has attached to them. */
		fd_close(&sandbox->fds[SANDBOX_SCRATCH]);
		fd_close(&sandbox->fds[SANDBOX_STDOUT_BUFFER]);
		sandbox->reported = true;
		TAILQ_REMOVE(&teardown->unreported, sandbox, in_state);
		TAILQ_INSERT_TAIL(&teardown->reported, sandbox, in_state);
	}
}

static void close_all(void *context)
{
	struct teardown *teardown = context;
	for (struct sandbox *sandbox; (sandbox = TAILQ_FIRST(&teardown->unclosed));) {
		sandbox_close(sandbox);
		TAILQ_REMOVE(&teardown->unclosed, sandbox, in_state);
		sandbox->awaits_reaping = !sandbox->was_reaped &&
					  (sandbox_is_one_process(sandbox) || !sandbox->attached);
		if (sandbox->awaits_reaping)
			TAILQ_INSERT_TAIL(&teardown->unreaped, sandbox, in_state);
		else
			TAILQ_INSERT_TAIL(&teardown->unreported, sandbox, in_state);
	}
	if (!TAILQ_EMPTY(&teardown->unreaped))
		timer_start_once(&teardown->reap_timer, REAPING_NS);
	report(&teardown->scrubber);
}

static void report_unreaped(void *context)
{
	struct teardown *teardown = context;
	struct sandbox *sandbox;
	TAILQ_FOREACH(sandbox, &teardown->unreaped, in_state)
		sandbox->awaits_reaping = false;
	TAILQ_CONCAT(&teardown->unreported, &teardown->unreaped, in_state);
	report(&teardown->scrubber);
}

static void forget(struct teardown *teardown, struct sandbox *sandbox)
{
	counters_observe(&teardown->sandboxes->loop->counters, LATENCY_TEARDOWN,
			 clock_now_ns() - sandbox->since_ns);
	teardown->sandboxes->handlers->gone(sandbox);
	sandbox_free(sandbox);
}

void teardown_note_reaped(struct teardown *teardown, struct sandbox *sandbox)
{
	sandbox->was_reaped = true;
	if (!sandbox->awaits_reaping)
		return;
	TAILQ_REMOVE(&teardown->unreaped, sandbox, in_state);
	if (sandbox->attached) {
		forget(teardown, sandbox);
		return;
	}
	sandbox->awaits_reaping = false;
	TAILQ_INSERT_TAIL(&teardown->unreported, sandbox, in_state); /* It may have a cgroup. */
	report(&teardown->scrubber);
}

static void on_message(struct control_link *link, struct control_message *message)
{
	struct teardown *teardown = CONTAINER_OF(link, struct teardown, scrubber);
	const struct control *control = &message->control;
	struct sandbox *sandbox =
		sandbox_find(teardown->sandboxes, control->zygote, control->serial);
	if (control->type == CONTROL_FAILED && sandbox && sandbox->state != SLOT_DYING &&
	    !sandbox->attached)
		teardown->sandboxes->handlers->failed(sandbox, control->text);
	if (control->type != CONTROL_GONE || !sandbox || !sandbox->reported)
		return;
	TAILQ_REMOVE(&teardown->reported, sandbox, in_state);
	forget(teardown, sandbox);
}

void teardown_init(struct teardown *teardown, struct sandbox_set *sandboxes)
{
	/* When a scrubber ends the supervisor starts another. Until then the dying keep their
	 * slots. */
	*teardown = (struct teardown){
		.sandboxes = sandboxes,
		.scrubber = { .fd = -1, .received = on_message, .has_room = report },
	};
	timer_init(&teardown->close_timer, sandboxes->loop->base, close_all, teardown);
	timer_init(&teardown->reap_timer, sandboxes->loop->base, report_unreaped, teardown);
	TAILQ_INIT(&teardown->unreaped);
	TAILQ_INIT(&teardown->watched);
	TAILQ_INIT(&teardown->unclosed);
	TAILQ_INIT(&teardown->unreported);
	TAILQ_INIT(&teardown->reported);
}

void teardown_set_scrubber(struct teardown *teardown, int fd)
{
	struct sandbox *sandbox;
	TAILQ_FOREACH(sandbox, &teardown->reported, in_state)
		sandbox->reported = false;
	TAILQ_CONCAT(&teardown->unreported, &teardown->reported, in_state);
	control_link_open(&teardown->scrubber, teardown->sandboxes->loop->base, fd);
	report(&teardown->scrubber);
}

static void unwatch_all(struct deferred *deferred)
{
	struct teardown *teardown = CONTAINER_OF(deferred, struct teardown, unwatching);
	struct sandbox *sandbox;
	TAILQ_FOREACH(sandbox, &teardown->watched, in_state)
		sandbox_unwatch(sandbox);
	TAILQ_CONCAT(&teardown->unclosed, &teardown->watched, in_state);
	if (teardown->is_urgent)
		close_all(teardown);
	else
		timer_start_once(&teardown->close_timer, CLOSE_DELAY_NS);
	teardown->is_urgent = false;
}

void teardown_begin(struct teardown *teardown, struct sandbox *sandbox, bool is_urgent)
{
	TAILQ_INSERT_TAIL(&teardown->watched, sandbox, in_state);
	teardown->is_urgent |= is_urgent;
	loop_defer(teardown->sandboxes->loop, &teardown->unwatching, unwatch_all);
}

void teardown_latecomer(struct teardown *teardown, uint64_t zygote_id,
			const struct control_message *message)
{
	int pidfd = message->control.sandbox.present & 1U << SANDBOX_PIDFD ? message->fds[0] : -1;
	if (pidfd >= 0)
		(void)syscall(SYS_pidfd_send_signal, pidfd, SIGKILL, NULL, 0);
	(void)send_destroy(teardown, zygote_id, message->control.serial,
			   message->control.sandbox.flags, (const int[]){ pidfd, -1, -1 });
}
