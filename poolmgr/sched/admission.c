/* poolmgr. Whether a call may have what it asks for, and whether there is room for it to wait. */
#include "poolmgr/sched/admission.h"

#include "poolmgr/network/policy.h"
#include "poolmgr/sched/lease_limits.h"
#include "poolmgr/sched/wasm_terms.h"
#include "settings/table.h"

#include <inttypes.h>

static int refuse_pool(const struct pools *pools, const struct call *call, struct rpc_error *why)
{
	AUTO_BUF struct buf names = { 0 };
	const struct pool *pool;
	TAILQ_FOREACH(pool, &pools->all, in_pools)
		if (!pool->removed && tenant_may_use(call->tenant, span_of(pool->settings.name)))
			buf_printf(&names, "%s%s", names.size ? ", " : "", pool->settings.name);
	return rpc_error_set(why, ERROR_UNKNOWN_POOL, "there is no pool \"%.*s\"; there are: %s",
			     QUOTED(call->request.pool), names.size ? names.data : "none");
}

/* Only a pool whose module is the program can do without. */
static bool lacks_program(const struct request *request, const struct pool_settings *pool)
{
	return request->method != METHOD_LEASE && pool->runtime != RUNTIME_WASI &&
	       !request->code.data && !request->argv;
}

static int check_policy(const struct call *call, const struct request *request,
			const struct pool *pool, struct rpc_error *why)
{
	const struct tenant_settings *tenant = &call->tenant->settings;
	enum isolation tier = pool->settings.isolation;
	if (!tenant_may_use(call->tenant, span_of(pool->settings.name)))
		return rpc_error_set(why, ERROR_DENIED, "tenant \"%s\" may not use pool \"%s\"",
				     tenant->name, pool->settings.name);
	bool suits_tenant = isolation_satisfies(tier, tenant->isolation);
	if (!suits_tenant || !isolation_satisfies(tier, request->isolation))
		return rpc_error_set(
			why, ERROR_DENIED,
			"pool \"%s\" has isolation \"%s\", which is weaker than the %s "
			"accepts: name another pool",
			pool->settings.name, isolation_name(tier),
			suits_tenant ? "request" : "tenant");
	if (lacks_program(request, &pool->settings))
		return rpc_error_set(why, ERROR_BAD_REQUEST, REQUEST_NEEDS_PROGRAM);
	int rc = wasm_terms_check(request, &pool->settings, why);
	return rc < 0 ? rc : network_check(request, &pool->settings, tenant, why);
}

static int check_budget(const struct call *call, const struct limits *limits, struct rpc_error *why)
{
	uint64_t budget = call->tenant->tenants->settings->server.memory_budget_bytes;
	if (limits->of[LIMIT_MEMORY] <= budget)
		return 0;
	return rpc_error_set(why, ERROR_OVER_LIMIT,
			     "\"memory_bytes\" is %" PRIu64
			     ", more than the host's whole memory_budget of %" PRIu64,
			     limits->of[LIMIT_MEMORY], budget);
}

/* `limits` holds the defaults. */
static int check_call(const struct call *call, const struct pool *pool, struct limits limits,
		      struct limits *ret_limits, struct rpc_error *why)
{
	struct lease_limits times = { &call->tenant->settings, &pool->settings,
				      call->request.time_ceilings };
	int rc = check_policy(call, &call->request, pool, why);
	if (rc == 0)
		rc = tenant_resolve_limits(call->tenant, &pool->settings, &call->request, &limits,
					   why);
	if (rc == 0)
		rc = lease_limits_check(&times, call->request.times, 0, why);
	if (rc == 0)
		rc = check_budget(call, &limits, why);
	if (rc == 0)
		*ret_limits = limits;
	return rc;
}

int admission_check(const struct pools *pools, const struct call *call, struct pool **ret_pool,
		    struct limits *ret_limits, struct rpc_error *why)
{
	struct pool *pool = pool_find(pools, call->request.pool);
	if (!pool)
		return refuse_pool(pools, call, why);
	int rc = check_call(call, pool, pool->settings.standard, ret_limits, why);
	if (rc == 0)
		*ret_pool = pool;
	return rc;
}

/* NULL, and why, unless it is still the kind of pool that the snapshot was taken in. */
static struct pool *find_origin(const struct pools *pools, const struct request *request,
				const struct manifest *manifest, struct rpc_error *why)
{
	struct pool *pool = pool_find(pools, span_of(manifest->pool));
	if (!pool)
		rpc_error_set(why, ERROR_UNKNOWN_POOL,
			      "the snapshot is of pool \"%s\", which this host does not have: add "
			      "it to the settings, or take the snapshot again in another",
			      manifest->pool);
	else if (request->names_pool && pool_find(pools, request->pool) != pool)
		rpc_error_set(why, ERROR_BAD_REQUEST,
			      "the snapshot is of pool \"%s\", not \"%.*s\": leave out \"pool\"",
			      manifest->pool, QUOTED(request->pool));
	else if (pool->settings.runtime != manifest->runtime ||
		 pool->settings.isolation != manifest->isolation)
		rpc_error_set(why, ERROR_UNKNOWN_POOL,
			      "the snapshot is of pool \"%s\" with runtime \"%s\" and isolation "
			      "\"%s\", which now has \"%s\" and \"%s\": put the settings back, or "
			      "take the snapshot again",
			      manifest->pool, settings_runtime_name(manifest->runtime),
			      isolation_name(manifest->isolation),
			      settings_runtime_name(pool->settings.runtime),
			      isolation_name(pool->settings.isolation));
	else if (pool->settings.isolation == ISOLATION_WASM)
		rpc_error_set(why, ERROR_BAD_REQUEST,
			      "pool \"%s\" has isolation \"wasm\", which has no snapshots",
			      manifest->pool);
	else
		return pool;
	return NULL;
}

int admission_check_snapshot(const struct pools *pools, const struct call *call,
			     const struct manifest *manifest, struct pool **ret_pool,
			     struct limits *ret_limits, struct rpc_error *why)
{
	struct pool *pool = find_origin(pools, &call->request, manifest, why);
	if (!pool)
		return -ENOENT;
	struct limits limits = manifest->limits;
	limits.scratch_on = pool->settings.standard.scratch_on;
	limits.of[LIMIT_MEMORY] =
		min_u64(limits.of[LIMIT_MEMORY],
			call->tenant->tenants->settings->server.memory_budget_bytes);
	for (size_t i = 0; i < LIMIT_COUNT; i++)
		limits.of[i] = max_u64(limits.of[i], limit_table[i].least);
	int rc = check_call(call, pool, limits, ret_limits, why);
	if (rc == 0)
		*ret_pool = pool;
	return rc;
}

int admission_check_lease(const struct pools *pools, const struct call *call,
			  const struct request *request, const struct manifest *manifest,
			  struct limits *limits, struct pool **ret_pool, struct rpc_error *why)
{
	struct pool *pool = find_origin(pools, request, manifest, why);
	if (!pool || check_policy(call, request, pool, why) < 0 ||
	    tenant_resolve_limits(call->tenant, &pool->settings, request, limits, why) < 0 ||
	    check_budget(call, limits, why) < 0)
		return -EPERM;
	*ret_pool = pool;
	return 0;
}

void admission_unhold(struct call *call)
{
	if (call->queued_bytes == 0)
		return;
	call->tenant->tenants->queued--;
	call->tenant->queued--;
	call->tenant->tenants->queued_bytes -= call->queued_bytes;
	call->tenant->queued_bytes -= call->queued_bytes;
	call->queued_bytes = 0;
}

static void hold(struct call *call, uint64_t bytes)
{
	call->queued_bytes = bytes;
	call->on_finish = admission_unhold;
	call->tenant->tenants->queued++;
	call->tenant->queued++;
	call->tenant->tenants->queued_bytes += bytes;
	call->tenant->queued_bytes += bytes;
}

int admission_hold(struct call *call, struct rpc_error *why)
{
	const struct tenants *tenants = call->tenant->tenants;
	const struct server_settings *server = &tenants->settings->server;
	struct tenant *tenant = call->tenant;
	if (call->queued_bytes > 0)
		return 0;
	/* A tenant's own calls count twice, so that its flood leaves room for the others. */
	uint64_t share = tenants->settings->tenant_count > 1;
	if (tenants->queued + share * tenant->queued >= server->max_queue)
		return rpc_error_set(why, ERROR_BUSY,
				     "the queue is full (max_queue): try again later");
	uint64_t bytes = call_decoded_size(call);
	if (tenants->queued_bytes + share * tenant->queued_bytes + bytes > server->max_queue_bytes)
		return rpc_error_set(why, ERROR_BUSY,
				     "the queue is full (max_queue_bytes): try again later");
	hold(call, bytes);
	return 0;
}

void admission_hold_anyway(struct call *call)
{
	if (call->queued_bytes == 0)
		hold(call, call->bytes.size);
}
