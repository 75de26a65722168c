/* The agent. What its tier tells it as it starts. */
#pragma once

#include "settings/settings.h"

struct agent_setup {
	const struct pool_settings *pool;
	int channel_fd; /* to poolmgr; blocking */
	/*
	 * The agent owns it, and starts interpreters with it as their RUNTIME_CHANNEL_FD: the first
	 * one too, unless `forked_worker`. It is -1 for a `command` pool.
	 */
	int runtime_fd;
	/* A snapshot's image, or -1. The agent owns it, and starts no interpreter but from it. */
	int image_fd;
	int stdout_buffer_fd;    /* that a Python worker may ask for; or -1 */
	uint64_t template_bytes; /* the data that the pool's template has mapped; or 0 */
	bool forked_worker;
	bool is_hurried; /* MAKE_HURRY */
	bool has_cgroup; /* if not, FRAME_LIMITS sets rlimits */
	/* The cgroup cannot see the code's tasks, so FRAME_LIMITS sets that one rlimit. */
	bool counts_pids;
};
