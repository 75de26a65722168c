/* The agent. Finds the files that a job made or changed. */
#pragma once

#include "protocol/channel.h"

/* Replaces `snapshot` with a note of each file as it is now. Returns -errno. */
int collect_snapshot(struct buf *snapshot);
/*
 * Answers FINISH, or returns -errno. It leaves out the files that `snapshot` notes unchanged, and
 * `main_name`, which holds the job's own code.
 */
int collect_finish(int channel_fd, struct frame *request, const struct buf *snapshot,
		   const char *main_name);
