/* A Python template and its workers, before any job. Touches only its own memory. */
#include "zygote/runtimes/python/pages.h"

#include "base/io.h"

#include <fcntl.h>
#include <sys/mman.h>

#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_OF_FILE (UINT64_C(1) << 61)
#define PAGE_EXCLUSIVE (UINT64_C(1) << 56)
#define MAX_MAPS_BYTES (4 * MIB)
#define MAX_REGION_BYTES GIB
#define MAX_FILL_BYTES (4 * MIB)
enum {
	ENTRIES_AT_ONCE = 512,
	ALIGNMENT = 16,
	FRESH_RUN_BYTES = 12288
};

static void record_region(int pagemap_fd, uint64_t start, uint64_t end, bool writable,
			  struct buf *plan)
{
	const size_t page_bytes = (size_t)getpagesize();
	const uint64_t wanted = PAGE_PRESENT | (writable ? PAGE_EXCLUSIVE : PAGE_OF_FILE);

	while (start < end) {
		uint64_t entries[ENTRIES_AT_ONCE];
		size_t count = min_u64((end - start) / page_bytes, ENTRIES_AT_ONCE);
		off_t offset = (off_t)(start / page_bytes * sizeof *entries);
		if (pread(pagemap_fd, entries, count * sizeof *entries, offset) !=
		    (ssize_t)(count * sizeof *entries))
			return;
		for (size_t i = 0; i < count; i++, start += page_bytes)
			if ((entries[i] & (wanted | PAGE_OF_FILE)) == wanted)
				buf_append(plan, &(uint64_t){ start | writable }, sizeof(uint64_t));
	}
}

int pages_record(struct buf *plan)
{
	AUTO_BUF struct buf maps = { 0 };
	AUTO_CLOSE int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	int rc = pagemap < 0 ? -errno
			     : io_read_file(AT_FDCWD, "/proc/self/maps", MAX_MAPS_BYTES, &maps);
	char *rest = rc < 0 ? NULL : maps.data;

	for (char *line; (line = strsep(&rest, "\n")) && *line;) {
		uint64_t start = strtoull(line, &line, 16);
		uint64_t end = strtoull(line + 1, &line, 16);
		const char *mode = line + 1;
		if (mode[0] == 'r' && mode[3] == 'p' && end - start <= MAX_REGION_BYTES)
			record_region(pagemap, start, end, mode[1] == 'w', plan);
	}
	return rc;
}

static void populate_run(uint64_t first, size_t size)
{
	/* It fails, harmlessly, for memory that only the recording fork mapped. */
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	(void)madvise((void *)(first & ~UINT64_C(1)), size,
		      first & 1 ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

void pages_populate(struct span plan)
{
	const size_t page_bytes = (size_t)getpagesize();
	uint64_t first = 0;
	size_t size = 0;
	for (size_t at = 0; at + sizeof first <= plan.size; at += sizeof first) {
		uint64_t page;
		memcpy(&page, plan.data + at, sizeof page);
		if (page != first + size) {
			populate_run(first, size);
			first = page;
			size = 0;
		}
		size += page_bytes;
	}
	populate_run(first, size);
}

/* Allocates until the blocks come one after another, which means that they are fresh. */
static void fill_size_class(void *(*allocate)(size_t size), size_t size)
{
	uintptr_t expected = 0;
	for (size_t total = 0, run = 0; run < FRESH_RUN_BYTES && total < MAX_FILL_BYTES;
	     total += size) {
		uintptr_t block = (uintptr_t)allocate(size);
		run = block == expected ? run + size : 0;
		expected = block + size;
	}
}

void pages_fill_gaps(void *(*allocate_small)(size_t size), size_t small_max_bytes)
{
	for (size_t size = ALIGNMENT; size <= small_max_bytes; size += ALIGNMENT)
		fill_size_class(allocate_small, size);
}
