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

struct run {
	uintptr_t start;
	size_t size;
	int advice;
};

static void add_page(struct buf *plan, struct run *run, struct run page)
{
	if (run->start + run->size == page.start && run->advice == page.advice) {
		run->size += page.size;
		return;
	}
	if (run->size > 0)
		buf_append(plan, run, sizeof *run);
	*run = page;
}

static void record_region(int pagemap_fd, uintptr_t start, uintptr_t end, bool writable,
			  struct buf *plan)
{
	const size_t page_bytes = (size_t)getpagesize();
	const uint64_t wanted = PAGE_PRESENT | (writable ? PAGE_EXCLUSIVE : PAGE_OF_FILE);
	const uint64_t mask = wanted | PAGE_OF_FILE;
	const int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
	struct run run = { 0 };

	while (start < end) {
		uint64_t entries[ENTRIES_AT_ONCE];
		size_t count = min_u64((end - start) / page_bytes, ENTRIES_AT_ONCE);
		off_t offset = (off_t)(start / page_bytes * sizeof *entries);
		if (pread(pagemap_fd, entries, count * sizeof *entries, offset) !=
		    (ssize_t)(count * sizeof *entries))
			break;
		for (size_t i = 0; i < count; i++, start += page_bytes)
			if ((entries[i] & mask) == wanted)
				add_page(plan, &run, (struct run){ start, page_bytes, advice });
	}
	add_page(plan, &run, (struct run){ 0 });
}

int pages_record(struct buf *plan)
{
	AUTO_BUF struct buf maps = { 0 };
	AUTO_CLOSE int pagemap = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	int rc = pagemap < 0 ? -errno
			     : io_read_file(AT_FDCWD, "/proc/self/maps", MAX_MAPS_BYTES, &maps);
	char *rest = rc < 0 ? NULL : maps.data;

	for (char *line; (line = strsep(&rest, "\n")) && *line;) {
		uintptr_t start = strtoull(line, &line, 16);
		uintptr_t end = strtoull(line + 1, &line, 16);
		const char *mode = line + 1;
		if (mode[0] == 'r' && mode[3] == 'p' && end - start <= MAX_REGION_BYTES)
			record_region(pagemap, start, end, mode[1] == 'w', plan);
	}
	return rc;
}

void pages_populate(struct span plan)
{
	for (size_t at = 0; at + sizeof(struct run) <= plan.size; at += sizeof(struct run)) {
		struct run run;
		memcpy(&run, plan.data + at, sizeof run);
		/* It fails, harmlessly, for memory that only the recording fork mapped. */
		(void)madvise((void *)run.start, run.size,
			      run.advice); /* NOLINT(performance-no-int-to-ptr) */
	}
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
