/* poolmgr. Our end of one zygote, and the slots that it builds sandboxes in. */
#include "poolmgr/pool/zygote.h"

#include "base/text.h"
#include "poolmgr/pool/sandbox_end.h"

static void take_news_of_sandbox(struct zygote *zygote, struct control_message *message)
{
	struct sandbox_set *sandboxes = zygote->set->teardown->sandboxes;
	const struct control *control = &message->control;
	struct sandbox *sandbox = sandbox_find(sandboxes, zygote->id, control->serial);
	bool is_over = !sandbox || sandbox->state == SLOT_DYING;
	if (sandbox && control->type == CONTROL_DIED)
		teardown_note_reaped(zygote->set->teardown, sandbox);
	if (is_over) {
		if (control->type == CONTROL_SANDBOX)
			teardown_latecomer(zygote->set->teardown, zygote->id, message);
		return;
	}
	if (control->type == CONTROL_SANDBOX) {
		if (!sandbox->attached && sandbox_attach(sandbox, message) < 0)
			sandboxes->handlers->failed(sandbox,
						    "out of file descriptors: raise the daemon's "
						    "limit (LimitNOFILE), or lower the pool's max");
	} else if (sandbox->state != SLOT_LEASED && sandbox->state != SLOT_STOCK) {
		/* A leased one's channel ends too, after all that it had to say. */
		char reason[sizeof control->text];
		(void)text_format(reason, sizeof reason, "%s",
				  control->type == CONTROL_FAILED ? control->text
								  : "its init died before use");
		sandbox_drain_channels(sandbox);
		if (sandbox->state != SLOT_DYING)
			sandboxes->handlers->failed(sandbox, reason);
	}
}

static void on_message(struct control_link *link, struct control_message *message)
{
	struct zygote *zygote = CONTAINER_OF(link, struct zygote, link);
	switch (message->control.type) {
	case CONTROL_UP:
		if (zygote->state != ZYGOTE_STARTING)
			break;
		zygote->state = ZYGOTE_UP;
		zygote->takes = message->control.value;
		zygote->since_ns = clock_now_ns();
		zygote->set->handlers->up(zygote, message->control.text);
		break;
	case CONTROL_OUTDATED:
		zygote->set->handlers->outdated(zygote, message->control.text);
		break;
	case CONTROL_BROKEN:
		zygote->set->handlers->failed(zygote, message->control.text, false);
		break;
	case CONTROL_SANDBOX:
	case CONTROL_FAILED:
	case CONTROL_DIED:
		take_news_of_sandbox(zygote, message);
		break;
	default:
		break;
	}
}

static void on_end(struct control_link *link)
{
	struct zygote *zygote = CONTAINER_OF(link, struct zygote, link);
	zygote->set->handlers->failed(zygote, "its zygote ended", true);
}

struct zygote *zygote_request(struct zygote_set *set, const struct pool_settings *settings,
			      uint32_t index)
{
	uint32_t slot_count = (uint32_t)settings->max;
	struct zygote *zygote = calloc(1, sizeof *zygote + slot_count * sizeof(uint32_t));
	struct control want = { .type = CONTROL_WANT_ZYGOTE,
				.serial = ++set->last_tag,
				.slot = index,
				.value = set->generation };
	if (!zygote || control_link_send(set->supervisor, &want, NULL, 0) < 0) {
		free(zygote);
		return NULL;
	}
	zygote->set = set;
	zygote->settings = settings;
	zygote->link = (struct control_link){ .fd = -1, .received = on_message, .ended = on_end };
	zygote->tag = want.serial;
	zygote->since_ns = clock_now_ns();
	zygote->isolation = settings->isolation;
	zygote->scratch_bytes = settings->standard.of[LIMIT_SCRATCH];
	zygote->slot_count = slot_count;
	while (zygote->free_count < slot_count)
		zygote_return_slot(zygote, slot_count - 1 - zygote->free_count);
	return zygote;
}

void zygote_open(struct zygote *zygote, struct control_message *message)
{
	const struct control *control = &message->control;
	if (message->fd_count == 0) {
		zygote->set->handlers->failed(
			zygote, control->text[0] ? control->text : "out of file descriptors",
			false);
		return;
	}
	zygote->id = control->zygote;
	zygote->state = ZYGOTE_STARTING;
	control_link_open(&zygote->link, zygote->set->teardown->sandboxes->loop->base,
			  fd_move(&message->fds[0]));
}

/* Our jail lets descriptors go to the scrubber alone. fds[0] is the zygote's socket. */
static int relay(struct zygote *zygote, const struct control *order, const int *fds, size_t count)
{
	zygote->has_relayed = true;
	return control_link_send(&zygote->set->teardown->scrubber, order, fds, count);
}

struct sandbox *zygote_make(struct zygote *zygote, const struct make *how)
{
	uint64_t with = 0;
	int fds[3] = { zygote->link.fd };
	size_t count = 1;
	if (how->image_fd >= 0 && (zygote->takes & MAKE_WITH_IMAGE)) {
		with |= MAKE_WITH_IMAGE;
		fds[count++] = how->image_fd;
	}
	if (how->tree_fd >= 0 && (zygote->takes & MAKE_WITH_TREE)) {
		with |= MAKE_WITH_TREE;
		fds[count++] = how->tree_fd;
	}
	CHECK(zygote->free_count > 0);
	struct sandbox *sandbox = sandbox_new(zygote->set->teardown->sandboxes, zygote->id);
	if (!sandbox)
		return NULL;
	struct control make = { .type = CONTROL_MAKE,
				.zygote = zygote->id,
				.serial = sandbox->by_serial.id,
				.slot = zygote->free_slots[zygote->free_count - 1],
				.value = with | (how->hurry ? MAKE_HURRY : 0) |
					 (how->is_next ? MAKE_NEXT : 0) };
	if ((with ? relay(zygote, &make, fds, count)
		  : control_link_send(&zygote->link, &make, NULL, 0)) < 0) {
		sandbox_free(sandbox);
		return NULL;
	}
	zygote->free_count--;
	sandbox->zygote = zygote;
	sandbox->slot = make.slot;
	sandbox->made_with = with;
	sandbox->pool = zygote->settings;
	sandbox->isolation = zygote->isolation;
	sandbox->scratch_bytes = zygote->scratch_bytes;
	return sandbox;
}

void zygote_return_slot(struct zygote *zygote, uint32_t slot)
{
	CHECK(zygote->free_count < zygote->slot_count);
	zygote->free_slots[zygote->free_count++] = slot;
}

void zygote_retire(struct zygote *zygote)
{
	if (zygote->state == ZYGOTE_RETIRED)
		return;
	zygote->state = ZYGOTE_RETIRED;
	/* If this is lost, the template only stays until the zygote goes. */
	const struct control retire = { .type = CONTROL_RETIRE };
	if (zygote->has_relayed) /* or it could overtake a MAKE */
		(void)relay(zygote, &retire, &zygote->link.fd, 1);
	else
		(void)control_link_send(&zygote->link, &retire, NULL, 0);
}

void zygote_free(struct zygote *zygote)
{
	control_link_close(&zygote->link);
	free(zygote);
}
