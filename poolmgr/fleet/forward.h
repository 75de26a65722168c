/*
 * poolmgr, unprivileged. A request that another host serves. Code runs at most once: a request
 * moves on only if it was never sent, if the host said that it did not start, or if the host's
 * `bye` shows that it never arrived. Any other failure is `lost`.
 */
#pragma once

#include "poolmgr/call.h"
#include "poolmgr/fleet/choice.h"
#include "poolmgr/fleet/fleet.h"

/* Where a call may go. */
struct plan {
	struct call *call;
	char lease_host[SETTINGS_NAME_BYTES]; /* for a lease's request, its one host */
	struct choice choice;                 /* for any other */
	struct limits limits;                 /* if choice.is_local */
};

/* Takes the call. If no host will have it, it is served here after all, perhaps at once. */
void forward_start(const struct plan *plan);
/* Tries again the requests that wait for a host to appear. */
void forward_unpark(struct fleet *fleet);
