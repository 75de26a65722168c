/* The scanner agrees with msgpack-c on where a message ends, whole or a byte at a time. */
#include "protocol/wire.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span input = { (const char *)data, size };
	struct wire_scanner whole = { 0 }, stepping = { 0 };
	ssize_t end = wire_scan(&whole, input), stepped_end = 0;
	for (size_t part = 1; part <= size && stepped_end == 0; part++)
		stepped_end = wire_scan(&stepping, (struct span){ input.data, part });
	CHECK(end == stepped_end);
	if (end <= 0)
		return 0;

	msgpack_unpacked unpacked = { 0 };
	size_t offset = 0;
	msgpack_unpack_return status = msgpack_unpack_next(&unpacked, input.data, size, &offset);
	CHECK(status == MSGPACK_UNPACK_SUCCESS && offset == (size_t)end);
	msgpack_unpacked_destroy(&unpacked);

	struct wire_message message;
	if (wire_decode((struct span){ input.data, offset }, &message) == 0)
		wire_message_free(&message);
	return 0;
}
