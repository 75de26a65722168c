/*
 * The agent. A shell or Node.js that has started, and waits in our start-up file for its job.
 *
 * A job goes down its socket as strings that each end with a NUL: the size of all that follows,
 * its kind, the seed (or nothing), the number of CPUs, "report" (or nothing), the folder to run in
 * (or nothing), the counts of arguments, of the lease's variables and of the job's, those strings,
 * and the code of a cell. The kind is "cell", "script", or "bare" for a script that has no seed,
 * folder, argument or variable.
 * A cell answers with an empty string once it is ready to be interrupted. A shell that was asked
 * to report answers after the cell with its state, which it begins before it says DONE.
 */
#pragma once

#include "settings/settings.h"
#include "zygote/agent/feed.h"
#include "zygote/agent/shell_state.h"
#include "zygote/agent/spawn.h"

#include <poll.h>

struct waiter {
	int fd;
	bool is_unused;
	uint64_t memory_bytes; /* the limit that a Node.js started under */
	struct feed feed;
	bool interruptible;       /* SIGINT now would reach a job, and not our start-up file */
	bool is_reporting;        /* part of its state has come */
	struct shell_state state; /* outlives the process */
};

/* The name of the file that the interpreter of `runtime` runs. */
const char *waiter_main_name(enum runtime runtime);
/* Fills in the rest of `spawn`, and returns the pid or -errno. Only a runtime says READY. */
pid_t waiter_start(struct waiter *waiter, const struct pool_settings *pool, struct spawn spawn);
/* `strings` is the rest of the job's frame. Returns -errno. */
int waiter_send(struct waiter *waiter, enum runtime runtime, const struct frame_job *job,
		struct frame strings);
struct pollfd waiter_watch(const struct waiter *waiter);
/* For when poll reports anything. */
void waiter_continue(struct waiter *waiter);
void waiter_close(struct waiter *waiter);
/* Gives the job's NODE_OPTIONS=value, if any, as the environment for waiter_start. */
void waiter_find_options(enum runtime runtime, const struct frame_job *job, struct frame strings,
			 struct buf *out);
/* Node.js takes its options and the size of its heap only as it starts. */
bool waiter_is_outdated(const struct waiter *waiter, enum runtime runtime, struct span options);
