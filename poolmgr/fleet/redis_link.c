/*
 * poolmgr, unprivileged. One connection to Redis, which is not trusted. hiredis 0.14 brings no
 * deadline, no reconnection and no bound on a reply, so they are here.
 */
#include "poolmgr/fleet/redis_link.h"

#include "base/text.h"
#include "poolmgr/fleet/capacity.h"
#include "poolmgr/fleet/timer.h"

#include <hiredis/async.h>
#include <netdb.h>

enum {
	DEADLINE_MS = 2000, /* to connect, and to answer all that has been asked */
	FIRST_BACK_OFF_MS = 100,
	MAX_BACK_OFF_MS = 1000,
	MAX_PENDING = 2048,
	MAX_UNPARSED_BYTES = 1 << 20,
};

struct pending {
	redis_replied *replied;
	void *argument;
};

struct redis_link {
	struct event_base *base;
	struct resolver *resolver;
	struct redis_url url;
	const struct redis_handlers *handlers;
	void *owner;

	struct lookup *lookup;
	redisAsyncContext *context;
	struct event *readable, *writable;
	struct event *deadline, *retry;
	uint64_t back_off_ms;
	char failure[256]; /* if set, the connection is dropped when `deadline` fires */

	redisReplyObjectFunctions plain, bounded;
	struct pending pending[MAX_PENDING]; /* a ring */
	size_t first_pending, pending_count;
};

/* Freeing a context from inside hiredis's callbacks is not safe, so the timer does it. */
static void fail(struct redis_link *link, const char *reason)
{
	if (link->failure[0])
		return;
	(void)text_format(link->failure, sizeof(link->failure), "%s", *reason ? reason : "failed");
	event_active(link->deadline, EV_TIMEOUT, 0);
}

static void drop(struct redis_link *link)
{
	lookup_abandon(link->lookup);
	link->lookup = NULL;
	if (link->context)
		redisAsyncFree(link->context);
	link->pending_count = 0;
}

static void on_deadline(evutil_socket_t fd, short what, void *argument)
{
	(void)fd, (void)what;
	struct redis_link *link = argument;
	fail(link, "no answer in time");
	drop(link);
	event_del(link->deadline);

	timer_arm_ms(link->retry, timer_jitter_ms(link->back_off_ms));
	link->back_off_ms = min_u64(2 * link->back_off_ms, MAX_BACK_OFF_MS);
	link->handlers->closed(link->owner, link->failure);
}

/*
 * hiredis aborts on a reply that nothing asked for, and allocates for any count that an array
 * declares. These stand before its reply builders, where NULL ends the connection.
 */
static struct redis_link *if_expected(const redisReadTask *task, bool is_sane)
{
	struct redis_link *link = task->privdata;
	if (link->pending_count > 0 && is_sane)
		return link;
	fail(link, "it sent a reply that fits no command");
	return NULL;
}

static void *create_string(const redisReadTask *task, char *text, size_t size)
{
	struct redis_link *link = if_expected(task, true);
	size_t kept = size > CAPACITY_MAX_BYTES ? 0 : size;
	return link ? link->plain.createString(task, text, kept) : NULL;
}

#if HIREDIS_MAJOR >= 1
static void *create_array(const redisReadTask *task, size_t count)
#else
static void *create_array(const redisReadTask *task, int count)
#endif
{
	struct redis_link *link = if_expected(task, !task->parent && count <= REDIS_MAX_ELEMENTS);
	return link ? link->plain.createArray(task, count) : NULL;
}

static void *create_integer(const redisReadTask *task, long long value)
{
	struct redis_link *link = if_expected(task, true);
	return link ? link->plain.createInteger(task, value) : NULL;
}

static void *create_nil(const redisReadTask *task)
{
	struct redis_link *link = if_expected(task, true);
	return link ? link->plain.createNil(task) : NULL;
}

#if HIREDIS_MAJOR >= 1
/* These types belong to RESP3, which is never asked for. */
static void *refuse_double(const redisReadTask *task, double value, char *text, size_t size)
{
	(void)value, (void)text, (void)size;
	return if_expected(task, false);
}

static void *refuse_bool(const redisReadTask *task, int value)
{
	(void)value;
	return if_expected(task, false);
}
#endif

static void bound_replies(struct redis_link *link, redisReader *reader)
{
	link->plain = link->bounded = *reader->fn;
	link->bounded.createString = create_string;
	link->bounded.createArray = create_array;
	link->bounded.createInteger = create_integer;
	link->bounded.createNil = create_nil;
#if HIREDIS_MAJOR >= 1
	link->bounded.createDouble = refuse_double;
	link->bounded.createBool = refuse_bool;
#endif
	reader->fn = &link->bounded;
	reader->privdata = link;
}

static void on_ready(evutil_socket_t fd, short what, void *argument)
{
	(void)fd;
	struct redis_link *link = argument;
	if (link->context->c.reader->len > MAX_UNPARSED_BYTES)
		fail(link, "it sent too large a reply");
	else if (what & EV_READ)
		redisAsyncHandleRead(link->context);
	else
		redisAsyncHandleWrite(link->context);
}

static void watch_reads(void *link)
{
	event_add(((struct redis_link *)link)->readable, NULL);
}

static void watch_writes(void *link)
{
	event_add(((struct redis_link *)link)->writable, NULL);
}

static void ignore_writes(void *link)
{
	event_del(((struct redis_link *)link)->writable);
}

/* hiredis calls this whenever it frees the context, whoever asked. */
static void on_context_freed(void *argument)
{
	struct redis_link *link = argument;
	fail(link, link->context->err ? link->context->errstr : "the connection was closed");
	event_del(link->readable);
	event_del(link->writable);
	link->context = NULL;
}

static void attach(struct redis_link *link, redisAsyncContext *context)
{
	link->context = context;
	evutil_make_socket_closeonexec(context->c.fd);
	event_assign(link->readable, link->base, context->c.fd, EV_READ | EV_PERSIST, on_ready,
		     link);
	event_assign(link->writable, link->base, context->c.fd, EV_WRITE | EV_PERSIST, on_ready,
		     link);
	context->ev.data = link;
	context->ev.addRead = watch_reads;
	context->ev.addWrite = watch_writes;
	context->ev.delWrite = ignore_writes;
	context->ev.cleanup = on_context_freed;
	bound_replies(link, context->c.reader);
}

static void fail_with_error(struct redis_link *link, const redisReply *error)
{
	/* An error about an unknown command quotes its arguments, and AUTH's are secret. */
	bool tells_password = link->url.password[0] && strstr(error->str, "AUTH") &&
			      strstr(error->str, "unknown command");
	fail(link, tells_password ? "it does not know AUTH" : error->str);
}

static void on_reply(redisAsyncContext *context, void *answer, void *argument)
{
	(void)context;
	struct redis_link *link = argument;
	const redisReply *reply = answer;
	if (!reply)
		return;

	struct pending pending = link->pending[link->first_pending];
	link->first_pending = (link->first_pending + 1) % MAX_PENDING;
	link->pending_count--;
	if (reply->type == REDIS_REPLY_ERROR && strncmp(reply->str, "WRONGTYPE", 9) != 0)
		fail_with_error(link, reply);
	if (link->failure[0])
		return;

	if (link->pending_count == 0) {
		event_del(link->deadline);
		link->back_off_ms = FIRST_BACK_OFF_MS;
	}
	if (pending.replied)
		pending.replied(pending.argument, reply);
}

void redis_link_send(struct redis_link *link, const struct span *words, size_t count,
		     redis_replied *replied, void *argument)
{
	CHECK(count <= REDIS_MAX_ELEMENTS);
	if (link->failure[0] || !link->context)
		return;

	const char *texts[REDIS_MAX_ELEMENTS];
	size_t sizes[REDIS_MAX_ELEMENTS];
	for (size_t i = 0; i < count; i++) {
		texts[i] = words[i].data;
		sizes[i] = words[i].size;
	}
	if (link->pending_count == MAX_PENDING ||
	    redisAsyncCommandArgv(link->context, on_reply, link, (int)count, texts, sizes) != 0) {
		fail(link, "too many commands are unanswered");
		return;
	}
	if (link->pending_count == 0)
		timer_arm_ms(link->deadline, DEADLINE_MS);
	size_t slot = (link->first_pending + link->pending_count++) % MAX_PENDING;
	link->pending[slot] = (struct pending){ replied, argument };
}

static void log_in(struct redis_link *link)
{
	const struct redis_url *url = &link->url;
	struct span words[3] = { span_of("AUTH") };
	size_t count = 1;
	if (url->user[0])
		words[count++] = span_of(url->user);
	words[count++] = span_of(url->password);
	if (url->user[0] || url->password[0])
		redis_link_send(link, words, count, NULL, NULL);

	char number[16];
	(void)text_format(number, sizeof(number), "%u", url->database);
	struct span select[] = { span_of("SELECT"), span_of(number) };
	if (url->database != 0)
		redis_link_send(link, select, ARRAY_LEN(select), NULL, NULL);
}

/* Commands wait in hiredis until the connection is made. */
static void start_using(struct redis_link *link, redisAsyncContext *context)
{
	if (!context) {
		fail(link, strerror(ENOMEM));
	} else if (context->err) {
		fail(link, context->errstr);
		redisAsyncFree(context);
	} else {
		attach(link, context);
		log_in(link);
		link->handlers->opened(link->owner);
	}
}

static void on_resolved(void *owner, const struct evutil_addrinfo *address)
{
	struct redis_link *link = owner;
	link->lookup = NULL;
	/* hiredis resolves what it is given, and blocks unless that is a number. */
	char number[NI_MAXHOST];
	if (address && getnameinfo(address->ai_addr, address->ai_addrlen, number, sizeof(number),
				   NULL, 0, NI_NUMERICHOST) == 0)
		start_using(link, redisAsyncConnect(number, link->url.tcp.port));
	else
		fail(link, "its name has no address");
}

static void on_retry(evutil_socket_t fd, short what, void *argument)
{
	(void)fd, (void)what;
	struct redis_link *link = argument;
	link->failure[0] = '\0';
	timer_arm_ms(link->deadline, DEADLINE_MS);
	if (link->url.path[0])
		start_using(link, redisAsyncConnectUnix(link->url.path));
	else
		link->lookup = lookup_start(link->resolver, &link->url.tcp, on_resolved, link);
}

int redis_link_local_host(const struct redis_link *link, char *ret, size_t capacity)
{
	if (!link->context || link->url.path[0])
		return -EAFNOSUPPORT;
	struct sockaddr_storage local;
	socklen_t size = sizeof(local);
	if (getsockname(link->context->c.fd, (struct sockaddr *)&local, &size) < 0)
		return -errno;
	int rc = getnameinfo((struct sockaddr *)&local, size, ret, (socklen_t)capacity, NULL, 0,
			     NI_NUMERICHOST);
	return rc == 0 ? 0 : -EINVAL;
}

struct redis_link *redis_link_new(struct event_base *base, struct resolver *resolver,
				  const struct redis_url *url,
				  const struct redis_handlers *handlers, void *owner)
{
	struct redis_link *link = calloc(1, sizeof(*link));
	if (!link)
		return NULL;
	link->base = base;
	link->resolver = resolver;
	link->url = *url;
	link->handlers = handlers;
	link->owner = owner;
	link->back_off_ms = FIRST_BACK_OFF_MS;
	link->readable = event_new(base, -1, 0, on_ready, link);
	link->writable = event_new(base, -1, 0, on_ready, link);
	link->deadline = evtimer_new(base, on_deadline, link);
	link->retry = evtimer_new(base, on_retry, link);
	if (!link->readable || !link->writable || !link->deadline || !link->retry) {
		redis_link_free(link);
		return NULL;
	}
	timer_arm_ms(link->retry, 0);
	return link;
}

void redis_link_free(struct redis_link *link)
{
	if (!link)
		return;
	drop(link);
	struct event *events[] = { link->readable, link->writable, link->deadline, link->retry };
	for (size_t i = 0; i < ARRAY_LEN(events); i++)
		if (events[i])
			event_free(events[i]);
	free(link);
}
