/* What the targets that read a tar share. */
#pragma once

#include "base/bytes.h"
#include "base/tree.h"

#include <stdio.h>

enum {
	BLOCK_BYTES = 512,
	CHECKSUM_AT = 148,
	CHECKSUM_BYTES = 8,
	MAGIC_AT = 257,
};

static inline int lend(void *rest, struct span *ret)
{
	*ret = *(struct span *)rest;
	*(struct span *)rest = span_of("");
	return 0;
}

/* Or hardly a change to a header would get past the library. */
static inline void mend_checksums(char *data, size_t size)
{
	for (char *block = data; block + BLOCK_BYTES <= data + size; block += BLOCK_BYTES) {
		if (memcmp(block + MAGIC_AT, "ustar", strlen("ustar")) != 0)
			continue;
		unsigned sum = 0;
		memset(block + CHECKSUM_AT, ' ', CHECKSUM_BYTES);
		for (size_t i = 0; i < BLOCK_BYTES; i++)
			sum += (unsigned char)block[i];
		(void)snprintf(block + CHECKSUM_AT, CHECKSUM_BYTES, "%06o", sum);
	}
}

/* An input as an archive, and an empty folder to unpack it in. */
struct trial {
	char place[sizeof "/tmp/sandpool-fuzz-XXXXXX"];
	int start, top;
	char *archive;
	struct span rest; /* for `lend` */
};

static inline struct trial trial_begin(const uint8_t *data, size_t size)
{
	struct trial trial = { .place = "/tmp/sandpool-fuzz-XXXXXX", .archive = malloc(size + 1) };
	trial.start = tree_open_folder(AT_FDCWD, ".");
	trial.top = mkdtemp(trial.place) ? tree_open_folder(AT_FDCWD, trial.place) : -1;
	CHECK(trial.archive && trial.start >= 0 && trial.top >= 0);
	mend_checksums(memcpy(trial.archive, data, size), size);
	trial.rest = (struct span){ trial.archive, size };
	return trial;
}

static inline void trial_end(struct trial *trial)
{
	int rc = tree_remove(trial->start, trial->place, &(struct tree_error){ 0 });
	rc |= fchdir(trial->start);
	CHECK(rc == 0);
	fd_close(&trial->top);
	fd_close(&trial->start);
	free(trial->archive);
}
