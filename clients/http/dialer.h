/*
 * sandpool http. A child that keeps the user who started the server, so that the server can drop
 * root and still reach the daemon. It hears only "connect", and owns the private daemon, if any.
 */
#pragma once

#include "clients/common/endpoint.h"

struct dialer {
	pid_t pid;
	int fd;
};

/*
 * `endpoint` is as endpoint_find left it: with no socket, a private daemon is started. The child
 * closes `listen_fd`. Logs its failures, and returns -errno.
 */
int dialer_start(struct dialer *dialer, struct endpoint *endpoint, int listen_fd);
/* A new connection to the daemon, or -errno. It never waits for the daemon. */
int dialer_connect(const struct dialer *dialer);
/* Waits for the child, which first stops a private daemon. */
void dialer_stop(struct dialer *dialer);
