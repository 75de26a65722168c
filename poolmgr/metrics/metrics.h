/* poolmgr, unprivileged. Serves GET /metrics, /healthz and /livez to whoever reaches the port. */
#pragma once

#include "poolmgr/daemon.h"

/* Starts serving, if the supervisor has sent a socket that is not yet in use. Returns -ENOMEM. */
int metrics_configure(struct daemon *daemon);
