/* sandpool http's child, which may be root. It never sees a request or a reply. */
#include "clients/http/dialer.h"

#include "base/io.h"
#include "base/log.h"
#include "clients/common/spawn.h"

#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>

static int serve_dials(struct endpoint *endpoint, int fd)
{
	int rc = endpoint->socket[0] ? 0 : endpoint_start_private(endpoint, NULL, STDERR_FILENO);
	/* A signal to the whole group is the server's to handle; this process ends after it. */
	(void)signal(SIGINT, SIG_IGN);
	(void)signal(SIGTERM, SIG_IGN);
	(void)signal(SIGHUP, SIG_IGN);
	(void)prctl(PR_SET_NAME, "sandpool-dialer");
	if (io_send_fds(fd, &rc, sizeof rc, NULL, 0) < 0 || rc < 0)
		return EXIT_FAILURE;

	char wish;
	while (read(fd, &wish, 1) == 1) {
		AUTO_CLOSE int link = endpoint_dial(endpoint, SOCK_NONBLOCK);
		rc = link < 0 ? link : 0;
		if (io_send_fds(fd, &rc, sizeof rc, &link, link >= 0) < 0)
			break;
	}
	return EXIT_SUCCESS;
}

/* The child's outcome, and the descriptor that came with it, if one did. */
static int receive_outcome(const struct dialer *dialer, int *ret_fd)
{
	int rc = 0;
	int fds[IO_MAX_FDS];
	size_t count = 0;
	if (io_receive_fds(dialer->fd, &rc, sizeof rc, fds, &count) != (ssize_t)sizeof rc)
		return -EPIPE;
	*ret_fd = count > 0 ? fds[0] : -EMFILE;
	return rc;
}

int dialer_start(struct dialer *dialer, struct endpoint *endpoint, int listen_fd)
{
	int pair[2] = { -1, -1 };
	int rc = or_errno(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair));
	AUTO_CLOSE int ours = pair[0];
	AUTO_CLOSE int theirs = pair[1];
	pid_t pid = rc < 0 ? rc : or_errno(fork());
	if (pid < 0) {
		log_error("cannot start the process that dials the daemon: %s", strerror(-pid));
		return pid;
	}
	if (pid == 0) {
		close(listen_fd);
		close(ours);
		int status = serve_dials(endpoint, theirs);
		endpoint_close(endpoint);
		_exit(status);
	}
	fd_close(&theirs);
	*dialer = (struct dialer){ pid, fd_move(&ours) };
	int none = -1;
	return receive_outcome(dialer, &none);
}

int dialer_connect(const struct dialer *dialer)
{
	int fd = -1;
	int rc = io_send_fds(dialer->fd, "", 1, NULL, 0);
	if (rc >= 0)
		rc = receive_outcome(dialer, &fd);
	return rc < 0 ? rc : fd;
}

void dialer_stop(struct dialer *dialer)
{
	if (dialer->pid <= 0)
		return;
	fd_close(&dialer->fd);
	(void)spawn_wait(dialer->pid);
	dialer->pid = 0;
}
