/* poolmgr, unprivileged. Accepts TCP connections, and rests while there are no descriptors. */
#pragma once

#include <event2/event.h>

struct acceptor;

/* Takes the listening socket, even when it returns NULL. `accepted` takes each new socket. */
struct acceptor *acceptor_new(struct event_base *base, int fd,
			      void (*accepted)(void *owner, int fd), void *owner);
void acceptor_free(struct acceptor *acceptor);
int acceptor_fd(const struct acceptor *acceptor);
