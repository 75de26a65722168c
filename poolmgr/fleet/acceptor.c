/* poolmgr, unprivileged. Accepts TCP connections, and rests while there are no descriptors. */
#include "poolmgr/fleet/acceptor.h"

#include "base/util.h"
#include "poolmgr/fleet/timer.h"

#include <event2/listener.h>

enum {
	REST_MS = 100
};

struct acceptor {
	struct evconnlistener *listener;
	struct event *rested;
	void (*accepted)(void *owner, int fd);
	void *owner;
};

static void on_accept(struct evconnlistener *listener, evutil_socket_t fd, struct sockaddr *address,
		      int size, void *argument)
{
	(void)listener, (void)address, (void)size;
	struct acceptor *acceptor = argument;
	acceptor->accepted(acceptor->owner, fd);
}

/* The socket stays readable, so the loop would spin. */
static void on_error(struct evconnlistener *listener, void *argument)
{
	struct acceptor *acceptor = argument;
	evconnlistener_disable(listener);
	timer_arm_ms(acceptor->rested, REST_MS);
}

static void on_rested(evutil_socket_t fd, short what, void *argument)
{
	(void)fd, (void)what;
	struct acceptor *acceptor = argument;
	evconnlistener_enable(acceptor->listener);
}

struct acceptor *acceptor_new(struct event_base *base, int fd,
			      void (*accepted)(void *owner, int fd), void *owner)
{
	struct acceptor *acceptor = calloc(1, sizeof(*acceptor));
	if (acceptor) {
		*acceptor = (struct acceptor){ .accepted = accepted, .owner = owner };
		acceptor->rested = evtimer_new(base, on_rested, acceptor);
	}
	if (acceptor && acceptor->rested)
		acceptor->listener =
			evconnlistener_new(base, on_accept, acceptor,
					   LEV_OPT_CLOSE_ON_FREE | LEV_OPT_CLOSE_ON_EXEC, 0, fd);
	if (!acceptor || !acceptor->listener) {
		close(fd);
		acceptor_free(acceptor);
		return NULL;
	}
	evconnlistener_set_error_cb(acceptor->listener, on_error);
	return acceptor;
}

void acceptor_free(struct acceptor *acceptor)
{
	if (!acceptor)
		return;
	if (acceptor->listener)
		evconnlistener_free(acceptor->listener);
	if (acceptor->rested)
		event_free(acceptor->rested);
	free(acceptor);
}

int acceptor_fd(const struct acceptor *acceptor)
{
	return evconnlistener_get_fd(acceptor->listener);
}
