/* poolmgr. A control socket to the supervisor, a zygote or the scrubber. It never blocks. */
#pragma once

#include "base/io.h"
#include "poolmgr/daemon.h"

/* A handler takes a descriptor with fd_move; the rest are closed for it. */
struct link_message {
	struct control control;
	int fds[IO_MAX_FDS]; /* -1 past `fd_count` */
	size_t fd_count;
};

/* Set the callbacks, and `fd` to -1, before link_open. */
struct link {
	int fd;
	struct event readable, writable;
	void (*received)(struct link *link, struct link_message *message);
	void (*ended)(struct link *link);    /* it has been closed already */
	void (*has_room)(struct link *link); /* after -EAGAIN; may be NULL */
};

/* Takes `fd`, and closes the socket that the link had. */
void link_open(struct link *link, struct event_base *base, int fd);
/* Nothing is kept for later: after -EAGAIN, the sender's own state is the backlog. */
int link_send(struct link *link, const struct control *message, const int *fds, size_t fd_count);
void link_close(struct link *link);
