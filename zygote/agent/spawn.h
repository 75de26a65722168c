/* The agent. Starts programs. */
#pragma once

#include "zygote/agent/rlimits.h"

enum {
	/* Where a waiting shell or Node.js finds its socket to the agent. */
	SPAWN_WAITER_FD = 61,
	SPAWN_STATE_FD = 62, /* and a shell, the state of the one before it */
	SPAWN_REPORT_FD = 63,
	/* As in a shell. */
	SPAWN_CANNOT_RUN = 126,
	SPAWN_NOT_FOUND = 127,
};

struct spawn_failure {
	enum start_step step;
	int error;
};

/* For a process that leads a session, and has standard streams of its own. */
struct spawn_session {
	int fds[3];
	/* A pipe, which is closed once the program runs. Or it is sent a struct spawn_failure. */
	int report_fd;
	/* May be NULL. Called last, in the child, with `context`. Returns -errno. */
	int (*finish)(const void *context);
	const void *context;
};

struct spawn {
	struct span arguments;   /* each ends with a NUL; the first is looked up in PATH */
	struct span environment; /* NAME=value likewise, added to the agent's own */
	const struct rlimits *limits;
	bool is_runtime;                     /* it will serve many jobs */
	bool is_unannounced;                 /* it takes the place of one that has said READY */
	bool is_hurried;                     /* a request waits for it, so it rehearses nothing */
	uint64_t job_number;                 /* if not 0, the lease's job that it is */
	const char *oom_score;               /* may be NULL */
	struct span state;                   /* if not empty, can be read from SPAWN_STATE_FD */
	int runtime_fd;                      /* if set, becomes RUNTIME_CHANNEL_FD */
	int waiter_fd;                       /* if set, becomes SPAWN_WAITER_FD */
	struct span cwd;                     /* if not empty, the folder that it starts in */
	const struct spawn_session *session; /* may be NULL */
};

/*
 * Returns the pid of a child that leads its own process group, or -errno. A child that cannot
 * execute its program says why on standard error, or to its session's pipe, and exits as a shell
 * would.
 */
pid_t spawn_start(const struct spawn *spawn);
/*
 * A child of init cannot set its own OOM score until it has executed a program. So it executes
 * `sandpool-init SPAWN_ROLE SCORE PROGRAM...`, which calls this with all from the score on.
 */
#define SPAWN_ROLE "spawn"
_Noreturn void spawn_with_score(char **arguments);
/* Adds one string, and its NUL, to a list of the kind above. */
void spawn_add(struct buf *list, struct span text);
/* Tells the job's standard error that `program` could not be run. */
void spawn_complain(const char *program, int error);
