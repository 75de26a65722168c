/* Any client. Pure. MessagePack to and from JSON, without losing bytes. Trusts neither side. */
#include "clients/common/convert.h"

#include "base/text.h"

#include <ctype.h>
#include <limits.h>
#include <math.h>
#include <openssl/evp.h>

json_t *convert_text(struct span bytes)
{
	if (text_is_utf8(bytes))
		return json_stringn_nocheck(bytes.size ? bytes.data : "", bytes.size);
	AUTO_BUF struct buf mended = { 0 };
	text_append_utf8(&mended, bytes);
	return mended.failed ? NULL : json_stringn_nocheck(mended.data, mended.size);
}

json_t *convert_base64(struct span bytes)
{
	AUTO_FREE unsigned char *text =
		bytes.size < INT_MAX / 2 ? malloc(bytes.size / 3 * 4 + 5) : NULL;
	if (!text)
		return NULL;
	int size = EVP_EncodeBlock(text, (const unsigned char *)bytes.data, (int)bytes.size);
	return json_stringn_nocheck((const char *)text, (size_t)size);
}

struct span convert_span(const json_t *string)
{
	if (!json_is_string(string))
		return span_of("");
	return (struct span){ json_string_value(string), json_string_length(string) };
}

int convert_decode_base64(struct span text, struct buf *out)
{
	/* OpenSSL takes only whole groups of the standard alphabet, and lets "=" stand anywhere. */
	AUTO_FREE unsigned char *digits = text.size < INT_MAX / 2 ? malloc(text.size + 4) : NULL;
	if (!digits)
		return -ENOMEM;
	size_t count = 0;
	bool padded = false;
	for (size_t i = 0; i < text.size; i++) {
		unsigned char c = (unsigned char)text.data[i];
		padded |= c == '=';
		if (c == '=' || isspace(c))
			continue;
		if (padded || c == '\0' || !(isalnum(c) || strchr("+/-_", c)))
			return -EINVAL;
		digits[count++] = c == '-' ? '+' : c == '_' ? '/' : c;
	}
	if (count % 4 == 1)
		return -EINVAL;

	size_t size = count * 3 / 4;
	while (count % 4 != 0)
		digits[count++] = 'A';
	char *room = buf_reserve(out, count + 1);
	if (!room)
		return -ENOMEM;
	if (EVP_DecodeBlock((unsigned char *)room, digits, (int)count) < 0)
		return -EINVAL;
	out->size += size;
	return 0;
}

static int add_member(json_t *map, struct span key, const msgpack_object *value)
{
	struct span bytes;
	if (value->type != MSGPACK_OBJECT_BIN || !wire_as_bytes(value, &bytes))
		return json_object_setn_new(map, key.data, key.size, convert_to_json(value));
	if (memchr(key.data, '/', key.size))
		return json_object_setn_new(map, key.data, key.size, convert_base64(bytes));

	bool exact = text_is_utf8(bytes);
	json_t *text = exact || !span_is(key, "data") ? convert_text(bytes) : json_null();
	int rc = json_object_setn_new(map, key.data, key.size, text);
	if (rc < 0 || exact)
		return rc;
	AUTO_BUF struct buf name = { 0 };
	buf_printf(&name, "%.*s" CONVERT_BASE64_SUFFIX, (int)key.size, key.data);
	return json_object_set_new(map, name.data, convert_base64(bytes));
}

static json_t *map_to_json(const msgpack_object_map *pairs)
{
	json_auto_t *map = json_object();
	for (uint32_t i = 0; i < pairs->size; i++) {
		struct span key;
		if (wire_as_bytes(&pairs->ptr[i].key, &key) && text_is_utf8(key) &&
		    add_member(map, key, &pairs->ptr[i].val) < 0)
			return NULL;
	}
	return json_incref(map);
}

static json_t *array_to_json(const msgpack_object_array *items)
{
	json_auto_t *array = json_array();
	for (uint32_t i = 0; i < items->size; i++)
		if (json_array_append_new(array, convert_to_json(&items->ptr[i])) < 0)
			return NULL;
	return json_incref(array);
}

json_t *convert_to_json(const msgpack_object *object)
{
	struct span bytes;
	if (wire_as_bytes(object, &bytes))
		return convert_text(bytes);

	switch (object ? object->type : MSGPACK_OBJECT_NIL) {
	case MSGPACK_OBJECT_BOOLEAN:
		return json_boolean(object->via.boolean);
	case MSGPACK_OBJECT_POSITIVE_INTEGER:
		return object->via.u64 <= INT64_MAX ? json_integer(object->via.i64)
						    : json_real((double)object->via.u64);
	case MSGPACK_OBJECT_NEGATIVE_INTEGER:
		return json_integer(object->via.i64);
	case MSGPACK_OBJECT_FLOAT32:
	case MSGPACK_OBJECT_FLOAT64:
		return isfinite(object->via.f64) ? json_real(object->via.f64) : json_null();
	case MSGPACK_OBJECT_ARRAY:
		return array_to_json(&object->via.array);
	case MSGPACK_OBJECT_MAP:
		return map_to_json(&object->via.map);
	default:
		return json_null();
	}
}

/* `verbatim` is set beneath a member whose keys are the user's own names. */
static int pack_value(msgpack_packer *packer, json_t *value, bool verbatim, struct buf *problem);

static bool holds_users_names(struct span key, const json_t *value)
{
	return span_is(key, "env") || span_is(key, "labels") || span_is(key, "tools") ||
	       (span_is(key, "files") && json_is_object(value));
}

/* Takes the suffix off `key`, if it has one. */
static bool strip_base64_suffix(struct span *key)
{
	struct span suffix = span_of(CONVERT_BASE64_SUFFIX);
	if (key->size <= suffix.size ||
	    !span_equal((struct span){ key->data + key->size - suffix.size, suffix.size }, suffix))
		return false;
	key->size -= suffix.size;
	return true;
}

/* Whether KEY gives way to KEY_base64, or a null KEY_base64 to KEY: so replies can be sent back. */
static bool is_superseded(const json_t *map, struct span key, const json_t *value)
{
	if (strip_base64_suffix(&key))
		return json_is_null(value);
	AUTO_BUF struct buf name = { 0 };
	buf_printf(&name, "%.*s" CONVERT_BASE64_SUFFIX, (int)key.size, key.data);
	return json_is_string(json_object_get(map, name.data));
}

static int pack_member(msgpack_packer *packer, struct span key, json_t *value, bool verbatim,
		       struct buf *problem)
{
	bool encoded = !verbatim && strip_base64_suffix(&key);
	wire_pack_str(packer, key);
	if (!encoded)
		return pack_value(packer, value, verbatim || holds_users_names(key, value),
				  problem);

	AUTO_BUF struct buf bytes = { 0 };
	if (!json_is_string(value) || convert_decode_base64(convert_span(value), &bytes) < 0) {
		buf_printf(problem, "%.*s" CONVERT_BASE64_SUFFIX " must be a string of base64",
			   (int)key.size, key.data);
		return -EINVAL;
	}
	wire_pack_bin(packer, buf_span(&bytes));
	return 0;
}

static struct span key_at(void *member)
{
	return (struct span){ json_object_iter_key(member), json_object_iter_key_len(member) };
}

static int pack_map(msgpack_packer *packer, json_t *map, bool verbatim, struct buf *problem)
{
	size_t count = 0;
	for (void *at = json_object_iter(map); at; at = json_object_iter_next(map, at))
		count += verbatim || !is_superseded(map, key_at(at), json_object_iter_value(at));
	msgpack_pack_map(packer, count);

	int rc = 0;
	for (void *at = json_object_iter(map); at && rc == 0; at = json_object_iter_next(map, at)) {
		json_t *value = json_object_iter_value(at);
		if (verbatim || !is_superseded(map, key_at(at), value))
			rc = pack_member(packer, key_at(at), value, verbatim, problem);
	}
	return rc;
}

static int pack_value(msgpack_packer *packer, json_t *value, bool verbatim, struct buf *problem)
{
	int rc = 0;
	if (json_is_object(value)) {
		rc = pack_map(packer, value, verbatim, problem);
	} else if (json_is_array(value)) {
		msgpack_pack_array(packer, json_array_size(value));
		for (size_t i = 0; i < json_array_size(value) && rc == 0; i++)
			rc = pack_value(packer, json_array_get(value, i), verbatim, problem);
	} else if (json_is_string(value)) {
		/* Jansson holds other bytes only if the caller put them there unchecked. */
		struct span bytes = convert_span(value);
		(text_is_utf8(bytes) ? wire_pack_str : wire_pack_bin)(packer, bytes);
	} else if (json_is_integer(value)) {
		msgpack_pack_int64(packer, json_integer_value(value));
	} else if (json_is_real(value)) {
		msgpack_pack_double(packer, json_real_value(value));
	} else if (json_is_boolean(value)) {
		wire_pack_bool(packer, json_is_true(value));
	} else {
		msgpack_pack_nil(packer);
	}
	return rc;
}

int convert_from_json(msgpack_packer *packer, const json_t *value, struct buf *problem)
{
	/* Jansson's iterators take no const, and change nothing. */
	return pack_value(packer, (json_t *)value, false, problem);
}
