/* poolmgr; pure. Hashes of the settings: the fleet's keys, and a pool's digest. */
#include "poolmgr/fleet/keys.h"

#include <openssl/hmac.h>
#include <openssl/sha.h>

int keys_sign(const unsigned char key[KEY_BYTES], struct span text, unsigned char ret[KEY_BYTES])
{
	const unsigned char *bytes = (const unsigned char *)text.data;
	return HMAC(EVP_sha256(), key, KEY_BYTES, bytes, text.size, ret, NULL) ? 0 : -ENOMEM;
}

int keys_derive(const unsigned char secret_hash[SETTINGS_HASH_BYTES], struct keys *ret)
{
	int rc = keys_sign(secret_hash, span_of("sandpool capacity record"), ret->record);
	return rc < 0 ? rc : keys_sign(secret_hash, span_of("sandpool tls"), ret->tls);
}

/* The NUL keeps one field from running into the next. */
static void add_field(struct buf *out, const char *text)
{
	buf_append(out, text, strlen(text) + 1);
}

int keys_digest_pool(const struct pool_settings *pool, unsigned char ret[DIGEST_BYTES])
{
	AUTO_BUF struct buf fields = { 0 };
	buf_printf(&fields, "%d %d %d ", (int)pool->isolation, (int)pool->runtime,
		   (int)pool->start);
	add_field(&fields, pool->interpreter);
	add_field(&fields, pool->command);
	add_field(&fields, pool->root);
	for (uint64_t i = 0; i < pool->mount_count; i++) {
		add_field(&fields, pool->mounts[i].source);
		add_field(&fields, pool->mounts[i].target);
	}

	unsigned char hash[SHA256_DIGEST_LENGTH];
	if (fields.failed || !SHA256((const unsigned char *)fields.data, fields.size, hash))
		return -ENOMEM;
	memcpy(ret, hash, DIGEST_BYTES);
	return 0;
}
