/* Any selector is read to an end, and one that holds still holds beside another. */
#include "base/bytes.h"
#include "clients/http/semver.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	AUTO_FREE char *selector = span_dup((struct span){ (const char *)data, size });
	AUTO_BUF struct buf wider = { 0 };
	buf_printf(&wider, "%s || 9", selector);
	if (semver_satisfies("3.11.2", selector))
		CHECK(semver_satisfies("3.11.2", wider.data));
	return 0;
}
