/* poolmgr. The Unix socket: accepts clients, learns who they are, and carries their bytes. */
#pragma once

#include "poolmgr/daemon.h"

/* Takes the listening socket. Returns NULL for want of memory. */
struct listener_state *listener_start(struct daemon *daemon, int fd);
