/* poolmgr. The Unix socket: accepts clients, learns who they are, and carries their bytes. */
#pragma once

#include "poolmgr/conn.h"

/* Starts to accept on daemon->listener_fds[LISTENER_CLIENTS]. Returns -ENOMEM. */
int listener_start(struct daemon *daemon);
