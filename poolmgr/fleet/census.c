/*
 * poolmgr, unprivileged. The rounds in which this host writes its record to Redis and reads others.
 * Trusts only what a signature covers: the sets are hints, which their readers tidy.
 */
#include "poolmgr/fleet/census.h"

#include "base/log.h"
#include "base/text.h"
#include "poolmgr/fleet/redis_link.h"
#include "poolmgr/fleet/timer.h"

#define WANT_LIFE_NS (30 * NS_PER_S)
#define COMPLAINT_PERIOD_NS (60 * NS_PER_S)
#define SET_TTL_MS "10000"

enum {
	MAX_WANTS = 64,  /* beyond it, the one asked for longest ago is dropped */
	MAX_READS = 256, /* records in a round; what is left over waits for its turn */
	KEY_NAME_BYTES = 3 * SETTINGS_NAME_BYTES,
};

static const struct {
	const char *word;
	const char *sample; /* how many of the set are read in a round */
} topics[] = {
	[TOPIC_FLEET] = { "hosts", "32" },
	[TOPIC_HOST] = { "host:", NULL },
	[TOPIC_POOL] = { "pool:", "4" },
	[TOPIC_TENANT] = { "tenant:", "64" },
};
_Static_assert(CENSUS_SAMPLE == 32, "the table above spells it out");

struct subject {
	enum topic topic;
	char name[SETTINGS_NAME_BYTES];
};

struct want {
	struct subject subject;
	uint64_t until_ns;
};

/* A subject in the round under way, and a record that is read because of it. */
struct query {
	struct census *census;
	struct subject subject;
};

struct read {
	const struct query *query;
	char host[SETTINGS_NAME_BYTES];
	char key[KEY_NAME_BYTES];
};

struct census {
	struct event_base *base;
	struct resolver *resolver;
	struct view *view;
	const struct census_handlers *handlers;
	void *owner;

	struct fleet_settings settings;
	struct keys keys;
	struct redis_link *link;
	struct event *timer;
	struct census_status status;
	bool outage_logged;
	uint64_t quiet_until_ns;
	struct want wants[MAX_WANTS];

	bool in_round;
	struct query queries[1 + MAX_WANTS];
	struct read reads[MAX_READS];
	size_t query_count, read_count;
	struct capacity own, other;
};

static struct span key_of(const struct census *census, enum topic topic, const char *name,
			  char key[KEY_NAME_BYTES])
{
	(void)text_format(key, KEY_NAME_BYTES, "%s:%s%s", census->settings.prefix,
			  topics[topic].word, name);
	return span_of(key);
}

/* Sends VERB, the subject's key and, unless it has no data, `argument`. */
static void command(struct census *census, const char *verb, const struct subject *subject,
		    struct span argument, redis_replied *replied, void *context)
{
	char key[KEY_NAME_BYTES];
	struct span words[] = { span_of(verb), key_of(census, subject->topic, subject->name, key),
				argument };
	redis_link_send(census->link, words, argument.data ? 3 : 2, replied, context);
}

static struct subject subject_of(enum topic topic, const char *name)
{
	struct subject subject = { .topic = topic };
	(void)text_format(subject.name, sizeof(subject.name), "%s", name);
	return subject;
}

static void complain(struct census *census, const char *host, const char *problem)
{
	uint64_t now_ns = clock_now_ns();
	if (now_ns < census->quiet_until_ns)
		return;
	census->quiet_until_ns = now_ns + COMPLAINT_PERIOD_NS;
	log_warning("fleet: the record of host %s in Redis %s", host, problem);
}

static const char *describe_rejection(int error)
{
	if (error == -EKEYREJECTED)
		return "has a wrong signature; give every host the same secret_file";
	if (error == -EPROTONOSUPPORT)
		return "is in a format that this release does not read";
	return "is malformed";
}

/* Returns whether the host belongs in the set through which it was found. */
static bool take_record(struct census *census, const struct read *read, const redisReply *value)
{
	if (value->type != REDIS_REPLY_STRING)
		return false;
	struct capacity *record = &census->other;
	int rc = capacity_decode((struct span){ value->str, value->len }, &census->keys, record);
	if (rc == 0 && strcmp(record->host, read->host) != 0)
		rc = -EBADMSG;
	if (rc < 0) {
		census->status.rejected_records++;
		complain(census, read->host, describe_rejection(rc));
		/* It may be good to hosts of another release, or with a newer secret. */
		return true;
	}

	if (strcmp(record->host, census->own.host) != 0)
		(void)view_update(census->view, record, clock_now_ns());
	const struct subject *subject = &read->query->subject;
	if (subject->topic == TOPIC_POOL)
		return capacity_find_pool(record, subject->name) != NULL;
	return subject->topic != TOPIC_TENANT || capacity_held(record, subject->name) > 0;
}

static void end_round(struct census *census)
{
	census->in_round = false;
	census->status.up = true;
	census->status.last_completed = census->status.rounds;
	if (census->outage_logged)
		log_info("fleet: Redis answers again");
	census->outage_logged = false;

	bool large = census_is_sampled(&census->status);
	timer_arm_ms(census->timer,
		     timer_jitter_ms(large ? CENSUS_LARGE_PERIOD_MS : CENSUS_SMALL_PERIOD_MS));
	census->handlers->refreshed(census->owner);
}

static void on_records(void *argument, const redisReply *reply)
{
	struct census *census = argument;
	bool fits = reply->type == REDIS_REPLY_ARRAY && reply->elements == census->read_count;
	for (size_t i = 0; fits && i < census->read_count; i++) {
		const struct read *read = &census->reads[i];
		const struct subject *subject = &read->query->subject;
		/* A live host adds itself again in its next round, so a race here is harmless. */
		if (!take_record(census, read, reply->element[i]) && subject->topic != TOPIC_HOST)
			command(census, "SREM", subject, span_of(read->host), NULL, NULL);
	}
	end_round(census);
}

/* The last reply of a round's first half. */
static void on_size(void *argument, const redisReply *reply)
{
	struct census *census = argument;
	bool is_count = reply->type == REDIS_REPLY_INTEGER && reply->integer >= 0;
	census->status.size = is_count ? (uint64_t)reply->integer : 0;
	if (census->read_count == 0) {
		end_round(census);
		return;
	}
	struct span words[1 + MAX_READS] = { span_of("MGET") };
	for (size_t i = 0; i < census->read_count; i++)
		words[1 + i] =
			key_of(census, TOPIC_HOST, census->reads[i].host, census->reads[i].key);
	redis_link_send(census->link, words, 1 + census->read_count, on_records, census);
}

static void plan_read(const struct query *query, struct span host)
{
	struct census *census = query->census;
	if (census->read_count == MAX_READS)
		return;
	struct read *read = &census->reads[census->read_count];
	read->query = query;
	if (capacity_copy_word(host, read->host, sizeof(read->host)))
		census->read_count++;
	else
		command(census, "SREM", &query->subject, host, NULL, NULL);
}

static void on_names(void *argument, const redisReply *reply)
{
	const struct query *query = argument;
	if (reply->type == REDIS_REPLY_ERROR) /* the key holds something that is not a set */
		command(query->census, "DEL", &query->subject, (struct span){ 0 }, NULL, NULL);
	if (reply->type != REDIS_REPLY_ARRAY)
		return;
	for (size_t i = 0; i < reply->elements; i++) {
		const redisReply *name = reply->element[i];
		if (name->type == REDIS_REPLY_STRING)
			plan_read(query, (struct span){ name->str, name->len });
	}
}

static void ask_about(struct census *census, struct subject subject)
{
	struct query *query = &census->queries[census->query_count++];
	*query = (struct query){ census, subject };
	const char *sample = topics[subject.topic].sample;
	if (sample)
		command(census, "SRANDMEMBER", &subject, span_of(sample), on_names, query);
	else
		plan_read(query, span_of(subject.name));
}

static void join(struct census *census, struct subject set)
{
	command(census, "SADD", &set, span_of(census->own.host), NULL, NULL);
	command(census, "PEXPIRE", &set, span_of(SET_TTL_MS), NULL, NULL);
}

/* Reads what was under this host's key before it is overwritten. */
static void on_own_record(void *argument, const redisReply *reply)
{
	struct census *census = argument;
	if (census->own.sequence > 1 && reply->type == REDIS_REPLY_STRING &&
	    capacity_decode((struct span){ reply->str, reply->len }, &census->keys,
			    &census->other) == 0 &&
	    census->other.boot != census->own.boot && census->status.up)
		complain(census, census->own.host,
			 "is also written by another daemon; give each its own [fleet] name");
}

static void publish(struct census *census)
{
	struct capacity *own = &census->own;
	census->handlers->survey(census->owner, own);
	own->sequence++;
	AUTO_BUF struct buf record = { 0 };
	if (capacity_encode(own, &census->keys, &record) < 0)
		return;

	char key[KEY_NAME_BYTES];
	char ttl[16];
	(void)text_format(ttl, sizeof(ttl), "%d", VIEW_RECORD_TTL_MS);
	struct span set[] = { span_of("SET"), key_of(census, TOPIC_HOST, own->host, key),
			      buf_span(&record), span_of("PX"), span_of(ttl) };
	redis_link_send(census->link, (struct span[]){ span_of("GET"), set[1] }, 2, on_own_record,
			census);
	redis_link_send(census->link, set, ARRAY_LEN(set), NULL, NULL);

	join(census, subject_of(TOPIC_FLEET, ""));
	if (!census_is_sampled(&census->status))
		return;
	for (size_t i = 0; i < own->pool_count; i++)
		join(census, subject_of(TOPIC_POOL, own->pools[i].name));
	for (size_t i = 0; i < own->tenant_count; i++)
		join(census, subject_of(TOPIC_TENANT, own->tenants[i].name));
}

static void start_round(void *owner)
{
	struct census *census = owner;
	event_del(census->timer);
	census->in_round = true;
	census->query_count = census->read_count = 0;
	census->status.rounds++;
	publish(census);

	struct subject fleet = subject_of(TOPIC_FLEET, "");
	ask_about(census, fleet);
	uint64_t now_ns = clock_now_ns();
	size_t first = random_u64() % MAX_WANTS;
	for (size_t i = 0; i < MAX_WANTS && census_is_sampled(&census->status); i++) {
		const struct want *want = &census->wants[(first + i) % MAX_WANTS];
		if (want->until_ns > now_ns)
			ask_about(census, want->subject);
	}
	command(census, "SCARD", &fleet, (struct span){ 0 }, on_size, census);
}

static void on_timer(evutil_socket_t fd, short what, void *census)
{
	(void)fd, (void)what;
	start_round(census);
}

static void forget_round(struct census *census)
{
	event_del(census->timer);
	census->in_round = false;
	census->status.up = false;
}

static void on_closed(void *owner, const char *reason)
{
	struct census *census = owner;
	forget_round(census);
	census->status.failures++;
	if (!census->outage_logged)
		log_warning(
			"fleet: cannot use Redis: %s. Serving without it and trying again; check "
			"the server and [fleet] redis",
			reason);
	census->outage_logged = true;
	census->handlers->refreshed(census->owner);
}

void census_want(struct census *census, enum topic topic, const char *name)
{
	struct want *slot = &census->wants[0];
	for (struct want *want = slot; want < census->wants + MAX_WANTS; want++) {
		if (want->subject.topic == topic && strcmp(want->subject.name, name) == 0) {
			slot = want;
			break;
		}
		if (want->until_ns < slot->until_ns)
			slot = want;
	}
	*slot = (struct want){ subject_of(topic, name), clock_now_ns() + WANT_LIFE_NS };
}

void census_hurry(struct census *census)
{
	if (census->status.up && !census->in_round)
		start_round(census);
}

const struct census_status *census_status(const struct census *census)
{
	return &census->status;
}

int census_local_host(const struct census *census, char *ret, size_t capacity)
{
	return census->link ? redis_link_local_host(census->link, ret, capacity) : -ENOTCONN;
}

int census_configure(struct census *census, const struct fleet_settings *settings,
		     const struct keys *keys)
{
	static const struct redis_handlers handlers = { start_round, on_closed };
	if (!census->link || strcmp(settings->redis, census->settings.redis) != 0) {
		struct redis_url url;
		int rc = redis_url_parse(settings->redis, &url);
		if (rc < 0)
			return rc;
		struct redis_link *link =
			redis_link_new(census->base, census->resolver, &url, &handlers, census);
		if (!link)
			return -ENOMEM;
		redis_link_free(census->link);
		census->link = link;
		forget_round(census);
	}
	census->settings = *settings;
	census->keys = *keys;
	return 0;
}

struct census *census_new(struct event_base *base, struct resolver *resolver, struct view *view,
			  const struct census_handlers *handlers, void *owner)
{
	struct census *census = calloc(1, sizeof(*census));
	struct event *timer = census ? evtimer_new(base, on_timer, census) : NULL;
	if (!timer) {
		free(census);
		return NULL;
	}
	census->base = base;
	census->resolver = resolver;
	census->view = view;
	census->handlers = handlers;
	census->owner = owner;
	census->timer = timer;
	census->own.boot = random_u64();
	return census;
}

void census_free(struct census *census)
{
	if (!census)
		return;
	redis_link_free(census->link);
	event_free(census->timer);
	free(census);
}
