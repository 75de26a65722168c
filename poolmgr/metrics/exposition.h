/* poolmgr; pure. Writes Prometheus's text format. Every name gets the prefix "sandpool_". */
#pragma once

#include "base/bytes.h"

struct label {
	const char *name, *value;
};

/* Starts a family; `type` is "counter", "gauge" or "histogram". */
void exposition_family(struct buf *out, const char *name, const char *type, const char *help);
/* A label's value may hold any bytes. */
void exposition_sample(struct buf *out, const char *name, const struct label *labels, size_t count,
		       uint64_t value);
/* A whole family of one sample. Its type is a counter if the name ends in "_total". */
void exposition_single(struct buf *out, const char *name, const char *help, uint64_t value);
/* A whole family, in seconds. `buckets` is not cumulative, and has one more than `bound_count`. */
void exposition_histogram(struct buf *out, const char *name, const char *help,
			  const uint64_t *bounds_us, size_t bound_count, const uint64_t *buckets,
			  uint64_t sum_us);
