/* poolmgr; pure. Writes Prometheus's text format, in which no name of a user's can add a line. */
#include "poolmgr/metrics/exposition.h"

#include "base/text.h"

#include <inttypes.h>

#define US_PER_S UINT64_C(1000000)

void exposition_family(struct buf *out, const char *name, const char *type, const char *help)
{
	buf_printf(out, "# HELP sandpool_%s %s\n# TYPE sandpool_%s %s\n", name, help, name, type);
}

static void append_label_value(struct buf *out, const char *value)
{
	AUTO_BUF struct buf printable = { 0 };
	text_append_printable(&printable, span_of(value), false);
	out->failed |= printable.failed;
	for (size_t i = 0; i < printable.size; i++) {
		if (printable.data[i] == '"' || printable.data[i] == '\\')
			buf_append(out, "\\", 1);
		buf_append(out, &printable.data[i], 1);
	}
}

void exposition_sample(struct buf *out, const char *name, const struct label *labels, size_t count,
		       uint64_t value)
{
	buf_printf(out, "sandpool_%s", name);
	for (size_t i = 0; i < count; i++) {
		buf_printf(out, "%c%s=\"", i == 0 ? '{' : ',', labels[i].name);
		append_label_value(out, labels[i].value);
		buf_printf(out, "\"%s", i + 1 == count ? "}" : "");
	}
	buf_printf(out, " %" PRIu64 "\n", value);
}

void exposition_single(struct buf *out, const char *name, const char *help, uint64_t value)
{
	const char *last_word = strrchr(name, '_');
	bool is_counter = last_word && strcmp(last_word, "_total") == 0;
	exposition_family(out, name, is_counter ? "counter" : "gauge", help);
	exposition_sample(out, name, NULL, 0, value);
}

void exposition_histogram(struct buf *out, const char *name, const char *help,
			  const uint64_t *bounds_us, size_t bound_count, const uint64_t *buckets,
			  uint64_t sum_us)
{
	exposition_family(out, name, "histogram", help);
	uint64_t count = 0;
	for (size_t i = 0; i < bound_count; i++) {
		count += buckets[i];
		buf_printf(out, "sandpool_%s_bucket{le=\"%g\"} %" PRIu64 "\n", name,
			   (double)bounds_us[i] / (double)US_PER_S, count);
	}
	count += buckets[bound_count];
	buf_printf(out, "sandpool_%s_bucket{le=\"+Inf\"} %" PRIu64 "\n", name, count);
	buf_printf(out, "sandpool_%s_sum %" PRIu64 ".%06" PRIu64 "\n", name, sum_us / US_PER_S,
		   sum_us % US_PER_S);
	buf_printf(out, "sandpool_%s_count %" PRIu64 "\n", name, count);
}
