/* poolmgr. Pure. Writes the JSON of the trail, on the path of each request, from hostile bytes. */
#include "poolmgr/audit/jsonl.h"

#include "base/text.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

static const char hex_digits[] = "0123456789abcdef";

static void append(struct buf *out, const char *text)
{
	buf_append(out, text, strlen(text));
}

static void begin_value(struct buf *out, const char *key)
{
	if (out->size > 0 && !strchr("{[:\n", out->data[out->size - 1]))
		append(out, ",");
	if (key) {
		append(out, "\"");
		append(out, key);
		append(out, "\":");
	}
}

static void append_escape(struct buf *out, unsigned point)
{
	char escape[] = "\\u0000";
	bool is_short = point == '\n' || point == '\t' || point == '"' || point == '\\';
	if (is_short)
		escape[1] = (char)(point == '\n' ? 'n' : point == '\t' ? 't' : point);
	for (unsigned i = 0; i < 4; i++)
		escape[5 - i] = hex_digits[point >> 4 * i & 0xf];
	buf_append(out, escape, is_short ? 2 : 6);
}

/*
 * Whether the character must be escaped: for JSON's sake, or because a terminal would obey it, or
 * a reader take it for the end of a line.
 */
static bool needs_escape(const unsigned char *bytes, size_t length, unsigned *ret_point)
{
	unsigned point = length == 1 ? bytes[0] : bytes[0] & 0x7fU >> length;
	for (size_t i = 1; i < length; i++)
		point = point << 6 | (bytes[i] & 0x3fU);
	*ret_point = length == 0 ? 0xfffd : point;
	return length == 0 || point < 0x20 || point == '"' || point == '\\' ||
	       (point >= 0x7f && point < 0xa0) || (point >= 0x2028 && point <= 0x202e) ||
	       (point >= 0x2066 && point <= 0x2069);
}

static void append_string(struct buf *out, struct span text)
{
	size_t plain = 0, at = 0;
	append(out, "\"");
	while (at < text.size) {
		const unsigned char *bytes = (const unsigned char *)text.data + at;
		size_t length =
			bytes[0] < 0x80
				? 1
				: text_char_length((struct span){ text.data + at, text.size - at });
		unsigned point;
		bool escaped = needs_escape(bytes, length, &point);
		if (escaped) {
			buf_append(out, text.data + plain, at - plain);
			append_escape(out, point);
		}
		at += max_u64(length, 1);
		plain = escaped ? at : plain;
	}
	if (at > plain)
		buf_append(out, text.data + plain, at - plain);
	append(out, "\"");
}

void jsonl_raw(struct buf *out, const char *key, const char *json)
{
	begin_value(out, key);
	append(out, json);
}

void jsonl_number(struct buf *out, const char *key, uint64_t number)
{
	char digits[24], *first = digits + sizeof digits;
	*--first = '\0';
	do
		*--first = (char)('0' + number % 10);
	while ((number /= 10) > 0);
	jsonl_raw(out, key, first);
}

void jsonl_text(struct buf *out, const char *key, const char *text)
{
	begin_value(out, key);
	if (text)
		append_string(out, span_of(text));
	else
		append(out, "null");
}

void jsonl_key(struct buf *out, struct span key)
{
	begin_value(out, NULL);
	append_string(out, key);
	append(out, ":");
}

void jsonl_close(struct buf *out, char bracket)
{
	buf_append(out, &bracket, 1);
}

static void add_base64(struct buf *out, struct span bytes)
{
	jsonl_raw(out, "base64", "\"");
	char *room = buf_reserve(out, (bytes.size + 2) / 3 * 4 + 1);
	if (room)
		out->size += (size_t)EVP_EncodeBlock(
			(unsigned char *)room, (const unsigned char *)bytes.data, (int)bytes.size);
	append(out, "\"");
}

static void add_sha256(struct buf *out, const unsigned char *hash)
{
	char text[2 * SHA256_DIGEST_LENGTH + 1] = { 0 };
	for (size_t i = 0; i < SHA256_DIGEST_LENGTH; i++) {
		text[2 * i] = hex_digits[hash[i] >> 4];
		text[2 * i + 1] = hex_digits[hash[i] & 0xf];
	}
	jsonl_text(out, "sha256", text);
}

void jsonl_cut(struct buf *out, const char *key, struct span bytes, size_t max_bytes,
	       const unsigned char *sha256)
{
	struct span kept = { bytes.data, min_u64(bytes.size, max_bytes) };
	/* A cut in the middle of a character would turn text into base64. */
	for (int i = 0; i < 3 && kept.size > 0 && kept.size < bytes.size; i++)
		kept.size -= (bytes.data[kept.size] & 0xc0) == 0x80;
	bool is_text = text_is_utf8(kept);
	begin_value(out, key);
	if (is_text && kept.size == bytes.size) {
		append_string(out, kept);
		return;
	}
	append(out, "{");
	if (is_text) {
		begin_value(out, "text");
		append_string(out, kept);
	} else {
		add_base64(out, kept);
	}
	jsonl_number(out, "size", bytes.size);
	if (kept.size < bytes.size)
		add_sha256(out, sha256);
	append(out, "}");
}

void jsonl_bytes(struct buf *out, const char *key, struct span bytes, size_t max_bytes)
{
	unsigned char hash[SHA256_DIGEST_LENGTH] = { 0 };
	if (bytes.size > max_bytes)
		SHA256((const unsigned char *)bytes.data, bytes.size, hash);
	jsonl_cut(out, key, bytes, max_bytes, hash);
}

void jsonl_size_only(struct buf *out, const char *key, struct span bytes)
{
	if (bytes.size == 0) {
		jsonl_text(out, key, "");
		return;
	}
	jsonl_raw(out, key, "{\"text\":\"\"");
	jsonl_number(out, "size", bytes.size);
	append(out, "}");
}
