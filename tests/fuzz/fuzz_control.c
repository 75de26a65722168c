/* A control message that passes has a known type and ended text, and can be sent on as it is. */
#include "base/bytes.h"
#include "protocol/control.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct control message;
	memset(&message, 'x', sizeof message);
	size = min_u64(size, sizeof message);
	memcpy(&message, data, size);
	if (control_check(&message, size) < 0)
		return 0;
	CHECK(message.type >= CONTROL_LISTENER && memchr(message.text, '\0', sizeof message.text));
	CHECK(control_size(&message) <= size);
	int rc = control_check(&message, control_size(&message));
	CHECK(rc == 0);
	return 0;
}
