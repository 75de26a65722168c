/* poolmgr. Holds a sandbox that has been taken to a request's limits, from outside and within. */
#include "poolmgr/pool/agent_limits.h"

#include "base/scratch.h"
#include "base/share.h"
#include "poolmgr/pool/meter.h"

static int resize_guest_scratch(const struct sandbox *sandbox, uint64_t bytes)
{
	uint64_t used = 0;
	(void)meter_read(sandbox, CGROUP_SCRATCH_LEAST_BYTES, &used);
	return used > bytes ? -EINVAL
			    : cgroup_limit_guest(&sandbox->cgroup, GUEST_LIMIT_SCRATCH, bytes);
}

int agent_set_outer_limits(struct sandbox *sandbox, const struct limits *limits,
			   struct rpc_error *why)
{
	struct sandbox_info *info = &sandbox->info;
	struct cgroup_limits wanted = {
		.memory_bytes = limits->of[LIMIT_MEMORY] + info->extra_memory_bytes,
		.pids = limits->of[LIMIT_PIDS] + info->extra_pids,
		.millicpus = limits->of[LIMIT_CPUS],
	};
	int rc = cgroup_set_limits(&sandbox->cgroup, &info->limits, &wanted);
	if (rc == -EBUSY)
		return rpc_error_set(
			why, ERROR_OVER_LIMIT,
			"the runtime alone holds more than \"memory_bytes\": raise it");
	if (rc < 0)
		return rpc_error_set(why, ERROR_UNAVAILABLE, "cannot set the sandbox's limits: %s",
				     strerror(-rc));
	info->limits = wanted;

	const struct scratch_fds scratch = { sandbox->fds[SANDBOX_SCRATCH],
					     sandbox->fds[SANDBOX_SCRATCH_CONFIG] };
	uint64_t bytes = left_of(limits->of[LIMIT_SCRATCH], sandbox->tree_bytes);
	if (scratch.config_fd >= 0 && bytes != sandbox->scratch_bytes)
		rc = info->flags & SANDBOX_ON_DISK
			     ? scratch_resize_disk(&scratch, sandbox->scratch_bytes, bytes)
			     : scratch_resize(scratch.config_fd, bytes);
	else if (cgroup_has_guest(&sandbox->cgroup) && bytes != sandbox->scratch_bytes)
		rc = resize_guest_scratch(sandbox, bytes);
	if (rc == -EINVAL)
		return rpc_error_set(
			why, ERROR_BAD_REQUEST,
			"the runtime alone holds more than \"scratch_bytes\": raise it");
	if (rc < 0)
		return rpc_error_set(why, ERROR_UNAVAILABLE,
				     "cannot resize the sandbox's scratch: %s", strerror(-rc));
	sandbox->scratch_bytes = bytes;
	return 0;
}

struct buf *agent_begin_frame(struct sandbox *sandbox, enum frame_type type, size_t *ret_mark)
{
	struct buf *out = &sandbox->channels[SIDE_AGENT].out;
	*ret_mark = frame_begin(out, type);
	sandbox->answers_due++;
	return out;
}

static void end_limits(struct buf *out, size_t mark, const struct limits *limits, uint64_t cpu_ms)
{
	frame_add_number(out, limits->of[LIMIT_MEMORY]);
	frame_add_number(out, limits->of[LIMIT_PIDS]);
	frame_add_number(out, limits->of[LIMIT_SCRATCH]);
	frame_add_number(out, cpu_ms);
	frame_end(out, mark);
}

void agent_send_limits(struct sandbox *sandbox, const struct limits *limits, uint64_t cpu_ms)
{
	size_t mark;
	struct buf *out = agent_begin_frame(sandbox, FRAME_LIMITS, &mark);
	struct limits inner = *limits;
	inner.of[LIMIT_PIDS] += sandbox->keeps_spare;
	end_limits(out, mark, &inner, cpu_ms);
}

void agent_send_direct_limits(struct sandbox *sandbox, const struct limits *limits)
{
	enum side side = sandbox_is_one_process(sandbox) ? SIDE_AGENT : SIDE_RUNTIME;
	struct buf *out = &sandbox->channels[side].out;
	end_limits(out, frame_begin(out, FRAME_LIMITS), limits, limits->of[LIMIT_CPU]);
}
