/* poolmgr; pure. Picks the host for a request: at random, weighted by room. */
#include "poolmgr/fleet/choice.h"

#include "base/text.h"

/* A host is drawn only from the best rank that has any. */
enum rank {
	RANK_UNFIT,
	RANK_SILENT,
	RANK_FULL,
	RANK_ROOMY
};

struct odds {
	enum rank rank;
	uint64_t weight;
};

enum {
	FULL_WEIGHT_SCALE = 1024
};

static bool was_tried(const struct choice *choice, const char *host)
{
	for (size_t i = 0; i < choice->try_count; i++)
		if (strcmp(choice->tried[i], host) == 0)
			return true;
	return false;
}

static struct odds weigh(const struct choice *choice, const struct member *member, uint64_t now_ns)
{
	const struct capacity *record = &member->record;
	const struct capacity_pool *pool = capacity_find_pool(record, choice->pool);
	const struct odds unfit = { RANK_UNFIT, 0 };
	if (!pool || !pool->serves || record->draining || !record->address[0] ||
	    now_ns < member->shunned_until_ns || was_tried(choice, record->host))
		return unfit;
	if (choice->is_local && memcmp(pool->digest, choice->digest, DIGEST_BYTES) != 0)
		return unfit;

	bool live = member_is_live(member, now_ns);
	if (live && pool->room > member->sent)
		return (struct odds){ RANK_ROOMY, pool->room - member->sent };
	if (choice->is_local)
		return unfit;
	if (!live)
		return (struct odds){ RANK_SILENT, 1 };

	/* The shorter its line for each slot, the likelier. */
	uint64_t line = min_u64(pool->figures[FIGURE_QUEUED], CAPACITY_MAX_COUNT) + member->sent;
	return (struct odds){ RANK_FULL, 1 + FULL_WEIGHT_SCALE * record->max_running / (line + 1) };
}

struct member *choice_pick(const struct choice *choice, const struct view *view, uint64_t now_ns,
			   uint64_t random)
{
	if (choice->try_count == CHOICE_MAX_TRIES)
		return NULL;

	struct odds odds[VIEW_MAX_MEMBERS];
	struct odds best = { RANK_UNFIT, 0 };
	for (size_t i = 0; i < view->count; i++) {
		odds[i] = weigh(choice, view->members[i], now_ns);
		if (odds[i].rank > best.rank)
			best = odds[i];
		else if (odds[i].rank == best.rank)
			best.weight += odds[i].weight;
	}
	if (best.weight == 0)
		return NULL;

	uint64_t ticket = random % best.weight;
	for (size_t i = 0; i < view->count; i++) {
		if (odds[i].rank != best.rank)
			continue;
		if (ticket < odds[i].weight)
			return view->members[i];
		ticket -= odds[i].weight;
	}
	return NULL;
}

void choice_note_try(struct choice *choice, const char *host)
{
	CHECK(choice->try_count < CHOICE_MAX_TRIES);
	(void)text_format(choice->tried[choice->try_count++], SETTINGS_NAME_BYTES, "%s", host);
}
