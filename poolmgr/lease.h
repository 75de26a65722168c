/* poolmgr. A sandbox that one caller keeps over many jobs. Its id is a secret, and never logged. */
#pragma once

#include "poolmgr/call.h"

/* Whether this host has a lease of that id, whoever it belongs to. */
bool lease_exists(struct daemon *daemon, struct span id);
/* Ends those of a connection that has closed. */
void lease_end_owned(struct conn *conn);
void lease_end_all(struct daemon *daemon, const char *reason);
/* Ends those whose tenant the settings no longer allow them. */
void lease_end_forbidden(struct daemon *daemon);
