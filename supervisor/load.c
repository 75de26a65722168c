/*
 * The supervisor, with the privileges that it was started with. It trusts the loader as it does the
 * operator, whose file names what root opens, mounts and listens on.
 */
#include "supervisor/load.h"

#include "base/io.h"
#include "base/log.h"
#include "supervisor/spawn.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/wait.h>

enum {
	LOADER_ID = 65533, /* which Debian and systemd give to no account */
	DEADLINE_S = 30
};

static int serve_loader(int fd, struct load *load)
{
	if (setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){ .tv_sec = DEADLINE_S },
		       sizeof(struct timeval)) < 0)
		return -errno;
	for (;;) {
		struct load_open request;
		int fds[IO_MAX_FDS];
		size_t count = 0;
		ssize_t size = io_receive_fds(fd, &request, sizeof request, fds, &count);
		AUTO_CLOSE int file = count > 0 ? fds[0] : -1;
		if (file >= 0)
			return io_unseal(file, load, sizeof *load);
		if (size != sizeof request)
			return size == -EAGAIN ? -ETIMEDOUT : -EPIPE;

		request.path[sizeof request.path - 1] = '\0';
		file = open(request.path,
			    (request.to_read ? O_RDONLY : O_PATH) | O_CLOEXEC | O_NOCTTY);
		int rc = file < 0 ? -errno : 0;
		(void)io_send_fds(fd, &rc, sizeof rc, &file, file >= 0);
	}
}

int load_settings(struct load *load)
{
	/*
	 * Not poolmgr's uid, which has power over every sandbox: the loader starts a Python. Nor
	 * `nobody`, any of whose processes could stop it or lower its limits.
	 */
	static const struct identity own = { LOADER_ID, LOADER_ID };
	pid_t pid = 0;
	AUTO_CLOSE int fd =
		spawn_with_socket(&(struct spawn){ .program = "sandpool-loader",
						   .identity = &own,
						   .shares_uid = true,
						   .launch = { (char *)load, sizeof *load } },
				  &pid);
	int rc = fd < 0 ? fd : serve_loader(fd, load);
	int status = 0;
	if (pid > 0 && rc == -ETIMEDOUT)
		(void)kill(pid, SIGKILL);
	fd_close(&fd);
	while (pid > 0 && waitpid(pid, &status, WUNTRACED) == pid && WIFSTOPPED(status))
		(void)kill(pid, SIGKILL);
	/* A loader that exits has said why. */
	if (rc < 0 && (!WIFEXITED(status) || status == 0))
		log_error("cannot load the settings: %s", strerror(-rc));
	return rc;
}
