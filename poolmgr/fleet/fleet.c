/* poolmgr, unprivileged. Sets the fleet up, and ties it to the daemon's hooks. */
#include "poolmgr/fleet/fleet.h"

#include "poolmgr/admission.h"
#include "poolmgr/fleet/client.h"
#include "poolmgr/fleet/forward.h"
#include "poolmgr/fleet/inbound.h"
#include "poolmgr/fleet/routing.h"
#include "poolmgr/fleet/survey.h"
#include "poolmgr/tenant.h"

#define LEAVE_NS NS_PER_S

static void survey(void *fleet, struct capacity *record)
{
	survey_host(fleet, record);
}

static void on_refreshed(void *owner)
{
	struct fleet *fleet = owner;
	forward_unpark(fleet);
	routing_relieve_queues(fleet);
	admission_wake(fleet->daemon); /* a tenant may hold less elsewhere than it did */
}

static void on_reconsider(evutil_socket_t fd, short what, void *fleet)
{
	(void)fd, (void)what;
	forward_unpark(fleet);
	routing_relieve_queues(fleet);
}

static uint64_t sandboxes_elsewhere(const struct tenant *tenant)
{
	struct fleet *fleet = tenant->daemon->fleet;
	if (tenant->settings.max_sandboxes == LIMIT_NONE)
		return 0;
	census_want(fleet->census, TOPIC_TENANT, tenant->settings.name);
	return view_held(&fleet->view, tenant->settings.name, clock_now_ns());
}

static void on_draining(struct daemon *daemon)
{
	census_hurry(daemon->fleet->census);
}

static void fleet_free(struct fleet *fleet)
{
	census_free(fleet->census);
	resolver_free(fleet->resolver);
	tls_free(fleet->tls);
	if (fleet->reconsider)
		event_free(fleet->reconsider);
	free(fleet);
}

static struct fleet *fleet_new(struct daemon *daemon)
{
	static const struct census_handlers handlers = { survey, on_refreshed };
	struct fleet *fleet = calloc(1, sizeof(*fleet));
	if (!fleet)
		return NULL;
	fleet->daemon = daemon;
	TAILQ_INIT(&fleet->strangers);
	TAILQ_INIT(&fleet->peers);
	TAILQ_INIT(&fleet->idle_upstreams);
	TAILQ_INIT(&fleet->parked);
	fleet->resolver = resolver_new(daemon->base);
	fleet->tls = tls_new();
	fleet->census = census_new(daemon->base, fleet->resolver, &fleet->view, &handlers, fleet);
	fleet->reconsider = evtimer_new(daemon->base, on_reconsider, fleet);
	if (fleet->resolver && fleet->tls && fleet->census && fleet->reconsider)
		return fleet;
	fleet_free(fleet);
	return NULL;
}

static int apply(struct fleet *fleet, const struct fleet_settings *settings)
{
	struct keys keys;
	int rc = keys_derive(settings->secret_hash, &keys);
	if (rc == 0)
		rc = census_configure(fleet->census, settings, &keys);
	if (rc == 0)
		tls_set_key(fleet->tls, keys.tls);
	upstream_close_idle(fleet);
	return rc;
}

static int join(struct daemon *daemon)
{
	struct fleet *fleet = fleet_new(daemon);
	if (!fleet)
		return -ENOMEM;
	memcpy(fleet->host, daemon->settings->server.host, sizeof(fleet->host));
	int rc = apply(fleet, &daemon->settings->fleet);
	if (rc == 0 && daemon->listener_fds[LISTENER_FLEET] >= 0)
		rc = inbound_listen(fleet, fd_move(&daemon->listener_fds[LISTENER_FLEET]));
	if (rc < 0) {
		fleet_free(fleet);
		return rc;
	}

	daemon->fleet = fleet;
	daemon->hooks.route = routing_offer;
	daemon->hooks.sandboxes_elsewhere = sandboxes_elsewhere;
	daemon->hooks.pack_fleet = survey_pack_fleet;
	daemon->hooks.conn_flushed = client_resume;
	daemon->hooks.conn_closed = client_close;
	daemon->hooks.draining = on_draining;
	daemon->hooks.is_busy = client_any_holds_leases;
	return 0;
}

int fleet_configure(struct daemon *daemon)
{
	const struct fleet_settings *settings = &daemon->settings->fleet;
	if (!settings->enabled)
		return 0;
	return daemon->fleet ? apply(daemon->fleet, settings) : join(daemon);
}

void fleet_leave(struct daemon *daemon)
{
	struct fleet *fleet = daemon->fleet;
	if (!fleet)
		return;
	upstream_close_idle(fleet);
	inbound_dismiss_all(fleet);

	uint64_t deadline_ns = clock_now_ns() + LEAVE_NS;
	while (!TAILQ_EMPTY(&fleet->peers) && clock_now_ns() < deadline_ns) {
		event_base_loop(daemon->base, EVLOOP_ONCE); /* the peers' beats keep it turning */
		daemon_run_deferred(daemon);
	}
}
