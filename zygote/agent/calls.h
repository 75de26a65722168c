/*
 * The agent. Relays host calls. A caller connects to the abstract socket "sandpool-call", sends
 * one FRAME_CALL, whose number is ignored, and reads one FRAME_ANSWER. poolmgr alone decides
 * whether a call is allowed.
 *
 * A caller that sends FRAME_STDOUT_BUFFER is given that memfd, with the ino_t of the job's standard
 * output. If the sandbox has none, its connection is closed.
 */
#pragma once

#include "protocol/channel.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#define CALLS_MAX_BODY_BYTES MIB

enum {
	CALLS_MAX_CALLERS = 32, /* more wait to be accepted */
	CALLS_MAX_WATCHES = CALLS_MAX_CALLERS + 1,
};

struct calls {
	int channel_fd;
	int listen_fd;
	int stdout_buffer_fd; /* or -1 */
	uint64_t last_number;
	size_t count;
	struct caller *callers; /* allocated with the first */
};

static inline socklen_t calls_address(struct sockaddr_un *ret)
{
	*ret = (struct sockaddr_un){ .sun_family = AF_UNIX, .sun_path = "\0sandpool-call" };
	return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(ret->sun_path + 1));
}

/* Returns -errno. */
int calls_listen(struct calls *calls, int channel_fd, int stdout_buffer_fd);
/* Fills in what to poll, and returns the count. */
size_t calls_watch(const struct calls *calls, struct pollfd watches[CALLS_MAX_WATCHES]);
/* Acts on what poll made of them. No other function here may come between the two. */
void calls_continue(struct calls *calls, const struct pollfd *watches);
/* Takes FRAME_ANSWER. One for a caller that has gone is dropped. */
void calls_answer(struct calls *calls, struct frame *answer);
