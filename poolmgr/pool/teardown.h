/* poolmgr. From a sandbox's kill to the scrubber's word that nothing is left of it. */
#pragma once

#include "poolmgr/pool/sandbox.h"

struct teardown {
	struct sandbox_set *sandboxes;
	struct control_link scrubber;
	struct timer close_timer;
	struct deferred unwatching;
	bool is_urgent;
	TAILQ_HEAD(, sandbox) watched, unclosed, unreported, reported;
	/*
	 * Those of one process, of which nothing is left once their zygote has reaped it; and those
	 * that never sent a pidfd, whose end the scrubber cannot wait for.
	 */
	TAILQ_HEAD(, sandbox) unreaped;
	struct timer reap_timer;
};

void teardown_init(struct teardown *teardown, struct sandbox_set *sandboxes);
/* Takes the socket to a new scrubber, and tells it of all that the last one left undone. */
void teardown_set_scrubber(struct teardown *teardown, int fd);
/* Takes one that has just been killed. It is urgent if a request may be waiting for its slot. */
void teardown_begin(struct teardown *teardown, struct sandbox *sandbox, bool is_urgent);
/* Takes a CONTROL_SANDBOX for a sandbox that has been given up on. */
void teardown_latecomer(struct teardown *teardown, uint64_t zygote_id,
			const struct control_message *message);
/* For its zygote's CONTROL_DIED. This may free one that is dying. */
void teardown_note_reaped(struct teardown *teardown, struct sandbox *sandbox);
