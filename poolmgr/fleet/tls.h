/*
 * poolmgr, unprivileged. TLS 1.3 between hosts. Both ends prove that they hold the key that was
 * derived from the secret, and X25519 keeps recorded traffic safe from a later leak of it. There
 * are no certificates, tickets or early data.
 */
#pragma once

#include "poolmgr/fleet/keys.h"

#include <event2/bufferevent.h>

enum tls_role {
	TLS_CLIENT,
	TLS_SERVER
};

struct tls;

struct tls *tls_new(void);
void tls_free(struct tls *tls);
/* For handshakes from now on. */
void tls_set_key(struct tls *tls, const unsigned char key[KEY_BYTES]);
/* Takes the TCP socket, even when it returns NULL. No byte passes before the handshake is done. */
struct bufferevent *tls_wrap(struct tls *tls, struct event_base *base, int fd, enum tls_role role);
