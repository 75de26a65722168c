/* poolmgr, unprivileged. Tells every host of one change. Trusts the hosts, and not Redis. */
#include "poolmgr/fleet/announce.h"

#include "base/text.h"
#include "poolmgr/fleet/rewrite.h"
#include "poolmgr/methods/snapshot_admin.h"
#include "poolmgr/sched/admission.h"
#include "protocol/pack.h"

/* It goes on if its client leaves: a change that only some hosts have is worse than a late one. */
struct announcement {
	struct announcer *announcer;
	struct call *call;
	struct buf result;
	struct change_effect here;
	struct survey survey;
	bool was_held, has_copies, has_missed_host;
	struct buf warnings; /* packed texts */
	size_t warning_count;
	uint64_t sequence; /* of the log, which must be stored before the reply */
	LIST_ENTRY(announcement) in_storing;
	struct deferred freeing;
};

static struct announcement *announcement_of(struct survey *survey)
{
	return CONTAINER_OF(survey, struct announcement, survey);
}

static bool is_deletion(const struct announcement *announcement)
{
	return announcement->here.change.kind != CHANGE_NAMED;
}

static void announcement_free(struct deferred *deferred)
{
	struct announcement *announcement = CONTAINER_OF(deferred, struct announcement, freeing);
	buf_free(&announcement->result);
	buf_free(&announcement->warnings);
	free(announcement);
}

static void warn(struct announcement *announcement, const char *text)
{
	msgpack_packer packer = wire_packer(&announcement->warnings);
	wire_pack_str(&packer, span_of(text));
	announcement->warning_count++;
}

static void reply(struct announcement *announcement)
{
	struct call *call = announcement->call;
	loop_defer(call->set->loop, &announcement->freeing, announcement_free);
	if (announcement->here.has_failed) {
		call_refuse(call, &announcement->here.failure);
		return;
	}
	if (is_deletion(announcement) && !announcement->was_held &&
	    !announcement->has_missed_host) {
		call_refusef(call, ERROR_UNKNOWN_SNAPSHOT,
			     "no host has snapshot \"%.*s\": `snapshots` lists yours",
			     QUOTED(call->request.snapshot));
		return;
	}
	if (is_deletion(announcement) && announcement->has_missed_host &&
	    announcement->announcer->changes->notes.has_failed)
		warn(announcement,
		     "this host cannot store the deletion for those that did not hear "
		     "of it: delete the snapshot again when they are back");
	(void)call_begin_result(call);
	rewrite_warnings(buf_span(&announcement->result), &announcement->warnings,
			 announcement->warning_count, &call->conn->out);
	call_finish(call);
}

void announcer_wake(struct announcer *announcer)
{
	for (struct announcement *each = LIST_FIRST(&announcer->storing), *next; each;
	     each = next) {
		next = LIST_NEXT(each, in_storing);
		if (each->sequence <= announcer->changes->notes.tried) {
			LIST_REMOVE(each, in_storing);
			reply(each);
		}
	}
}

static void conclude(struct announcement *announcement)
{
	struct changes *changes = announcement->announcer->changes;
	struct change change = announcement->here.change;
	if (announcement->here.pending > 0 || announcement->survey.is_waiting ||
	    announcement->survey.is_active)
		return;
	if (!is_deletion(announcement)) {
		reply(announcement);
		return;
	}
	if (announcement->has_copies || announcement->has_missed_host)
		change.kind = CHANGE_DELETED;
	/* Even if no host had it: one that has been down for long was neither asked nor missed. */
	changes_keep(changes, &change);
	const struct change *kept =
		change_log_find(&changes->log, change.tenant, span_of(change.id));
	announcement->sequence = kept && changes->notes.is_writing ? kept->sequence : 0;
	LIST_INSERT_HEAD(&announcement->announcer->storing, announcement, in_storing);
	announcer_wake(announcement->announcer);
}

static int send_change(struct survey *survey, struct peer_conn *peer, struct rpc_error *why)
{
	struct announcement *announcement = announcement_of(survey);
	AUTO_BUF struct buf request = { 0 };
	msgpack_packer packer = wire_packer(&request);
	changes_begin_request(announcement->announcer->changes, &packer);
	wire_pack_text(&packer, "tell");
	change_pack(&packer, &announcement->here.change);
	return survey_send(peer, &request, why);
}

static void on_missed(struct survey *survey, const char *host, const char *reason)
{
	struct announcement *announcement = announcement_of(survey);
	char text[512];
	(void)text_format(text, sizeof text, "%s%s may keep %s until it hears of this: %s",
			  host ? "host " : "another host", host ? host : "",
			  is_deletion(announcement) ? "the snapshot"
						    : "the name on an older snapshot",
			  reason);
	warn(announcement, text);
	announcement->has_missed_host |= host != NULL;
}

static void on_answered(struct survey *survey, const char *host, const struct wire_message *reply)
{
	struct announcement *announcement = announcement_of(survey);
	struct span error = wire_get_bytes(reply->error, "message");
	struct change later;
	char text[256];
	announcement->was_held |= wire_get_bool(reply->result, "held");
	announcement->has_copies |= wire_get_bool(reply->result, "has_copies");
	if (reply->error) {
		(void)text_format(text, sizeof text, "%.*s", (int)error.size, error.data);
		on_missed(survey, host, text);
	}
	if (is_deletion(announcement) || !change_read(wire_get(reply->result, "later"), &later))
		return;
	changes_apply(announcement->announcer->changes, &later, NULL);
	(void)text_format(text, sizeof text,
			  "the name belongs to snapshot %s on host %s, which is newer by its clock",
			  later.id, host);
	warn(announcement, text);
}

static void on_finished(struct survey *survey)
{
	conclude(announcement_of(survey));
}

static void on_applied(struct change_effect *effect)
{
	conclude(CONTAINER_OF(effect, struct announcement, here));
}

static struct change made_by(const struct call *call, struct change change)
{
	change.is_anonymous = !call->tenant->settings.name[0] && call->conn->caller.uid != 0;
	return change;
}

static struct announcement *start(struct announcer *announcer, struct call *call,
				  const struct change *change)
{
	static const struct survey_handlers handlers = { NULL, send_change, on_answered, on_missed,
							 on_finished };
	struct changes *changes = announcer->changes;
	struct announcement *announcement = calloc(1, sizeof *announcement);
	if (!announcement)
		return NULL;
	call->cancel = NULL;
	announcement->announcer = announcer;
	announcement->call = call;
	announcement->here.done = on_applied;
	changes_apply(changes, change, &announcement->here);
	announcement->was_held = announcement->here.was_held;
	announcement->has_copies = announcement->here.has_copies;
	bool is_sampled = discovery_is_sampled(discovery_status(changes->surveys->discovery));
	announcement->survey = (struct survey){ .set = changes->surveys,
						.handlers = &handlers,
						.purpose.is_root = true,
						.scope = is_sampled ? SURVEY_ROSTER : SURVEY_KNOWN,
						.feature = FEATURE_SNAPSHOTS };
	survey_start(&announcement->survey);
	return announcement;
}

void announce_name(struct announcer *announcer, struct call *call, const struct manifest *named,
		   struct buf *result)
{
	struct change change = made_by(call, change_of(named, CHANGE_NAMED));
	changes_keep(announcer->changes, &change);
	struct announcement *announcement = start(announcer, call, &change);
	if (!announcement) {
		call_refuse(call, &rpc_error_no_memory);
		return;
	}
	announcement->result = *result;
	*result = (struct buf){ 0 };
}

void announce_deletion(struct announcer *announcer, struct call *call,
		       const struct change *deletion)
{
	struct rpc_error why = rpc_error_no_memory;
	struct announcement *announcement = NULL;
	if (admission_hold(call, &why) == 0) {
		snapshot_admin_record_request(call, deletion->id);
		struct change change = made_by(call, *deletion);
		announcement = start(announcer, call, &change);
	}
	if (!announcement) {
		call_refuse(call, &why);
		return;
	}
	msgpack_packer packer = wire_packer(&announcement->result);
	msgpack_pack_map(&packer, 0);
}
