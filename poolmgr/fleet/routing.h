/* poolmgr, unprivileged. Decides which requests leave this host. One from a peer never does. */
#pragma once

#include "poolmgr/call.h"
#include "poolmgr/fleet/fleet.h"

/* The daemon's `route` hook. */
bool routing_offer(struct call *call);
/* Moves requests that wait here to hosts that have room, in the order of their turns. */
void routing_relieve_queues(struct fleet *fleet);
