/* sandpool http, unprivileged. It looks at none of a snapshot's bytes, which may be hostile. */
#include "clients/http/snapshots.h"

#include "clients/http/native_params.h"

struct transfer {
	json_t *id;
	uint64_t offset;
	bool is_calling, is_last;
};

static void send_result(struct exchange *exchange, const msgpack_object *result)
{
	exchange_reply(exchange, HTTP_OK, convert_to_json(result));
}

/* One with no name that was taken as its client hung up would stay for ever, known to nobody. */
static void delete_unseen(struct exchange *exchange, const msgpack_object *result)
{
	json_t *id = convert_to_json(wire_get(result, "snapshot"));
	exchange_call(exchange, "delete_snapshot", json_pack("{s:o}", "snapshot", id), NULL);
}

void snapshots_take(struct exchange *exchange)
{
	json_auto_t *params = native_params_with_body(exchange);
	if (!params)
		return;
	if (json_is_true(json_object_get(params, "temporary"))) {
		exchange_refuse(exchange, HTTP_BADREQUEST,
				"over HTTP no connection can own a snapshot: give `ttl_ms` in the "
				"place of `temporary`");
		return;
	}
	if (!json_request_get(params, "name"))
		exchange->on_unseen = delete_unseen;
	exchange_call(exchange, "snapshot", json_incref(params), send_result);
}

static void transfer_free(void *state)
{
	struct transfer *transfer = state;
	json_decref(transfer->id);
	free(transfer);
}

/* The request's parameters; or NULL. The link owns the transfer, so a hang-up leaves none. */
static json_t *begin(struct exchange *exchange)
{
	static const char *const our_keys[] = { "transfer", "offset", "more", "discard", "data" };
	json_auto_t *params = native_params(exchange);
	if (!params)
		return NULL;
	for (size_t i = 0; i < ARRAY_LEN(our_keys); i++)
		if (json_object_get(params, our_keys[i])) {
			exchange_refuse(exchange, HTTP_BADREQUEST,
					"unknown key \"%s\": here a snapshot moves whole",
					our_keys[i]);
			return NULL;
		}
	exchange->state = calloc(1, sizeof(struct transfer));
	if (!exchange->state) {
		exchange_fail(exchange, async_link_explain(-ENOMEM));
		return NULL;
	}
	exchange->free_state = transfer_free;
	exchange_keep_link(exchange);
	return json_incref(params);
}

static json_t *next_piece(struct transfer *transfer)
{
	transfer->is_calling = true;
	return json_pack("{s:O,s:I}", "transfer", transfer->id, "offset",
			 (json_int_t)transfer->offset);
}

static void on_piece_read(struct exchange *exchange, const msgpack_object *result);

static void read_piece(struct exchange *exchange)
{
	struct transfer *transfer = exchange->state;
	if (!transfer->is_calling && request_unsent_bytes(exchange->request) < REQUEST_WINDOW_BYTES)
		exchange_call(exchange, "export_snapshot", next_piece(transfer), on_piece_read);
}

static void on_piece_read(struct exchange *exchange, const msgpack_object *result)
{
	struct transfer *transfer = exchange->state;
	struct span data = wire_get_bytes(result, "data");
	request_write(exchange->request, data);
	transfer->offset += data.size;
	transfer->is_calling = false;
	if (wire_get_bool(result, "more"))
		read_piece(exchange);
	else
		exchange_end_reply(exchange, true);
}

static void on_export_begun(struct exchange *exchange, const msgpack_object *result)
{
	struct transfer *transfer = exchange->state;
	transfer->id = convert_to_json(wire_get(result, "transfer"));
	exchange_add_header(exchange, "Content-Type", "application/octet-stream");
	exchange_add_header(exchange, "X-Content-Type-Options", "nosniff");
	exchange_begin_reply(exchange, HTTP_OK, wire_get_uint(result, "size", 0));
	exchange->on_drained = read_piece;
	exchange->on_error = exchange_break_off;
	on_piece_read(exchange, result);
}

void snapshots_export(struct exchange *exchange)
{
	json_t *params = begin(exchange);
	if (params)
		exchange_call(exchange, "export_snapshot", params, on_export_begun);
}

static void send_piece(struct exchange *exchange);

static void on_piece_taken(struct exchange *exchange, const msgpack_object *result)
{
	struct transfer *transfer = exchange->state;
	transfer->is_calling = false;
	if (transfer->is_last)
		send_result(exchange, result);
	else
		send_piece(exchange);
}

/* The next piece arrives while this one is stored. */
static void send_piece(struct exchange *exchange)
{
	struct transfer *transfer = exchange->state;
	json_t *piece;
	if (transfer->is_calling || !exchange_take_piece(exchange, &transfer->offset, &piece))
		return;
	json_object_set(piece, "transfer", transfer->id);
	transfer->is_calling = true;
	transfer->is_last = request_body_has_ended(exchange->request);
	exchange_call(exchange, "import_snapshot", piece, on_piece_taken);
}

static void on_import_begun(struct exchange *exchange, const msgpack_object *result)
{
	struct transfer *transfer = exchange->state;
	transfer->id = convert_to_json(wire_get(result, "transfer"));
	exchange->on_body = send_piece;
	request_stream_body(exchange->request);
	send_piece(exchange);
}

/* An empty first piece shows whether the parameters will do, before the body is sent. */
void snapshots_import(struct exchange *exchange)
{
	json_t *params = begin(exchange);
	if (!params)
		return;
	json_object_update_new(params, json_pack("{s:s,s:b}", "data", "", "more", true));
	exchange_call(exchange, "import_snapshot", params, on_import_begun);
}
