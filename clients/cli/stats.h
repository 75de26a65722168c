/* The command line. Asks for the daemon's `stats` and lays them out, for `status` and `top`. */
#pragma once

#include "clients/common/endpoint.h"
#include "clients/common/rpc.h"

#include <jansson.h>

/* A new reference to the stats. Logs an error and returns NULL. */
json_t *stats_fetch(struct rpc *rpc);

/* What `top` saw last, from which it gets rates. */
struct stats_past {
	const json_t *stats;
	double seconds_ago;
};

/* `past` may be NULL. Whatever a host or a pool is called, what it appends is plain text. */
void stats_render(const struct endpoint *endpoint, const json_t *stats,
		  const struct stats_past *past, struct buf *out);
