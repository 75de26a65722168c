/* poolmgr; pure. The other hosts as this one last heard of them. Takes only verified records. */
#include "poolmgr/fleet/view.h"

struct member *view_find(const struct view *view, const char *host)
{
	for (size_t i = 0; i < view->count; i++)
		if (strcmp(view->members[i]->record.host, host) == 0)
			return view->members[i];
	return NULL;
}

static struct member *make_room(struct view *view)
{
	if (view->count < VIEW_MAX_MEMBERS) {
		struct member *member = malloc(sizeof(*member));
		if (member)
			view->members[view->count++] = member;
		return member;
	}
	struct member *oldest = view->members[0];
	for (size_t i = 1; i < view->count; i++)
		if (view->members[i]->heard_ns < oldest->heard_ns)
			oldest = view->members[i];
	return oldest;
}

int view_update(struct view *view, const struct capacity *record, uint64_t now_ns)
{
	struct member *member = view_find(view, record->host);
	bool same_process = member && member->record.boot == record->boot;
	if (same_process && record->sequence <= member->record.sequence)
		return 0;
	if (!member)
		member = make_room(view);
	if (!member)
		return -ENOMEM;

	member->record = *record;
	member->heard_ns = now_ns;
	member->sent = 0;
	if (!same_process)
		member->shunned_until_ns = 0;
	return 0;
}

size_t view_count_live(const struct view *view, uint64_t now_ns)
{
	size_t live = 0;
	for (size_t i = 0; i < view->count; i++)
		live += member_is_live(view->members[i], now_ns);
	return live;
}

bool view_knows_pool(const struct view *view, const char *pool)
{
	for (size_t i = 0; i < view->count; i++)
		if (capacity_find_pool(&view->members[i]->record, pool))
			return true;
	return false;
}

uint64_t view_held(const struct view *view, const char *tenant, uint64_t now_ns)
{
	uint64_t held = 0;
	for (size_t i = 0; i < view->count; i++)
		if (member_is_live(view->members[i], now_ns))
			held += capacity_held(&view->members[i]->record, tenant);
	return held;
}

void view_clear(struct view *view)
{
	while (view->count > 0)
		free(view->members[--view->count]);
}
