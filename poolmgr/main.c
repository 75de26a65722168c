/*
 * poolmgr: no privilege, and sees every request. The loop, and what the supervisor tells it:
 * sockets, the trail, settings, and when to drain.
 */
#include "base/log.h"
#include "poolmgr/admission.h"
#include "poolmgr/fleet/fleet.h"
#include "poolmgr/lease.h"
#include "poolmgr/listener.h"
#include "poolmgr/metrics/metrics.h"
#include "poolmgr/teardown.h"
#include "poolmgr/tenant.h"
#include "poolmgr/trail.h"
#include "poolmgr/zygote.h"

#include <openssl/sha.h>
#include <sched.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/random.h>

/* After the drain, for clients to take their last replies. */
#define LINGER_NS NS_PER_S

struct process {
	struct daemon daemon;
	struct link supervisor;
	struct event terminate, drain_timer;
	bool serving, finished;
};

static _Noreturn void die(const char *what, int error)
{
	log_error("cannot %s: %s", what, strerror(-error));
	exit(EXIT_FAILURE);
}

static void apply_settings(struct daemon *daemon, int fd)
{
	bool is_first = !daemon->settings;
	struct settings *settings = malloc(sizeof *settings);
	int rc = !settings ? -ENOMEM : fd < 0 ? -EMFILE : io_unseal(fd, settings, sizeof *settings);
	if (rc < 0 && is_first)
		die("read the settings", rc);
	if (rc < 0) {
		log_error("cannot read the new settings: %s; send SIGHUP again", strerror(-rc));
		free(settings);
		return;
	}
	free(daemon->settings);
	daemon->settings = settings;
	rc = tenants_configure(daemon);
	if (rc == 0)
		rc = pools_configure(daemon);
	if (rc == 0 && is_first)
		rc = listener_start(daemon);
	if (rc == 0)
		rc = metrics_configure(daemon);
	if (rc == 0)
		rc = fleet_configure(daemon);
	if (rc < 0)
		die("apply the settings", rc);
	daemon->counters.of[COUNTER_RELOADS] += !is_first;
	lease_end_forbidden(daemon);
	admission_wake(daemon);
}

/* Ends all that is left, so that each request still gets its reply. */
static void stop(struct process *process)
{
	struct daemon *daemon = &process->daemon;
	daemon->stopping = true;
	lease_end_all(daemon, "the daemon stopped");
	for (struct conn *conn = LIST_FIRST(&daemon->conns), *next; conn; conn = next) {
		struct call *call;
		next = LIST_NEXT(conn, in_daemon);
		LIST_FOREACH(call, &conn->calls, in_conn)
			if (!call->answered && call->cancel)
				call->cancel(call);
	}
	daemon_arm(&process->drain_timer, LINGER_NS);
}

static void on_drain_timer(evutil_socket_t fd, short events, void *context)
{
	struct process *process = context;
	(void)fd, (void)events;
	if (process->daemon.stopping)
		process->finished = true;
	else
		stop(process);
}

static void drain(struct process *process, bool at_once)
{
	struct daemon *daemon = &process->daemon;
	if (!daemon->settings) {
		process->finished = true;
		return;
	}
	if (!daemon->draining) {
		daemon->draining = true;
		daemon_arm(&process->drain_timer, daemon->settings->server.drain_ms * NS_PER_MS);
		if (daemon->hooks.draining)
			daemon->hooks.draining(daemon);
	}
	if (at_once && !daemon->stopping)
		stop(process);
}

static void on_terminate(evutil_socket_t signal, short events, void *process)
{
	(void)signal, (void)events;
	drain(process, false);
}

static void on_supervisor(struct link *link, struct link_message *message)
{
	struct process *process = CONTAINER_OF(link, struct process, supervisor);
	struct daemon *daemon = &process->daemon;
	const struct control *control = &message->control;
	switch (control->type) {
	case CONTROL_LISTENER:
		if (control->value < ARRAY_LEN(daemon->listener_fds) && !daemon->settings)
			daemon->listener_fds[control->value] = fd_move(&message->fds[0]);
		break;
	case CONTROL_AUDIT:
		trail_set_file(daemon->trail, fd_move(&message->fds[0]), control->text);
		break;
	case CONTROL_SCRUBBER:
		/* Without one nothing is ever freed, and only a restart brings another. */
		if (message->fd_count == 0)
			die("take the scrubber's socket", -EMFILE);
		daemon->cgroups = (enum cgroup_version)min_u64(control->value, CGROUP_V2);
		teardown_set_scrubber(daemon, fd_move(&message->fds[0]));
		break;
	case CONTROL_SETTINGS:
		apply_settings(daemon, message->fds[0]);
		break;
	case CONTROL_ZYGOTE:
		zygote_arrived(daemon, message);
		break;
	case CONTROL_DRAIN:
		drain(process, control->value == 1);
		break;
	default:
		break;
	}
}

static void on_supervisor_end(struct link *link)
{
	CONTAINER_OF(link, struct process, supervisor)->finished = true;
}

static void announce_if_serving(struct process *process)
{
	const struct pool *pool;
	TAILQ_FOREACH(pool, &process->daemon.pools, in_daemon)
		if (!pool->removed && !pool->settings.lazy && !pool->settled)
			return;
	struct control serving = { .type = CONTROL_SERVING };
	process->serving = link_send(&process->supervisor, &serving, NULL, 0) == 0;
}

static bool has_work(struct daemon *daemon)
{
	const struct conn *conn;
	if (daemon->call_count + daemon->lease_count > 0)
		return true;
	LIST_FOREACH(conn, &daemon->conns, in_daemon)
		if (conn->out.size > 0)
			return true;
	return !daemon->stopping && daemon->hooks.is_busy && daemon->hooks.is_busy(daemon);
}

static void end_turn(struct process *process)
{
	struct daemon *daemon = &process->daemon;
	if (!daemon->settings)
		return;
	admission_run(daemon);
	do
		daemon_run_deferred(daemon);
	while (admission_run(daemon));
	if (!process->serving)
		announce_if_serving(process);
	if (daemon->draining && !has_work(daemon))
		process->finished = true;
}

static void take_turn(struct process *process)
{
	bool polls = vigil_goes_on(&process->daemon.vigil, clock_now_ns());
	if (event_base_loop(process->daemon.base, EVLOOP_ONCE | (polls ? EVLOOP_NONBLOCK : 0)) < 0)
		die("wait for events", -errno);
	end_turn(process);
	if (polls) /* The job may have woken on this core. */
		sched_yield();
}

static int set_up(struct process *process)
{
	struct daemon *daemon = &process->daemon;
	uint64_t random[2];
	unsigned char hash[SHA256_DIGEST_LENGTH];
	/* OpenSSL's first use takes milliseconds, and reads a file. */
	if (!SHA256(hash, 0, hash) || getrandom(random, sizeof random, 0) != sizeof random)
		return -EIO;
	daemon->instance = random[0];
	daemon->hash_key = random[1] | 1;
	daemon->started_ns = clock_now_ns();
	daemon->supervisor = &process->supervisor;
	TAILQ_INIT(&daemon->pools);
	STAILQ_INIT(&daemon->deferred);
	for (size_t i = 0; i < ARRAY_LEN(daemon->listener_fds); i++)
		daemon->listener_fds[i] = -1;

	struct event_config *config = event_config_new();
	if (!config)
		return -ENOMEM;
	event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV |
					      EVENT_BASE_FLAG_NO_CACHE_TIME);
	daemon->base = event_base_new_with_config(config);
	event_config_free(config);
	if (!daemon->base || trail_init(daemon) < 0 || admission_init(daemon) < 0 ||
	    teardown_init(daemon) < 0)
		return -ENOMEM;

	evtimer_assign(&process->drain_timer, daemon->base, on_drain_timer, process);
	evsignal_assign(&process->terminate, daemon->base, SIGTERM, on_terminate, process);
	event_add(&process->terminate, NULL);
	process->supervisor =
		(struct link){ .fd = -1, .received = on_supervisor, .ended = on_supervisor_end };
	link_open(&process->supervisor, daemon->base, CONTROL_FD);
	return 0;
}

int main(void)
{
	static const int ignored[] = { SIGPIPE, SIGHUP, SIGINT, SIGXFSZ };
	static struct process process;
	log_set_name("poolmgr");
	if (prctl(PR_SET_DUMPABLE, 0) < 0)
		die("hide its memory", -errno);
	for (size_t i = 0; i < ARRAY_LEN(ignored); i++)
		(void)signal(ignored[i], SIG_IGN);
	if (io_set_nonblocking(CONTROL_FD, true) < 0) {
		log_error("this program is started by `sandpool serve`");
		return EXIT_FAILURE;
	}
	int rc = set_up(&process);
	if (rc < 0)
		die("start", rc);

	while (!process.finished)
		take_turn(&process);
	fleet_leave(&process.daemon);
	while (process.daemon.draining && process.daemon.call_count == 0 &&
	       !LIST_EMPTY(&process.daemon.conns))
		conn_say_goodbye(LIST_FIRST(&process.daemon.conns));
	/* The zygotes end, and their sandboxes with them, as their sockets close. */
	return EXIT_SUCCESS;
}
