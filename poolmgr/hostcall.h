/* poolmgr. Passes a job's host calls to its client, as far as its grants allow. */
#pragma once

#include "poolmgr/grant.h"
#include "protocol/channel.h"

#include <sys/queue.h>

struct job;
struct sandbox;

/* All zeroes is a job that has made none. */
struct hostcalls {
	struct grant_usage usage;
	LIST_HEAD(, hostcall) open;
	unsigned open_count, refusals;
};

/* These two take a FRAME_CALL, and return -EBADMSG if the sandbox is to be treated as broken. */
int hostcall_start(struct job *job, struct frame frame);
int hostcall_refuse_idle(struct sandbox *sandbox, unsigned *refusals, struct frame frame);
/* Fails the calls that still wait for the client. */
void hostcall_end_all(struct job *job);
