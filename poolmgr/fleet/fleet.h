/*
 * poolmgr, unprivileged. Makes many hosts one pool. Trusts whoever holds the fleet's secret, and
 * nothing else: not the network, and not Redis.
 *
 *   census, view, choice    who is there, and who gets a request
 *   routing                 whether a request leaves
 *   forward, client         a request's life on its way out
 *   upstream, inbound, hop  the two ends of a connection between hosts
 */
#pragma once

#include "poolmgr/daemon.h"
#include "poolmgr/fleet/acceptor.h"
#include "poolmgr/fleet/census.h"
#include "poolmgr/fleet/tls.h"

enum fleet_counter {
	FLEET_FORWARDED,
	FLEET_REROUTED,
	FLEET_FALLEN_BACK,
	FLEET_LOST,
	FLEET_RECEIVED,
	FLEET_CONNECT_FAILURES,
	FLEET_PEERS_REFUSED,
	FLEET_COUNTER_COUNT
};

struct fleet {
	struct daemon *daemon;
	uint64_t counters[FLEET_COUNTER_COUNT];
	char host[SETTINGS_NAME_BYTES];

	struct resolver *resolver;
	struct tls *tls;
	struct census *census;
	struct view view;

	/* inbound.c */
	struct acceptor *acceptor;
	TAILQ_HEAD(inbounds, inbound) strangers, peers;
	size_t stranger_count;

	/* upstream.c */
	TAILQ_HEAD(upstreams, upstream) idle_upstreams;
	size_t idle_count, upstream_count;

	/* forward.c */
	TAILQ_HEAD(forwards, forward) parked;
	struct event *reconsider; /* looks again at those, and at the pools' queues */
};

/*
 * Call it for each new daemon->settings. The first with a [fleet] section sets daemon->fleet and
 * the daemon's hooks. Returns -ENOMEM.
 */
int fleet_configure(struct daemon *daemon);
/* Tells other hosts which of their requests never started, and waits a moment for them to hear. */
void fleet_leave(struct daemon *daemon);
