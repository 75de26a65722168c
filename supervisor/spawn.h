/* The supervisor. Executes a helper with nothing but what it is meant to have. */
#pragma once

#include "settings/load.h"

struct spawn {
	const char *program; /* in libexec */
	const char *argument;
	/*
	 * To run as, if we are root; or NULL to keep our privilege. It keeps CAP_SYS_CHROOT, which
	 * it uses to confine itself, and which keeps others of its uid from tracing it until it
	 * has.
	 */
	const struct identity *identity;
	/*
	 * With code that is not ours, so it must have some capability until it is not dumpable. It
	 * keeps CAP_SETGID instead, which root's daemon cannot lack, and must drop that at once.
	 */
	bool shares_uid;
	bool own_pid_namespace;
	struct span launch; /* if not empty, sealed on LAUNCH_FD */
	const int *fds;     /* become the descriptors after those */
	size_t fd_count;
};

/* `control_fd` becomes CONTROL_FD. Returns the pid, or -errno. The child dies if we do. */
pid_t spawn_helper(const struct spawn *spawn, int control_fd);
/* The same with a new socket, whose other end it returns. Sets *ret_pid only if it succeeds. */
int spawn_with_socket(const struct spawn *spawn, pid_t *ret_pid);
