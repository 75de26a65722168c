/* poolmgr. Pure. What a request cannot have in the wasm tier. */
#pragma once

#include "protocol/request.h"
#include "settings/settings.h"

/* For a `run`, a `batch` or a `lease`, in a pool of any tier. */
int wasm_terms_check(const struct request *request, const struct pool_settings *pool,
		     struct rpc_error *why);
