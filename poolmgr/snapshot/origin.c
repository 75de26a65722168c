/* poolmgr. What a sandbox has from its snapshot. Trusts manifest_read to have checked `env`. */
#include "poolmgr/snapshot/origin.h"

#include "poolmgr/audit/fields.h"

/* NULL if it has none, or with `*failed` set. The caller destroys `unpacked`. */
static const msgpack_object *unpack_env(const struct sandbox *sandbox, msgpack_unpacked *unpacked,
					bool *failed)
{
	const struct buf *env = sandbox->origin ? &sandbox->origin->manifest.env : NULL;
	msgpack_unpacked_init(unpacked);
	if (!env || env->size == 0)
		return NULL;
	if (msgpack_unpack_next(unpacked, env->data, env->size, NULL) == MSGPACK_UNPACK_SUCCESS)
		return unpacked->data.type == MSGPACK_OBJECT_MAP ? &unpacked->data : NULL;
	*failed = true;
	return NULL;
}

void origin_add_variables(struct sandbox *sandbox)
{
	msgpack_unpacked unpacked;
	AUTO_BUF struct buf pair = { 0 };
	const msgpack_object *env = unpack_env(sandbox, &unpacked, &sandbox->variables.failed);
	for (size_t i = 0; i < request_count(env); i++) {
		struct span name = request_bytes(&env->via.map.ptr[i].key);
		struct span value = request_bytes(&env->via.map.ptr[i].val);
		pair.size = 0;
		buf_printf(&pair, "%.*s=%.*s", (int)name.size, name.data, (int)value.size,
			   value.data);
		frame_add(&sandbox->variables, buf_span(&pair));
		sandbox->variable_count++;
	}
	sandbox->variables.failed |= pair.failed;
	msgpack_unpacked_destroy(&unpacked);
}

static bool has_name(const msgpack_object *env, struct span name)
{
	for (size_t i = 0; i < request_count(env); i++) {
		struct span other = request_bytes(&env->via.map.ptr[i].key);
		if (other.size == name.size && memcmp(other.data, name.data, name.size) == 0)
			return true;
	}
	return false;
}

void origin_env(const struct sandbox *sandbox, const msgpack_object *env, struct buf *ret)
{
	msgpack_unpacked unpacked;
	AUTO_BUF struct buf pairs = { 0 };
	msgpack_packer packer = wire_packer(&pairs);
	buf_free(ret);
	const msgpack_object *maps[] = { unpack_env(sandbox, &unpacked, &ret->failed), env };
	size_t count = 0;
	for (size_t map = 0; map < ARRAY_LEN(maps); map++) {
		for (size_t i = 0; i < request_count(maps[map]); i++) {
			const msgpack_object_kv *pair = &maps[map]->via.map.ptr[i];
			if (map == 0 && has_name(env, request_bytes(&pair->key)))
				continue;
			msgpack_pack_object(&packer, pair->key);
			msgpack_pack_object(&packer, pair->val);
			count++;
		}
	}
	msgpack_unpacked_destroy(&unpacked);
	packer = wire_packer(ret);
	msgpack_pack_map(&packer, count);
	buf_append(ret, pairs.data, pairs.size);
	ret->failed |= pairs.failed;
}

int origin_check_env(const struct buf *env, struct rpc_error *why)
{
	msgpack_unpacked unpacked;
	struct rpc_error unused;
	const msgpack_object *map = manifest_unpack(env, &unpacked);
	int rc = map ? request_read_env("env", map, &map, &unused) : 0;
	msgpack_unpacked_destroy(&unpacked);
	if (rc == 0)
		return 0;
	return rpc_error_set(
		why, ERROR_TOO_LARGE,
		"a snapshot holds at most 1,024 names and 1 MiB in \"env\", and this "
		"lease's are more, with those of the snapshot that it started from: give "
		"the lease fewer, and pass the rest in each job's \"env\"");
}

void origin_audit(struct buf *out, const struct sandbox *sandbox)
{
	if (!sandbox->origin)
		return;
	jsonl_text(out, "snapshot", sandbox->origin->manifest.id);
	audit_add_flag(out, "memory", sandbox->has_memory);
}
