/* poolmgr, unprivileged. This host as the fleet sees it, and the fleet as `stats` shows it. */
#pragma once

#include "poolmgr/fleet/fleet.h"
#include "poolmgr/pool.h"

/* How many more requests of that size the pool could take with no wait but for a refill. */
uint64_t survey_room(const struct pool *pool, uint64_t memory_bytes);
void survey_pool(const struct pool *pool, struct capacity_pool *ret);
/* Fills in all but `boot` and `sequence`. */
void survey_host(const struct fleet *fleet, struct capacity *ret);
/* The daemon's `pack_fleet` hook: this host, then every live one. */
void survey_pack_fleet(struct daemon *daemon, const struct tenant *asker, msgpack_packer *packer);
