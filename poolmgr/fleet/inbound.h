/*
 * poolmgr, unprivileged. Takes connections from other hosts. After TLS and a greeting, each is an
 * ordinary connection of the tenant that the greeting names, whose requests are never passed on.
 */
#pragma once

#include "poolmgr/call.h"
#include "poolmgr/fleet/fleet.h"

/* Takes the listening socket. Returns -ENOMEM. */
int inbound_listen(struct fleet *fleet, int fd);
/* Refuses a peer's call, and returns true, if this host cannot meet the terms sent before it. */
bool inbound_refuse_unmet(struct call *call);
/* Stops listening and says `bye` to every peer, each of which then closes its connection. */
void inbound_dismiss_all(struct fleet *fleet);
