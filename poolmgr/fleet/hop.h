/*
 * poolmgr, unprivileged. A stream of whole MessagePack-RPC messages between two hosts. Handlers are
 * called only from the loop, and may free the hop.
 */
#pragma once

#include "protocol/wire.h"

#include <event2/bufferevent.h>

enum {
	HOP_BEAT_MS = 500
};

struct hop;

struct hop_handlers {
	void (*message)(void *owner, const struct wire_message *message, struct span bytes);
	/* Nothing more will come. The owner frees the hop. */
	void (*closed)(void *owner, const char *reason);
	/* All that was sent has left. May be NULL. */
	void (*drained)(void *owner);
};

/* Takes the stream, which may be NULL, even when it returns NULL. */
struct hop *hop_new(struct bufferevent *stream, const struct hop_handlers *handlers, void *owner);
void hop_free(struct hop *hop);

/* Sends `ping` twice a second from now on, and closes when the other end is silent for 4 s. */
void hop_start_beating(struct hop *hop);
/* Whether beats are overdue, so that the hop is no place for new work. */
bool hop_is_doubtful(const struct hop *hop);

void hop_send(struct hop *hop, struct span bytes);
/* Sends and empties `message`. If it could not be built, the hop closes. */
void hop_send_built(struct hop *hop, struct buf *message);
/* Sends a notification whose map holds one number, or nothing if `key` is NULL. */
void hop_notify(struct hop *hop, const char *method, const char *key, uint64_t value);
/* So much is waiting to leave that its source should pause until `drained`. */
bool hop_is_congested(const struct hop *hop);
void hop_pause(struct hop *hop, bool paused);

/* The one map of a request or a notification, or NULL. */
static inline const msgpack_object *hop_params(const struct wire_message *message)
{
	return wire_at(message->params, 0);
}

static inline bool hop_is_notice(const struct wire_message *message, const char *method)
{
	return message->kind == WIRE_NOTIFICATION && span_is(message->method, method);
}
