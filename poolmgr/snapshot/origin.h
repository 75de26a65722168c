/* poolmgr. What a sandbox has from the snapshot that it started from, besides its contents. */
#pragma once

#include "poolmgr/pool/sandbox.h"
#include "poolmgr/snapshot/catalog.h"

/* Adds its origin's `env` to the variables that every job and process of the sandbox gets. */
void origin_add_variables(struct sandbox *sandbox);
/*
 * Sets a manifest's `env` for a snapshot of the sandbox: its origin's, if it has one, and over that
 * a request's, which may be NULL. Check `failed`.
 */
void origin_env(const struct sandbox *sandbox, const msgpack_object *env, struct buf *ret);
/* The two may each be within a request's limits, and together not. */
int origin_check_env(const struct buf *env, struct rpc_error *why);
/* Adds `snapshot` and `memory` to a record of the trail, if the sandbox has an origin. */
void origin_audit(struct buf *out, const struct sandbox *sandbox);
