/* A Python template and its workers, before any job. Touches only its own memory. */
#include "zygote/runtimes/python/pages.h"

#include "base/io.h"

#include <fcntl.h>
#include <link.h>
#include <sys/mman.h>

#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_OF_FILE (UINT64_C(1) << 61)
#define PAGE_EXCLUSIVE (UINT64_C(1) << 56)
#define MAX_MAPS_BYTES (4 * MIB)
#define MAX_REGION_BYTES GIB
#define MAX_FILL_BYTES (4 * MIB)
enum {
	ENTRIES_AT_ONCE = 512,
	ALIGNMENT = 16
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

/*
 * Allocates until the blocks come one after another, which means that they are fresh, and then to
 * the start of the next pool, where a block shares its page with the pool's header.
 */
static void fill_size_class(void *(*allocate)(size_t size), size_t size)
{
	uintptr_t expected = 0;
	for (size_t total = 0, run = 0; total < MAX_FILL_BYTES; total += size) {
		uintptr_t block = (uintptr_t)allocate(size);
		if (block != expected && run >= (size_t)getpagesize() * 3)
			return;
		run = block == expected ? run + size : 0;
		expected = block + size;
	}
}

void pages_fill_gaps(void *(*allocate_small)(size_t size), size_t small_max_bytes)
{
	for (size_t size = ALIGNMENT; size <= small_max_bytes; size += ALIGNMENT)
		fill_size_class(allocate_small, size);
}

struct handing {
	int memory_fd;
	uintptr_t function;
};

static int hand_down_object(struct dl_phdr_info *object, size_t size, void *context)
{
	(void)size;
	const struct handing *handing = context;
	bool holds = false;
	for (size_t i = 0; i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *part = &object->dlpi_phdr[i];
		holds |= part->p_type == PT_LOAD &&
			 handing->function - object->dlpi_addr - part->p_vaddr < part->p_memsz;
	}
	/* fork copies a mapping's page table only if it has been written to: rewrite a byte. */
	for (size_t i = 0; holds && i < object->dlpi_phnum; i++) {
		const ElfW(Phdr) *part = &object->dlpi_phdr[i];
		off_t address = (off_t)(object->dlpi_addr + part->p_vaddr);
		char byte;
		if (part->p_type == PT_LOAD && !(part->p_flags & PF_W) &&
		    pread(handing->memory_fd, &byte, 1, address) == 1)
			(void)!pwrite(handing->memory_fd, &byte, 1, address);
	}
	return holds;
}

void pages_hand_down(const void *const *functions, size_t count)
{
	/* Where the kernel forbids this, workers only take more faults. */
	AUTO_CLOSE int memory = open("/proc/self/mem", O_RDWR | O_CLOEXEC);
	for (size_t i = 0; memory >= 0 && i < count; i++)
		dl_iterate_phdr(hand_down_object,
				&(struct handing){ memory, (uintptr_t)functions[i] });
}
