/* sandpool http, unprivileged. Asks each interpreter for its version, inside a sandbox. */
#include "clients/http/versions.h"

#include "base/clock.h"

/* An upgrade shows within this time. */
#define KEEP_NS (600 * NS_PER_S)
#define UNKNOWN "0.0.0"
enum {
	MAX_VERSION_BYTES = 32
};

struct inquiry {
	json_t *wanted; /* the first is the one being asked */
	void (*then)(struct exchange *);
};

static void inquiry_free(void *state)
{
	struct inquiry *inquiry = state;
	json_decref(inquiry->wanted);
	free(inquiry);
}

const char *versions_get(const struct exchange *exchange, const char *language)
{
	json_t *version = json_object_get(exchange->server->versions, language);
	return version ? json_string_value(version) : UNKNOWN;
}

static void ask_next(struct exchange *exchange);

static void on_version(struct exchange *exchange, const msgpack_object *result)
{
	struct inquiry *inquiry = exchange->state;
	void *first = json_object_iter(inquiry->wanted);
	struct span text = wire_get_bytes(result, "stdout");
	size_t size = 0;
	while (size < min_u64(text.size, MAX_VERSION_BYTES) &&
	       (text.data[size] == '.' || (text.data[size] >= '0' && text.data[size] <= '9')))
		size++;
	if (size > 0)
		json_object_set_new(exchange->server->versions, json_object_iter_key(first),
				    json_stringn(text.data, size));
	json_object_del(inquiry->wanted, json_object_iter_key(first));
	ask_next(exchange);
}

/* One broken pool must not hide the others. */
static void on_error(struct exchange *exchange, const struct async_error *error)
{
	(void)error;
	on_version(exchange, NULL);
}

static void ask_next(struct exchange *exchange)
{
	struct inquiry *inquiry = exchange->state;
	for (void *first; (first = json_object_iter(inquiry->wanted));) {
		const char *name = json_object_iter_key(first);
		const struct language *language = languages_standard(name);
		if (language && !json_object_get(exchange->server->versions, name)) {
			exchange_call(exchange, "run",
				      json_pack("{s:O,s:s}", "pool", json_object_iter_value(first),
						"code", language->version_code),
				      on_version);
			return;
		}
		json_object_del(inquiry->wanted, name);
	}
	void (*then)(struct exchange *) = inquiry->then;
	inquiry_free(inquiry);
	exchange->state = NULL;
	exchange->free_state = NULL;
	exchange->on_error = NULL;
	then(exchange);
}

void versions_learn(struct exchange *exchange, json_t *wanted, void (*then)(struct exchange *))
{
	struct server *server = exchange->server;
	if (clock_now_ns() >= server->versions_expiry_ns) {
		json_object_clear(server->versions);
		server->versions_expiry_ns = clock_now_ns() + KEEP_NS;
	}
	struct inquiry *inquiry = malloc(sizeof *inquiry);
	if (!inquiry) {
		json_decref(wanted);
		exchange_fail(exchange, async_link_explain(-ENOMEM));
		return;
	}
	*inquiry = (struct inquiry){ wanted, then };
	exchange->state = inquiry;
	exchange->free_state = inquiry_free;
	exchange->on_error = json_object_size(wanted) > 1 ? on_error : NULL;
	ask_next(exchange);
}
