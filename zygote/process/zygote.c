/*
 * The zygote proper: PID 1 of its pool, with capabilities in the pool's user namespace and nowhere
 * else. It only clones and reaps; each cell sets itself up. From poolmgr it takes three numbers.
 */
#include "base/io.h"
#include "base/text.h"
#include "zygote/confine.h"
#include "zygote/process/template.h"
#include "zygote/report.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>

struct slot {
	pid_t pid; /* of the live init that has this slot's uid, or 0 */
	uint64_t serial;
};

struct zygote {
	struct cell_plan plan;
	struct template template;
	struct slot *slots;
	int signal_fd;
	bool up;
	bool retired;
};

static void say_up(struct zygote *zygote)
{
	struct control message = { .type = CONTROL_UP };
	if (zygote->template.pid > 0) {
		if (read(zygote->template.socket_fd, message.text, sizeof message.text - 1) <= 0) {
			fd_close(&zygote->template.socket_fd); /* its exit will say why */
			return;
		}
		zygote->plan.template_fd = zygote->template.socket_fd;
	}
	zygote->up = true;
	report_send(&message, NULL, 0);
}

static void note_exit(struct zygote *zygote, pid_t pid, int status)
{
	if (pid == zygote->template.pid) {
		struct control message = { .type = CONTROL_BROKEN };
		zygote->template.pid = 0;
		zygote->up = false;
		fd_close(&zygote->template.socket_fd);
		template_explain(&zygote->template, status, message.text, sizeof message.text);
		if (!zygote->retired)
			report_send(&message, NULL, 0);
		return;
	}
	for (size_t i = 0; i < zygote->plan.pool.launch.pool.max; i++) {
		if (zygote->slots[i].pid == pid) {
			zygote->slots[i].pid = 0;
			report_send(&(struct control){ .type = CONTROL_DIED,
						       .serial = zygote->slots[i].serial },
				    NULL, 0);
			return;
		}
	}
}

static void reap(struct zygote *zygote)
{
	struct signalfd_siginfo ignored;
	(void)!read(zygote->signal_fd, &ignored, sizeof ignored);
	int status;
	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;)
		note_exit(zygote, pid, status);
}

static int make(struct zygote *zygote, const struct control *order)
{
	if (!zygote->up)
		return -ESRCH;
	if (order->slot >= zygote->plan.pool.launch.pool.max)
		return -ERANGE;
	/* An init is reaped only after every process of its namespace: whatever poolmgr asks, no
	 * two live sandboxes get one uid. */
	struct slot *slot = &zygote->slots[order->slot];
	if (slot->pid != 0)
		reap(zygote);
	if (slot->pid != 0)
		return -EBUSY;

	pid_t pid = cell_start(&zygote->plan, order);
	if (pid > 0)
		*slot = (struct slot){ pid, order->serial };
	return pid;
}

static void obey(struct zygote *zygote)
{
	struct control order;
	report_receive(&order);
	if (order.type == CONTROL_RETIRE) {
		/* The template serves the cells that are on their way, then meets the socket's end.
		 */
		zygote->retired = true;
		zygote->up = false;
		fd_close(&zygote->template.socket_fd);
		return;
	}
	int rc = order.type == CONTROL_MAKE ? make(zygote, &order) : 0;
	if (rc < 0) {
		struct control failure = { .type = CONTROL_FAILED, .serial = order.serial };
		(void)text_format(failure.text, sizeof failure.text, "cannot clone a cell: %s%s",
				  strerror(-rc),
				  rc == -ENOSPC ? "; raise the user.max_*_namespaces settings"
						: "");
		report_send(&failure, NULL, 0);
	}
}

static void set_up(struct zygote *zygote)
{
	struct cell_plan *plan = &zygote->plan;
	const struct pool_settings *pool = &plan->pool.launch.pool;
	require(io_unseal(LAUNCH_FD, &plan->pool, sizeof plan->pool), "read the pool's settings");
	close(LAUNCH_FD);
	require(view_make_plan(pool, &plan->view), "plan the sandboxes' mounts");
	require(io_read_file(AT_FDCWD, CONFINE_LOCK_PATH, 32 * KIB, &plan->lock_filter),
		"read " CONFINE_LOCK_PATH);
	zygote->slots = calloc(pool->max, sizeof *zygote->slots);
	require(zygote->slots ? 0 : -ENOMEM, "allocate the slots");

	sigset_t children;
	sigemptyset(&children);
	sigaddset(&children, SIGCHLD);
	require(or_errno(sigprocmask(SIG_SETMASK, &children, NULL)), "block SIGCHLD");
	zygote->signal_fd = require(or_errno(signalfd(-1, &children, SFD_CLOEXEC | SFD_NONBLOCK)),
				    "watch SIGCHLD");

	plan->template_fd = -1;
	zygote->template = (struct template){ .socket_fd = -1, .output_fd = -1 };
	if (pool->runtime == RUNTIME_PYTHON && pool->start == START_FORK)
		template_start(plan, &zygote->template);
	else
		say_up(zygote);
}

void zygote_serve(void)
{
	static struct zygote zygote;
	set_up(&zygote);
	for (;;) {
		struct pollfd watched[] = {
			{ .fd = zygote.signal_fd, .events = POLLIN },
			{ .fd = zygote.template.output_fd, .events = POLLIN },
			{ .fd = zygote.up ? -1 : zygote.template.socket_fd, .events = POLLIN },
			{ .fd = CONTROL_FD, .events = POLLIN },
		};
		if (poll(watched, ARRAY_LEN(watched), -1) < 0)
			continue;
		if (watched[2].revents)
			say_up(&zygote);
		if (watched[1].revents)
			template_read_output(&zygote.template);
		if (watched[0].revents)
			reap(&zygote);
		if (watched[3].revents)
			obey(&zygote);
	}
}
