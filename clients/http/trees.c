/* sandpool http, unprivileged. It looks at none of a tar's bytes, which may be hostile either way.
 */
#include "clients/http/trees.h"

#include "clients/http/native_params.h"
#include "clients/http/relay.h"

#include <inttypes.h>
#include <sys/random.h>

struct tree {
	json_t *params;
	struct relay relay;
	uint64_t offset;
	bool is_sending, is_last;
};

static void tree_free(void *state)
{
	struct tree *tree = state;
	json_decref(tree->params);
	free(tree);
}

/* The link owns the upload or the stream, so a client that hangs up leaves neither behind. */
static struct tree *begin(struct exchange *exchange)
{
	json_auto_t *params = native_params(exchange);
	if (!params)
		return NULL;
	const char *key;
	json_t *value;
	json_object_foreach(params, key, value) {
		if (strcmp(key, "lease") != 0 && strcmp(key, "path") != 0) {
			exchange_refuse(exchange, HTTP_BADREQUEST,
					"unknown key \"%.64s\"; a tree takes only path", key);
			return NULL;
		}
	}
	struct tree *tree = calloc(1, sizeof *tree);
	if (!tree) {
		exchange_fail(exchange, async_link_explain(-ENOMEM));
		return NULL;
	}
	if (!json_object_get(params, "path"))
		json_object_set_new(params, "path", json_string("."));
	json_object_set_new(params, "archive", json_string("tar"));
	json_object_set_new(params, "wait", json_false());
	tree->params = json_incref(params);
	exchange->state = tree;
	exchange->free_state = tree_free;
	exchange_keep_link(exchange);
	return tree;
}

static void send_piece(struct exchange *exchange);

static void on_piece_taken(struct exchange *exchange, const msgpack_object *result)
{
	struct tree *tree = exchange->state;
	tree->is_sending = false;
	if (tree->is_last)
		exchange_reply(exchange, HTTP_OK, convert_to_json(result));
	else
		send_piece(exchange);
}

/* The next piece arrives while this one is unpacked. */
static void send_piece(struct exchange *exchange)
{
	struct tree *tree = exchange->state;
	json_t *piece;
	if (tree->is_sending || !exchange_take_piece(exchange, &tree->offset, &piece))
		return;
	json_object_update(piece, tree->params);
	tree->is_sending = true;
	tree->is_last = request_body_has_ended(exchange->request);
	exchange_call(exchange, "put", piece, on_piece_taken);
}

/* An empty first piece shows whether the lease and the folder will do, before the body is sent. */
static void on_upload_begun(struct exchange *exchange, const msgpack_object *result)
{
	(void)result;
	exchange->on_body = send_piece;
	request_stream_body(exchange->request);
	send_piece(exchange);
}

void trees_put(struct exchange *exchange)
{
	struct tree *tree = begin(exchange);
	if (!tree)
		return;
	uint64_t name;
	CHECK(getrandom(&name, sizeof name, 0) == sizeof name);
	json_object_set_new(tree->params, "upload", json_sprintf("http-%016" PRIx64, name));
	json_t *piece = json_pack("{s:s,s:b}", "data", "", "more", true);
	json_object_update(piece, tree->params);
	exchange_call(exchange, "put", piece, on_upload_begun);
}

static void pump(struct exchange *exchange)
{
	relay_pump(&((struct tree *)exchange->state)->relay);
}

static void on_opened(struct exchange *exchange, const msgpack_object *result)
{
	struct tree *tree = exchange->state;
	exchange_add_header(exchange, "Content-Type", "application/x-tar");
	exchange_add_header(exchange, "X-Content-Type-Options", "nosniff");
	exchange_begin_reply(exchange, HTTP_OK, REQUEST_UNKNOWN_SIZE);
	exchange->on_drained = pump;
	tree->relay = (struct relay){ .on_data = relay_into_reply, .on_error = exchange_break_off };
	relay_start(&tree->relay, exchange, json_object_get(tree->params, "lease"), result,
		    span_of(""));
}

void trees_get(struct exchange *exchange)
{
	struct tree *tree = exchange_require_chunks(exchange) ? begin(exchange) : NULL;
	if (!tree)
		return;
	json_object_set_new(tree->params, "stream", json_true());
	exchange_call(exchange, "get", json_incref(tree->params), on_opened);
}
