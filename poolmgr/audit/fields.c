/* poolmgr. Pure. The members that several kinds of record share. */
#include "poolmgr/audit/fields.h"

#include <inttypes.h>

#define MIN_PATH_BYTES 128

void audit_add_flag(struct buf *out, const char *key, bool flag)
{
	jsonl_raw(out, key, flag ? "true" : "false");
}

void audit_add_optional(struct buf *out, const char *key, struct optional number)
{
	if (number.set)
		jsonl_number(out, key, number.value);
	else
		jsonl_text(out, key, NULL);
}

void audit_add_content(struct buf *out, struct audit_rule content, const char *key,
		       struct span bytes, size_t max_bytes)
{
	unsigned char hash[HASH_BYTES] = { 0 };
	size_t kept = content.keeps == AUDIT_FULL ? max_bytes : 0;
	if (content.keeps == AUDIT_NONE) {
		jsonl_size_only(out, key, bytes);
		return;
	}
	if (bytes.size > kept)
		hasher_get(content.hasher, bytes, hash);
	jsonl_cut(out, key, bytes, kept, hash);
}

void audit_add_message(struct buf *out, struct audit_rule content, const char *key,
		       const char *message)
{
	if (content.keeps == AUDIT_FULL)
		jsonl_text(out, key, message);
	else
		audit_add_content(out, content, key, span_of(message), 0);
}

void audit_add_words(struct buf *out, struct audit_rule content, const char *key,
		     const msgpack_object *words)
{
	jsonl_raw(out, key, "[");
	for (size_t i = 0; i < request_count(words); i++) {
		const msgpack_object *word = words->type == MSGPACK_OBJECT_MAP
						     ? &words->via.map.ptr[i].key
						     : wire_at(words, i);
		audit_add_content(out, content, NULL, request_bytes(word), JSONL_WHOLE);
	}
	jsonl_close(out, ']');
}

void audit_add_place(struct buf *out, const char *pool, enum isolation tier, bool is_emulated,
		     const struct limits *limits)
{
	jsonl_text(out, "pool", pool);
	jsonl_text(out, "isolation", isolation_name(tier));
	if (is_emulated)
		jsonl_raw(out, "emulated", "true");
	jsonl_raw(out, "limits", "{");
	for (size_t i = 0; i < LIMIT_COUNT; i++) {
		uint64_t value = limits->of[i];
		audit_add_optional(out, limit_table[i].key,
				   (struct optional){ value != LIMIT_NONE,
						      i == LIMIT_CPUS ? value / 1000 : value });
		if (i == LIMIT_CPUS && value != LIMIT_NONE && value % 1000 != 0)
			buf_printf(out, ".%03" PRIu64, value % 1000);
	}
	jsonl_close(out, '}');
}

void audit_add_file(struct buf *out, struct audit_rule content, const struct request_file *file,
		    uint64_t *budget)
{
	/* The code names the files that it makes, and an escaped byte takes six. */
	size_t path_kept = max_u64(min_u64(file->path.size, *budget), MIN_PATH_BYTES);
	*budget -= min_u64(file->path.size, *budget);
	size_t kept = min_u64(min_u64(file->data.size, JSONL_FIELD_BYTES), *budget);
	*budget -= kept;
	jsonl_raw(out, NULL, "{");
	audit_add_content(out, content, "path", file->path, path_kept);
	audit_add_flag(out, "executable", file->executable);
	jsonl_number(out, "size", file->data.size);
	audit_add_content(out, content, "data", file->data, kept);
	jsonl_close(out, '}');
}

void audit_add_error(struct buf *out, struct audit_rule content, const struct rpc_error *why)
{
	jsonl_raw(out, "error", "{");
	jsonl_text(out, "code", rpc_error_code_name(why->code));
	audit_add_message(out, content, "message", why->message);
	jsonl_close(out, '}');
}

void audit_add_outcome(struct buf *out, struct audit_rule content, const struct rpc_error *failure,
		       enum status status, struct optional exit_code, struct optional signal)
{
	jsonl_text(out, "status", failure ? "error" : status_name(status));
	if (failure)
		audit_add_error(out, content, failure);
	audit_add_optional(out, "exit_code", exit_code);
	audit_add_optional(out, "signal", signal);
}
