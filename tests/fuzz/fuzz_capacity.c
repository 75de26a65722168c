/* What Redis holds under a host's key. The input is also signed, to get past the signature. */
#include "poolmgr/fleet/capacity.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	static const struct keys keys = { .record = { 1 } };
	static struct capacity record, again;
	int rc = capacity_decode((struct span){ (const char *)data, size }, &keys, &record);
	CHECK(rc < 0);

	AUTO_BUF struct buf bytes = { 0 };
	unsigned char signature[KEY_BYTES];
	buf_append(&bytes, &(char){ CAPACITY_VERSION }, 1);
	buf_append(&bytes, data, size);
	rc = keys_sign(keys.record, buf_span(&bytes), signature);
	CHECK(rc == 0);
	buf_append(&bytes, signature, sizeof(signature));
	if (capacity_decode(buf_span(&bytes), &keys, &record) < 0)
		return 0;

	CHECK(record.host[0] && !strpbrk(record.host, " \n\x1b") && !strchr(record.address, '\n'));
	rc = capacity_encode(&record, &keys, &bytes);
	CHECK(rc == 0);
	rc = capacity_decode(buf_span(&bytes), &keys, &again);
	CHECK(rc == 0 && again.sequence == record.sequence &&
	      again.pool_count == record.pool_count);
	return 0;
}
