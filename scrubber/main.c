/*
 * sandpool-scrubber: proves that a sandbox is gone before its uid and slot are used again. It has
 * poolmgr's uid and an empty root, and can only kill sandboxes, remove their cgroups, and pass on
 * the descriptors of snapshots.
 */
#include "base/backoff.h"
#include "base/io.h"
#include "base/log.h"
#include "base/text.h"
#include "protocol/control.h"
#include "scrubber/confine.h"
#include "scrubber/relay.h"
#include "scrubber/sweep.h"
#include "settings/launch.h"

#include <event2/event.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum {
	FIRST_RETRY_US = 1000,
	WARN_AFTER_RETRIES = 12,
	MAX_RETRY_US = 512000
};

struct scrubber {
	struct event_base *base;
	size_t hierarchy_count;
	int hierarchy_fds[CONTROLLER_COUNT];
};

/* poolmgr has one outstanding for each slot at most, which bounds them. */
struct remains {
	struct scrubber *scrubber;
	uint64_t zygote, serial;
	int pidfd;
	int scratch_fd;
	int stdout_buffer_fd;
	bool has_cgroup;
	unsigned retries;
};

/* Once its namespace has been dissolved, the scratch mount is its own parent. */
static bool is_unmounted(int scratch_fd)
{
	struct stat self;
	struct stat parent;
	if (fstatat(scratch_fd, ".", &self, 0) < 0)
		return false;
	/* In a user namespace, Linux 7.3 refuses that step from a mount that has no parent. */
	if (fstatat(scratch_fd, "..", &parent, 0) < 0)
		return errno == EACCES;
	return self.st_dev == parent.st_dev && self.st_ino == parent.st_ino;
}

/* Returns what is still there, or NULL. */
static const char *clear_away(struct remains *remains)
{
	if (remains->scratch_fd >= 0 && !is_unmounted(remains->scratch_fd))
		return "mounts";
	/* The last reference: freeing the files takes time, which is why it is done here. */
	fd_close(&remains->scratch_fd);
	fd_close(&remains->stdout_buffer_fd);

	/* The kernel would remember each name that was looked for and not found. */
	if (!remains->has_cgroup)
		return NULL;
	char path[64];
	(void)text_format(path, sizeof path, CGROUP_ZYGOTE_FORMAT "/" CGROUP_SANDBOX_FORMAT,
			  (unsigned long long)remains->zygote, (unsigned long long)remains->serial);
	for (size_t i = 0; i < remains->scrubber->hierarchy_count; i++)
		if (cgroup_remove_folder(remains->scrubber->hierarchy_fds[i], path) < 0)
			return "cgroup";
	return NULL;
}

/* Runs when init has exited, which it does only after every other process of its namespace. */
static void on_empty(evutil_socket_t fd, short what, void *argument)
{
	(void)fd, (void)what;
	struct remains *remains = argument;
	fd_close(&remains->pidfd);

	const char *left = clear_away(remains);
	if (left) {
		if (++remains->retries == WARN_AFTER_RETRIES)
			log_warning(
				"a sandbox's %s will not go; its slot stays out of use until then",
				left);
		long wait_us = (long)backoff_delay(remains->retries, FIRST_RETRY_US, MAX_RETRY_US);
		int rc = event_base_once(remains->scrubber->base, -1, EV_TIMEOUT, on_empty, remains,
					 &(struct timeval){ 0, wait_us });
		CHECK(rc == 0);
		return;
	}
	struct control gone = { .type = CONTROL_GONE,
				.zygote = remains->zygote,
				.serial = remains->serial };
	(void)io_send_fds(CONTROL_FD, &gone, control_size(&gone), NULL, 0);
	free(remains);
}

static void on_order(evutil_socket_t fd, short what, void *argument)
{
	(void)what;
	struct scrubber *scrubber = argument;
	struct control order;
	int fds[IO_MAX_FDS];
	size_t count = 0;
	ssize_t size = io_receive_fds(fd, &order, sizeof order, fds, &count);
	if (size <= 0 || control_check(&order, (size_t)size) < 0)
		_exit(size <= 0 ? EXIT_SUCCESS : EXIT_FAILURE);
	if (order.type == CONTROL_MAKE || order.type == CONTROL_RETIRE) {
		relay_to_zygote(&order, fds, count);
		return;
	}
	if (order.type != CONTROL_DESTROY || count > DESTROY_FD_COUNT)
		_exit(EXIT_FAILURE);

	struct remains *remains = malloc(sizeof *remains);
	CHECK(remains);
	*remains = (struct remains){
		.scrubber = scrubber,
		.zygote = order.zygote,
		.serial = order.serial,
		.has_cgroup = !(order.value & SANDBOX_ONE_PROCESS),
		.pidfd = count > DESTROY_PIDFD ? fds[DESTROY_PIDFD] : -1,
		.scratch_fd = count > DESTROY_SCRATCH ? fds[DESTROY_SCRATCH] : -1,
		.stdout_buffer_fd = count > DESTROY_STDOUT_BUFFER ? fds[DESTROY_STDOUT_BUFFER] : -1,
	};
	if (remains->pidfd < 0) {
		on_empty(-1, 0, remains);
		return;
	}
	(void)syscall(SYS_pidfd_send_signal, remains->pidfd, SIGKILL, NULL, 0);
	int rc = event_base_once(scrubber->base, remains->pidfd, EV_READ, on_empty, remains, NULL);
	CHECK(rc == 0);
}

static int serve(const struct cgroup_tree *cgroups, bool rootless)
{
	struct scrubber scrubber = { .base = event_base_new(), .hierarchy_count = cgroups->count };
	int rc = confine_scrubber(cgroups, rootless, scrubber.hierarchy_fds);
	if (rc < 0) {
		log_error("cannot confine itself: %s (`sandpool doctor` checks this host)",
			  strerror(-rc));
		_exit(EXIT_FAILURE);
	}

	struct event *orders = scrubber.base ? event_new(scrubber.base, CONTROL_FD,
							 EV_READ | EV_PERSIST, on_order, &scrubber)
					     : NULL;
	if (orders && event_add(orders, NULL) == 0)
		event_base_dispatch(scrubber.base);
	log_error("cannot run the event loop");
	return EXIT_FAILURE;
}

int main(int argc, char **argv)
{
	static struct cgroup_tree cgroups;
	log_set_name("sandpool-scrubber");
	if (io_unseal(LAUNCH_FD, &cgroups, sizeof cgroups) < 0) {
		log_error("only `sandpool serve` starts this program");
		return EXIT_FAILURE;
	}
	close(LAUNCH_FD);
	if (argc == 2 && strcmp(argv[1], "--sweep") == 0) {
		sweep_dead_daemons(&cgroups);
		return EXIT_SUCCESS;
	}
	return serve(&cgroups, argc == 2 && strcmp(argv[1], "--rootless") == 0);
}
