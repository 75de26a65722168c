/* poolmgr. Pure. A wasm pool runs one module once, and refuses all that would take more. */
#include "poolmgr/sched/wasm_terms.h"

#define ELSEWHERE "use a pool of another tier"

int wasm_terms_check(const struct request *request, const struct pool_settings *pool,
		     struct rpc_error *why)
{
	bool is_lease = request->method == METHOD_LEASE;
	bool is_command = pool->runtime == RUNTIME_WASI;
	if (pool->isolation != ISOLATION_WASM)
		return 0;

	const struct {
		bool is_asked;
		const char *lack, *remedy;
	} lacks[] = {
		{ is_lease, "has no leases, and so no processes, ports or snapshots",
		  "use `run` or `batch`, with the files in the request, or a pool of another "
		  "tier" },
		{ request->argv, "runs no \"argv\"",
		  is_command ? "give the module's arguments as \"args\" (`sandpool run --args`)"
			     : "send JavaScript as \"code\"" },
		{ is_command && request->code.size > 0, "runs its module, and no \"code\"",
		  "give it \"args\", \"stdin\" or \"files\"" },
		{ request->build, "runs no \"build\"", "send what it would make as \"files\"" },
		{ request->mode == MODE_CELL, "runs no cells", "leave out \"mode\"" },
		{ request->cwd.data, "has no \"cwd\"", "its jobs start in /sandbox" },
		{ request_count(request->allow_hosts) > 0, "has no \"network\"", ELSEWHERE },
		{ request_count(request->tools) > 0, "makes no host calls (\"tools\")", ELSEWHERE },
	};
	for (size_t i = 0; i < ARRAY_LEN(lacks); i++)
		if (lacks[i].is_asked)
			return rpc_error_set(why, ERROR_BAD_REQUEST,
					     "pool \"%s\" has isolation \"wasm\", which %s: %s",
					     pool->name, lacks[i].lack, lacks[i].remedy);
	return 0;
}
