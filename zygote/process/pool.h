/* The process tier: what its privileged start hands to the zygote proper, and that to each cell. */
#pragma once

#include "zygote/cell_cgroup.h"

#define POOL_INIT_PATH "/run/sandpool/bin/sandpool-init"

/* Sealed on LAUNCH_FD across the exec, with the cgroup descriptors that it names left open. */
struct pool_handover {
	struct zygote_launch launch;
	struct cgroup_roots cgroups;
};

/* A template's socket: it says its version once, then takes a struct fork_order for each worker. */
enum {
	TEMPLATE_FD = 3
};

/* The descriptors beside a fork_order. Those for joining the cgroup follow. */
enum {
	ORDER_STDIN,
	ORDER_STDOUT,
	ORDER_STDERR,
	ORDER_RUNTIME,
	ORDER_PIDFD,
	ORDER_CGROUP
};

struct fork_order {
	uint64_t flags; /* of CONTROL_MAKE */
};

/* sandpool-init's `zygote` role: pre-forks cells until poolmgr lets go. */
_Noreturn void zygote_serve(void);
