/* Pure. Takes apart the addresses that the fleet connects to. */
#pragma once

#include "protocol/settings.h"

struct endpoint {
	char host[SETTINGS_PATH_BYTES]; /* a name or a number, without brackets */
	uint16_t port;
};

struct redis_url {
	struct endpoint tcp;
	char path[SETTINGS_PATH_BYTES]; /* of a Unix socket; if set, `tcp` is not */
	char user[SETTINGS_PATH_BYTES];
	char password[SETTINGS_PATH_BYTES];
	unsigned database;
};

/* HOST:PORT or [HOST]:PORT. The port may be left out if `standard_port` is not 0. -EINVAL. */
int endpoint_parse(struct span text, uint16_t standard_port, struct endpoint *ret);
/*
 * redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE], or unix://[[USER]:PASSWORD@]/PATH, with percent
 * escapes in the user, the password and the path. After -EINVAL, *ret is unspecified.
 */
int redis_url_parse(const char *text, struct redis_url *ret);
