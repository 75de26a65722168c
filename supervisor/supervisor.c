/*
 * The supervisor's loop, with the privileges that it was started with. It never sees a request,
 * and takes only checked numbers from poolmgr.
 */
#include "supervisor/supervisor.h"

#include "base/backoff.h"
#include "base/clock.h"
#include "base/io.h"
#include "base/log.h"
#include "base/text.h"
#include "settings/launch.h"
#include "supervisor/load.h"
#include "supervisor/spawn.h"

#include <poll.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>

#define FIRST_BACKOFF_NS (20 * NS_PER_MS)
#define MAX_BACKOFF_NS (5 * NS_PER_S)
#define STEADY_NS (10 * NS_PER_S)
#define TELL_DEADLINE_S 30 /* for room in a socket that holds hundreds of messages */

static void tell(struct supervisor *supervisor, const struct control *message, int fd)
{
	if (supervisor->poolmgr_fd < 0)
		return;
	/* If this fails, poolmgr has died or is killed, and its successor is told everything. */
	int rc = io_send_fds(supervisor->poolmgr_fd, message, control_size(message), &fd, fd >= 0);
	if (rc != -EAGAIN)
		return;
	log_error("poolmgr has not read its messages for %d s, and is replaced", TELL_DEADLINE_S);
	(void)kill(supervisor->poolmgr.pid, SIGKILL);
	fd_close(&supervisor->poolmgr_fd);
}

static void notify_systemd(const char *state)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	const char *path = getenv("NOTIFY_SOCKET");
	if (!path || text_format(address.sun_path, sizeof address.sun_path, "%s", path) < 0)
		return;
	if (path[0] == '@')
		address.sun_path[0] = '\0';
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	(void)sendto(fd, state, strlen(state), MSG_NOSIGNAL, (const struct sockaddr *)&address,
		     (socklen_t)(offsetof(struct sockaddr_un, sun_path) + strlen(path)));
}

static void send_trail(struct supervisor *supervisor, bool even_if_unchanged)
{
	const char *path = supervisor->load.settings.server.audit;
	if (strcmp(path, "none") == 0 ||
	    (!audit_file_refresh(&supervisor->trail, path) && !even_if_unchanged))
		return;
	struct control message = { .type = CONTROL_AUDIT };
	if (supervisor->trail.fd < 0)
		(void)text_format(message.text, sizeof message.text, "cannot open %s: %s", path,
				  strerror(-supervisor->trail.fd));
	tell(supervisor, &message, supervisor->trail.fd);
}

static void send_settings(struct supervisor *supervisor)
{
	AUTO_CLOSE int sealed =
		io_seal("settings", &supervisor->load.settings, sizeof supervisor->load.settings);
	if (sealed < 0)
		log_error("cannot hand the settings to poolmgr: %s", strerror(-sealed));
	else
		tell(supervisor, &(struct control){ .type = CONTROL_SETTINGS }, sealed);
}

/* A proxy that cannot be told is replaced, so that it keeps no credential that is withdrawn. */
static void configure_proxy(struct supervisor *supervisor)
{
	static const struct control message = { .type = CONTROL_SETTINGS };
	const struct load *load = &supervisor->load;
	if (supervisor->proxy.pid == 0)
		return;
	AUTO_CLOSE int settings = io_seal("settings", &load->settings, sizeof load->settings);
	AUTO_CLOSE int secrets = io_seal("secrets", &load->secrets, sizeof load->secrets);
	if (io_set_nonblocking(supervisor->proxy_fd, true) < 0 ||
	    io_send_fds(supervisor->proxy_fd, &message, control_size(&message),
			(const int[]){ settings, secrets }, 2) < 0)
		(void)kill(supervisor->proxy.pid, SIGKILL);
}

static void note_down(struct helper *helper)
{
	uint64_t now_ns = clock_now_ns();
	helper->failures = now_ns - helper->started_ns > STEADY_NS ? 1 : helper->failures + 1;
	helper->restart_ns =
		now_ns + backoff_delay(helper->failures, FIRST_BACKOFF_NS, MAX_BACKOFF_NS);
	helper->pid = 0;
}

/* `rc` is the outcome of starting it. */
static bool note_start(struct helper *helper, const char *name, int rc)
{
	helper->started_ns = clock_now_ns();
	if (rc < 0) {
		log_error("cannot start %s: %s", name, strerror(-rc));
		note_down(helper);
	}
	return rc >= 0;
}

static void start_scrubber(struct supervisor *supervisor)
{
	const struct cgroup_tree *tree = &supervisor->cgroups.tree;
	int mounts[CONTROLLER_COUNT] = { -1, -1, -1, -1 };
	int rc = supervisor->load.is_root ? cgroup_tree_open_mounts(tree, mounts) : 0;
	if (rc == 0)
		rc = supervisor->scrubber.pid = spawn_helper(
			&(struct spawn){ .program = "sandpool-scrubber",
					 .argument = supervisor->load.is_root ? NULL : "--rootless",
					 .identity = &supervisor->manager,
					 .launch = { (const char *)tree, sizeof *tree },
					 .fds = mounts,
					 .fd_count = supervisor->load.is_root ? tree->count : 0 },
			supervisor->scrubber_fd);
	for (size_t i = 0; i < ARRAY_LEN(mounts); i++)
		fd_close(&mounts[i]);
	if (note_start(&supervisor->scrubber, "the scrubber", rc))
		tell(supervisor,
		     &(struct control){ .type = CONTROL_SCRUBBER, .value = tree->version }, -1);
}

static void end_helper(struct helper *helper)
{
	if (helper->pid > 0 && kill(helper->pid, SIGKILL) == 0)
		(void)waitpid(helper->pid, NULL, 0);
	helper->pid = 0;
}

/* Returns one end of a new socket, and puts the other in the place of *far_fd. */
static int renew_socket(int *far_fd)
{
	int pair[2] = { -1, -1 };
	(void)socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, pair);
	fd_close(far_fd);
	*far_fd = pair[1];
	return pair[0];
}

static void start_proxy(struct supervisor *supervisor)
{
	AUTO_CLOSE int theirs = -1;
	AUTO_CLOSE int poolmgrs = renew_socket(&theirs);
	fd_close(&supervisor->proxy_fd);
	supervisor->proxy_fd =
		poolmgrs < 0 ? -errno
			     : spawn_with_socket(&(struct spawn){ .program = "sandpool-proxy",
								  .identity = &supervisor->manager,
								  .fds = &theirs,
								  .fd_count = 1 },
						 &supervisor->proxy.pid);
	if (note_start(&supervisor->proxy, "the proxy", supervisor->proxy_fd))
		tell(supervisor, &(struct control){ .type = CONTROL_PROXY }, poolmgrs);
	configure_proxy(supervisor);
}

static bool lacks_proxy(const struct supervisor *supervisor)
{
	return supervisor->proxy.pid == 0 && supervisor->load.settings.has_network;
}

static void start_store(struct supervisor *supervisor)
{
	const struct store_folder *folder = &supervisor->store_folder;
	struct control message = { .type = CONTROL_STORE, .value = folder->is_temporary };
	(void)text_format(message.text, sizeof message.text, "%s", folder->problem);
	AUTO_CLOSE int fd = store_folder_start(folder, &supervisor->store.pid);
	(void)note_start(&supervisor->store, "the store", fd);
	tell(supervisor, &message, fd);
}

static void start_poolmgr(struct supervisor *supervisor)
{
	AUTO_CLOSE int to_scrubber = renew_socket(&supervisor->scrubber_fd);
	AUTO_CLOSE int to_dialer = renew_socket(&supervisor->dialer_fd);
	supervisor->poolmgr_fd =
		to_scrubber < 0 || to_dialer < 0
			? -errno
			: spawn_with_socket(
				  &(struct spawn){ .program = "sandpool-poolmgr",
						   .identity = &supervisor->manager,
						   .fds = (const int[]){ to_scrubber, to_dialer },
						   .fd_count = 2 },
				  &supervisor->poolmgr.pid);
	if (!note_start(&supervisor->poolmgr, "poolmgr", supervisor->poolmgr_fd))
		return;
	/* A supervisor that waited for ever would withdraw no credential from the proxy. */
	(void)setsockopt(supervisor->poolmgr_fd, SOL_SOCKET, SO_SNDTIMEO,
			 &(struct timeval){ .tv_sec = TELL_DEADLINE_S }, sizeof(struct timeval));
	for (size_t i = 0; i < ARRAY_LEN(supervisor->listeners); i++)
		if (supervisor->listeners[i] >= 0)
			tell(supervisor, &(struct control){ .type = CONTROL_LISTENER, .value = i },
			     supervisor->listeners[i]);
	send_trail(supervisor, true);
	start_store(supervisor);
	start_scrubber(supervisor);
	if (lacks_proxy(supervisor))
		start_proxy(supervisor);
	send_settings(supervisor);
}

static void dial_redis(struct supervisor *supervisor, uint64_t tag)
{
	struct dialer_launch launch = { supervisor->load.settings.fleet, tag };
	end_helper(&supervisor->dialer);
	supervisor->dialer.pid =
		spawn_helper(&(struct spawn){ .program = "sandpool-redis-dialer",
					      .identity = &supervisor->manager,
					      .launch = { (char *)&launch, sizeof launch } },
			     supervisor->dialer_fd);
	(void)note_start(&supervisor->dialer, "the Redis dialer", supervisor->dialer.pid);
}

static void reload(struct supervisor *supervisor)
{
	struct server_settings old = supervisor->load.settings.server;
	int rc = load_settings(&supervisor->load);
	send_trail(supervisor, strcmp(old.audit, supervisor->load.settings.server.audit) != 0);
	if (rc < 0) {
		log_warning("the old settings stay in force");
		return;
	}
	if (strcmp(supervisor->store_folder.state_dir,
		   supervisor->load.settings.server.state_dir) != 0)
		log_warning(
			"[server] state_dir has changed, but snapshots stay in %s until a restart",
			supervisor->store_folder.state_dir);
	configure_proxy(supervisor);
	if (lacks_proxy(supervisor) && supervisor->poolmgr.pid != 0)
		start_proxy(supervisor);
	send_settings(supervisor);
	log_info("settings reloaded");
}

static void drain(struct supervisor *supervisor, bool at_once)
{
	notify_systemd("STOPPING=1");
	supervisor->draining = true;
	tell(supervisor, &(struct control){ .type = CONTROL_DRAIN, .value = at_once }, -1);
}

static void log_exit(const char *name, int status)
{
	log_error("%s %s %d", name,
		  WIFSIGNALED(status) ? "was ended by signal" : "exited with status",
		  WIFSIGNALED(status) ? WTERMSIG(status) : WEXITSTATUS(status));
}

static void note_exit(struct helper *helper, const char *name, int status)
{
	if (status != 0)
		log_exit(name, status);
	note_down(helper);
}

static void reap(struct supervisor *supervisor)
{
	int status;
	for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
		if (pid == supervisor->poolmgr.pid) {
			if (status != 0)
				log_exit("poolmgr", status);
			/* It exits with 0 only when it has drained. */
			supervisor->draining |= status == 0;
			/* A private daemon's client is better told than kept waiting. */
			supervisor->failed =
				status != 0 && supervisor->private_fd >= 0 && !supervisor->serving;
			supervisor->draining |= supervisor->failed;
			note_down(&supervisor->poolmgr);
			fd_close(&supervisor->poolmgr_fd);
			end_helper(&supervisor->scrubber);
			end_helper(&supervisor->dialer);
			end_helper(&supervisor->proxy);
			end_helper(&supervisor->store);
			zygotes_end(&supervisor->zygotes, &supervisor->cgroups);
		} else if (pid == supervisor->scrubber.pid) {
			note_exit(&supervisor->scrubber, "the scrubber", status);
		} else if (pid == supervisor->proxy.pid) {
			note_exit(&supervisor->proxy, "the proxy", status);
		} else if (pid == supervisor->store.pid) {
			note_exit(&supervisor->store, "the store", status);
		} else if (pid == supervisor->dialer.pid) {
			supervisor->dialer.pid = 0;
		} else if (pid == supervisor->trail.syncer) {
			log_exit("the syncer", status);
			supervisor->trail.syncer = 0;
		} else {
			zygotes_note_exit(&supervisor->zygotes, &supervisor->cgroups, pid);
		}
	}
}

static void on_signal(struct supervisor *supervisor, int signal_fd)
{
	struct signalfd_siginfo info;
	if (read(signal_fd, &info, sizeof info) != sizeof info)
		return;
	if (info.ssi_signo == SIGCHLD)
		reap(supervisor);
	else if (info.ssi_signo == SIGHUP)
		reload(supervisor);
	else
		drain(supervisor, supervisor->draining);
}

static void on_poolmgr(struct supervisor *supervisor)
{
	/* With no room for them, the kernel drops any text and any descriptor. */
	struct control request;
	ssize_t size = read(supervisor->poolmgr_fd, &request, offsetof(struct control, text));
	if (size <= 0 || control_check(&request, (size_t)size) < 0) {
		fd_close(&supervisor->poolmgr_fd);
	} else if (request.type == CONTROL_WANT_ZYGOTE) {
		struct control answer;
		struct zygote_host host = { &supervisor->load.settings, &supervisor->cgroups,
					    &supervisor->manager };
		AUTO_CLOSE int fd = zygotes_start(&supervisor->zygotes, &host, &request, &answer);
		tell(supervisor, &answer, fd);
	} else if (request.type == CONTROL_SYNC_AUDIT) {
		audit_file_sync(&supervisor->trail);
		send_trail(supervisor, false);
	} else if (request.type == CONTROL_WANT_REDIS && supervisor->load.settings.fleet.enabled) {
		dial_redis(supervisor, request.serial);
	} else if (request.type == CONTROL_STOPPING) {
		supervisor->draining = true;
		listeners_close(&supervisor->load, supervisor->listeners);
	} else if (request.type == CONTROL_SERVING && !supervisor->serving) {
		supervisor->serving = true;
		notify_systemd("READY=1");
		log_info("serving on %s", supervisor->load.settings.server.socket);
	}
}

/* Starts it if that is due. Lowers *wait_ns to the time until its next start. */
static void restart(struct supervisor *supervisor, const struct helper *helper,
		    void (*start)(struct supervisor *), uint64_t *wait_ns)
{
	uint64_t now_ns = clock_now_ns();
	if (helper->pid == 0 && helper->restart_ns <= now_ns)
		start(supervisor);
	if (helper->pid == 0)
		*wait_ns = min_u64(*wait_ns, helper->restart_ns - now_ns);
}

/* Starts what is due, and returns the milliseconds until the next is, or -1. */
static int restart_helpers(struct supervisor *supervisor)
{
	uint64_t wait_ns = UINT64_MAX;
	restart(supervisor, &supervisor->poolmgr, start_poolmgr, &wait_ns);
	if (supervisor->poolmgr.pid != 0) {
		restart(supervisor, &supervisor->scrubber, start_scrubber, &wait_ns);
		restart(supervisor, &supervisor->store, start_store, &wait_ns);
		if (lacks_proxy(supervisor))
			restart(supervisor, &supervisor->proxy, start_proxy, &wait_ns);
	}
	return wait_ns == UINT64_MAX ? -1 : (int)(wait_ns / NS_PER_MS) + 1;
}

int supervisor_run(struct supervisor *supervisor)
{
	sigset_t blocked;
	sigprocmask(SIG_SETMASK, NULL, &blocked);
	AUTO_CLOSE int signal_fd = signalfd(-1, &blocked, SFD_CLOEXEC);
	if (signal_fd < 0) {
		log_error("cannot watch signals: %s", strerror(errno));
		return EXIT_FAILURE;
	}

	supervisor->poolmgr_fd = supervisor->scrubber_fd = supervisor->dialer_fd = -1;
	supervisor->proxy_fd = -1;
	while (!supervisor->draining || supervisor->poolmgr.pid != 0) {
		int timeout_ms = restart_helpers(supervisor);
		struct pollfd watched[] = {
			{ .fd = supervisor->poolmgr_fd, .events = POLLIN },
			{ .fd = supervisor->trail.watch_fd, .events = POLLIN },
			{ .fd = supervisor->private_fd, .events = POLLRDHUP },
			{ .fd = signal_fd, .events = POLLIN },
		};
		if (poll(watched, ARRAY_LEN(watched), timeout_ms) <= 0)
			continue;
		if (watched[0].revents)
			on_poolmgr(supervisor);
		if (watched[1].revents &&
		    strcmp(supervisor->load.settings.server.audit, "none") == 0)
			fd_close(&supervisor->trail.watch_fd);
		else if (watched[1].revents)
			send_trail(supervisor, false);
		if (watched[2].revents) {
			fd_close(&supervisor->private_fd);
			drain(supervisor, true);
		}
		if (watched[3].revents)
			on_signal(supervisor, signal_fd);
	}
	return supervisor->failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
