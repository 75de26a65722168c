/*
 * poolmgr. Lists, ends and extends leases. A tenant reaches only its own, and nobody is told the id
 * of one that is not `listed`.
 */
#include "poolmgr/methods/lease_admin.h"

#include "poolmgr/audit/fields.h"
#include "poolmgr/methods/lease_stored.h"
#include "poolmgr/pool/meter.h"
#include "poolmgr/sched/lease_limits.h"
#include "protocol/pack.h"

#include <strings.h>

enum {
	ENTRY_KEYS = 16,
	USAGE_KEYS = 3,
};

/* Root outside a tenant, or anyone where there are no tenants. */
static bool is_operator(const struct call *call)
{
	return call->tenant->settings.name[0] == '\0';
}

/* The settings keep such names in lower case. */
static bool names_tenant(struct span name, const struct tenant *tenant)
{
	return name.size == strlen(tenant->settings.name) &&
	       strncasecmp(name.data, tenant->settings.name, name.size) == 0;
}

int lease_admin_check(const struct call *call, struct rpc_error *why)
{
	const struct request *request = &call->request;
	if (request->tenant.data && !is_operator(call) &&
	    !names_tenant(request->tenant, call->tenant))
		return rpc_error_set(why, ERROR_DENIED,
				     "tenant \"%s\" has only its own leases: leave \"tenant\" out",
				     call->tenant->settings.name);
	if (request->method == METHOD_END_LEASES && !request->all && !request->tenant.data &&
	    !request->sandbox.data && request_count(request->labels) == 0)
		return rpc_error_set(why, ERROR_BAD_REQUEST,
				     "say which leases to end: give \"sandbox\", \"labels\" or "
				     "\"tenant\", or else \"all\": true");
	return 0;
}

static bool is_chosen(const struct lease *lease, const struct call *call)
{
	const struct request *request = &call->request;
	if (lease->tenant != call->tenant && !is_operator(call))
		return false;
	if ((request->tenant.data && !names_tenant(request->tenant, lease->tenant)) ||
	    (request->sandbox.data && !span_is(request->sandbox, lease->record.sandbox)))
		return false;
	for (size_t i = 0; i < request_count(request->labels); i++)
		if (!request_has_label(lease->view.request.labels,
				       &request->labels->via.map.ptr[i]))
			return false;
	return request->method == METHOD_END_LEASES || request->all || lease->record.listed;
}

static void pack_label(msgpack_packer *packer, const msgpack_object_kv *label)
{
	wire_pack_str(packer, request_bytes(&label->key));
	wire_pack_str(packer, request_bytes(&label->val));
}

static void pack_counter(msgpack_packer *packer, const char *key, const struct sandbox *sandbox,
			 enum cgroup_counter counter)
{
	struct optional count = { 0 };
	count.set = meter_read(sandbox, counter, &count.value) == 0;
	pack_optional(packer, key, count);
}

/* `sandbox` is NULL if there is none, or if nobody asked. */
static void pack_usage(msgpack_packer *packer, const struct sandbox *sandbox)
{
	if (!sandbox) {
		pack_text(packer, "usage", NULL);
		return;
	}
	pack_map(packer, "usage", USAGE_KEYS);
	pack_counter(packer, "cpu_us", sandbox, CGROUP_CPU_US);
	pack_counter(packer, "memory_peak_bytes", sandbox, CGROUP_PEAK_BYTES);
	pack_counter(packer, "scratch_bytes", sandbox, CGROUP_SCRATCH_BYTES);
}

static void add_entry(struct lease_report *report, const struct lease *lease, bool wants_usage)
{
	const struct lease_record *record = &lease->record;
	const msgpack_object *labels = lease->view.request.labels;
	if (!lease_report_admit(report,
				ENTRY_KEYS + USAGE_KEYS + LIMIT_COUNT + request_count(labels)))
		return;
	msgpack_packer packer = wire_packer(&report->entries);
	msgpack_pack_map(&packer, ENTRY_KEYS);
	pack_text(&packer, "lease", record->listed ? lease->id.text : NULL);
	pack_text(&packer, "sandbox", lease->record.sandbox);
	pack_text(&packer, "host", lease->leases->scheduler->settings->host);
	pack_text(&packer, "pool", record->pool);
	pack_text(&packer, "tenant", lease->tenant->settings.name);
	pack_map(&packer, "labels", request_count(labels));
	for (size_t i = 0; i < request_count(labels); i++)
		pack_label(&packer, &labels->via.map.ptr[i]);
	pack_flag(&packer, "detach", record->detach);
	pack_flag(&packer, "busy", lease_has_turn_taken(lease));
	pack_flag(&packer, "paused", lease->paused);
	pack_limits(&packer, "limits", &record->limits);
	wire_pack_text(&packer, "created");
	msgpack_pack_double(&packer, lease_record_time(record, 0));
	wire_pack_text(&packer, "used");
	msgpack_pack_double(
		&packer,
		lease_record_time(record, (lease_used_ns(lease) - lease->opened_ns) / NS_PER_MS));
	wire_pack_text(&packer, "pauses");
	if (record->pause_age_ms > 0)
		msgpack_pack_double(&packer, lease_record_time(record, record->pause_age_ms));
	else
		msgpack_pack_nil(&packer);
	pack_usage(&packer, wants_usage ? lease->sandbox : NULL);
	lease_pack_times(&packer, lease);
}

/* Neither is refused for want of a trail: an operator needs them most when something is wrong. */
static void record_choice(const struct call *call, uint64_t count)
{
	const struct request *request = &call->request;
	struct buf *out = call_begin_record(call, request_method_name(request->method), NULL, NULL);
	if (!out)
		return;
	jsonl_raw(out, "of", "{");
	if (request->tenant.data)
		jsonl_bytes(out, "tenant", request->tenant, SETTINGS_NAME_BYTES);
	/* A caller may have given a lease's id by mistake, which must stay out of the trail. */
	if (request->sandbox.data && count > 0)
		jsonl_bytes(out, "sandbox", request->sandbox, LOOP_ID_BYTES);
	audit_add_flag(out, "all", request->all);
	jsonl_close(out, '}');
	jsonl_number(out, "count", count);
	audit_log_commit_anyway(call->set->audit);
}

void lease_admin_add_own(struct leases *leases, struct call *call, struct lease_report *report)
{
	uint64_t count = 0;
	struct lease *lease, *next;
	TAILQ_FOREACH(lease, &leases->open, in_leases)
		count += is_chosen(lease, call);
	record_choice(call, count);

	for (lease = TAILQ_FIRST(&leases->open); lease; lease = next) {
		next = TAILQ_NEXT(lease, in_leases);
		if (!is_chosen(lease, call))
			continue;
		if (call->request.method == METHOD_LEASES) {
			add_entry(report, lease, call->request.wants_usage);
			continue;
		}
		report->count++;
		lease_close_durably(lease,
				    is_operator(call) ? "the operator ended it, with `end_leases`"
						      : "its tenant ended it, with `end_leases`",
				    &report->disk);
	}
}

void lease_admin_serve(struct leases *leases, struct call *call)
{
	struct span host = call->request.host;
	struct lease_report report = { 0 };
	struct rpc_error why;
	if (lease_admin_check(call, &why) < 0) {
		call_refuse(call, &why);
	} else if (host.data && !span_is(host, leases->scheduler->settings->host)) {
		call_refusef(call, ERROR_NOT_FOUND,
			     "there is no host \"%.*s\": this is \"%s\", which is in no fleet",
			     QUOTED(host), leases->scheduler->settings->host);
	} else {
		lease_admin_add_own(leases, call, &report);
		lease_report_reply(&report, call);
		lease_report_free(&report);
	}
}

static int record_extension(const struct call *call, struct rpc_error *why)
{
	struct buf *out = call_begin_record(call, "extend", NULL, NULL);
	if (!out)
		return 0;
	for (size_t i = 0; i < LEASE_TIME_COUNT; i++)
		if (call->request.times.of[i] > 0)
			jsonl_number(out, lease_time_table[i].key, call->request.times.of[i]);
	if (call->request.pause_after_ms > 0)
		jsonl_number(out, "pause_after_ms", call->request.pause_after_ms);
	return audit_log_commit(call->set->audit, why);
}

void lease_admin_extend(struct leases *leases, struct call *call)
{
	struct lease *lease = lease_find_own(leases, call);
	if (!lease)
		return;
	struct lease_record *record = &lease->record;
	const struct pool *pool = pool_find(leases->scheduler->pools, span_of(record->pool));
	const struct pool_settings *settings = pool ? &pool->settings : NULL;
	struct lease_limits limits = { &lease->tenant->settings,
				       lease->sandbox ? lease->sandbox->pool : settings,
				       record->ceilings };
	struct lease_times asked = call->request.times;
	uint64_t pause_after_ms = call->request.pause_after_ms;
	uint64_t age_ms = (clock_now_ns() - lease->opened_ns) / NS_PER_MS;
	struct rpc_error why;
	if (lease_limits_check(&limits, asked, age_ms, &why) < 0 ||
	    (pause_after_ms > 0 &&
	     snapshots_check_storable(leases->scheduler->snapshots, &why) < 0) ||
	    record_extension(call, &why) < 0) {
		call_refuse(call, &why);
		return;
	}
	if (asked.of[LEASE_IDLE] > 0)
		record->times.of[LEASE_IDLE] = asked.of[LEASE_IDLE];
	if (asked.of[LEASE_TTL] > 0)
		record->times.of[LEASE_TTL] = age_ms + asked.of[LEASE_TTL];
	if (pause_after_ms > 0)
		record->pause_age_ms = age_ms + pause_after_ms;
	lease_touch(lease);
	if (lease->paused)
		lease_stored_update(lease);
	else
		lease->is_stored_outdated = true;

	AUTO_BUF struct buf result = { 0 };
	struct disk_wait *wait = NULL;
	msgpack_packer packer = wire_packer(&result);
	msgpack_pack_map(&packer, LEASE_TIME_COUNT);
	lease_pack_times(&packer, lease);
	disk_wait_add(&wait, lease_on_disk(lease));
	disk_wait_reply(
		&wait, call, &result,
		"the lease has its new times, and they are still being stored, but a restart "
		"before that ends would undo them");
}
