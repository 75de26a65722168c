/* What the command line reads from others: Base64, entries at the prompt, and the trail. */
#include "base/text.h"
#include "clients/cli/audit_format.h"
#include "clients/cli/entry.h"
#include "clients/common/convert.h"

static void check_base64(struct span input)
{
	AUTO_BUF struct buf decoded = { 0 };
	(void)convert_decode_base64(input, &decoded);
	decoded.size = 0;
	json_auto_t *encoded = convert_base64(input);
	CHECK(convert_decode_base64(convert_span(encoded), &decoded) == 0);
	CHECK(span_equal(buf_span(&decoded), input));
}

/* Whatever a record holds, escaping what is shown of it once more must change nothing. */
static void check_record(struct span input)
{
	json_auto_t *record = json_loadb(input.data, input.size, JSON_ALLOW_NUL, NULL);
	if (!record)
		return;
	AUTO_BUF struct buf shown = { 0 };
	AUTO_BUF struct buf escaped = { 0 };
	audit_format_line(&shown, record);
	audit_format_record(&shown, record);
	text_append_printable(&escaped, buf_span(&shown), true);
	CHECK(span_equal(buf_span(&shown), buf_span(&escaped)));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
	struct span input = { (const char *)data, size };
	check_base64(input);
	check_record(input);
	for (enum runtime runtime = 0; runtime < RUNTIME_COUNT; runtime++)
		(void)entry_is_complete(runtime, input);
	return 0;
}
