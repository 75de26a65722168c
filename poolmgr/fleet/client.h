/* poolmgr, unprivileged. A connection's upstreams to other hosts, and its leases on them. */
#pragma once

#include "poolmgr/call.h"
#include "poolmgr/fleet/upstream.h"

/* A connection's `fleet`, from its first forward until it closes. */
struct client {
	struct conn *conn;
	TAILQ_HEAD(, upstream) upstreams;
};

/* The call's connection to that host, opened if need be; or NULL. */
struct upstream *client_upstream(struct call *call, const struct capacity *host,
				 const struct upstream_handlers *handlers);
/* Gives the upstream back if the client has nothing on it. */
void client_settle(struct upstream *upstream);
/* Closes the upstream, which must carry no request. Its leases end. */
void client_drop(struct upstream *upstream);
/* Notes the lease that a reply begins or ends. */
void client_track_leases(struct upstream *upstream, const struct request *request,
			 const struct wire_message *reply);

/* The daemon's `conn_flushed` hook: reads on from hosts that were paused for a slow client. */
void client_resume(struct conn *conn);
/* The daemon's `conn_closed` hook. */
void client_close(struct conn *conn);
/* The daemon's `is_busy` hook: a lease held elsewhere ends if this host goes. */
bool client_any_holds_leases(struct daemon *daemon);
