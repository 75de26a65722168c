/*
 * The agent. A job's standard input. Descriptor 0 is one pipe for the sandbox's whole life; it has
 * a writer only while input is on its way, so a reader meets the end after each job's bytes.
 */
#pragma once

#include "zygote/agent/feed.h"

struct input {
	int write_fd; /* set while bytes are waiting */
	bool used;    /* the pipe may hold what an earlier job did not read */
	struct feed feed;
};

/* Replaces what is left of the last job's input with `data`. Returns -errno. */
int input_begin(struct input *input, struct span data);
/* For when write_fd is writable. */
void input_continue(struct input *input);
