/*
 * poolmgr, unprivileged. A connection to another host, made for one tenant. It serves one client at
 * a time, so the client's ids, its pace and its disconnect carry over unchanged. Between clients it
 * waits in a small pool, which spares the next a handshake.
 */
#pragma once

#include "poolmgr/fleet/fleet.h"
#include "poolmgr/fleet/hop.h"

struct upstream;

struct upstream_handlers {
	/* The other host has proved who it is and accepts the tenant. */
	void (*ready)(struct upstream *upstream);
	void (*message)(struct upstream *upstream, const struct wire_message *message,
			struct span bytes);
	/* Requests after the first `reached` certainly did not start. The owner frees it. */
	void (*closed)(struct upstream *upstream, const char *reason, uint64_t reached);
};

/* What the greeting says. Two clients may share a connection only if theirs are equal. */
struct purpose {
	char host[SETTINGS_NAME_BYTES];
	char tenant[SETTINGS_NAME_BYTES]; /* may be empty */
	bool is_root; /* a host with tenants serves no other caller without one */
};

static inline bool purpose_equal(const struct purpose *a, const struct purpose *b)
{
	return strcmp(a->host, b->host) == 0 && strcmp(a->tenant, b->tenant) == 0 &&
	       a->is_root == b->is_root;
}

struct upstream {
	struct purpose purpose;
	struct hop *hop;
	bool is_ready;
	uint64_t requests_sent;

	/* For its owner. */
	TAILQ_ENTRY(upstream) entry;
	struct client *client;
	TAILQ_HEAD(, forward) forwards; /* in the order of their arrival */
	struct buf leases;              /* the ids of the client's own, each with a newline */
	bool has_unlisted_leases;
	bool is_spent; /* a reply may still come, which the next client must not get */

	struct fleet *fleet;
	const struct upstream_handlers *handlers; /* NULL while it is idle */
	struct lookup *lookup;
	struct event *timer;
};

/* An idle one that fits, or one that is starting to connect; or NULL. */
struct upstream *upstream_take(struct fleet *fleet, const struct purpose *purpose,
			       const char *address, const struct upstream_handlers *handlers);
/* For one with nothing unanswered and no lease. */
void upstream_give_back(struct upstream *upstream);
/* The other host sees a disconnect. */
void upstream_free(struct upstream *upstream);
void upstream_close_idle(struct fleet *fleet);
