/* The writer: a fork of a worker, confined like the code. It must not allocate. */
#include "zygote/image/dump.h"

#include "base/io.h"
#include "zygote/image/check.h"
#include "zygote/image/machine.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>

#define PAGE_PRESENT (UINT64_C(1) << 63)
#define PAGE_SWAPPED (UINT64_C(1) << 62)
#define PAGE_OF_FILE (UINT64_C(1) << 61)
/* Each run is a mapping to make, so gaps up to this are sent as well. More runs double it. */
#define JOINED_GAP_BYTES (16 * IMAGE_PAGE)
#define PENDING_BYTES (256 * KIB) /* sent while they are still in the processor's cache */
enum {
	RUNS_TO_DOUBLE = 1024,
	PAGES_AT_ONCE = 512
};

struct dump {
	struct survey *survey;
	int out_fd, pagemap_fd;
	/* Of the region or file whose pages are being sent. */
	uint32_t *first_run, *run_count;
	uint64_t shift;      /* from an address to its place */
	uint64_t start, end; /* the addresses of what has yet to be sent */
	int error;
};

static void send_bytes(struct dump *dump, const void *data, size_t size)
{
	if (dump->error == 0)
		dump->error = survey_fail(dump->survey, io_write_all(dump->out_fd, data, size),
					  "send its memory", "");
}

static void flush(struct dump *dump)
{
	struct image_footer *footer = &dump->survey->footer;
	struct image_run *runs = dump->survey->runs;
	struct image_run run = { dump->start + dump->shift, dump->end - dump->start,
				 footer->pages_bytes };
	if (run.size == 0)
		return;
	struct image_run *last = *dump->run_count > 0 ? &runs[footer->run_count - 1] : NULL;
	if (last && last->place + last->size == run.place) {
		last->size += run.size;
	} else if (footer->run_count == IMAGE_MAX_RUNS) {
		dump->error =
			survey_fail(dump->survey, -E2BIG, "keep memory in so many pieces", "");
	} else {
		if ((*dump->run_count)++ == 0)
			*dump->first_run = footer->run_count;
		runs[footer->run_count++] = run;
	}
	send_bytes(dump, pointer_to(dump->start), run.size);
	footer->pages_bytes += run.size;
	dump->start = dump->end;
}

static void begin(struct dump *dump, uint32_t *first_run, uint32_t *run_count, uint64_t shift)
{
	flush(dump);
	dump->first_run = first_run;
	dump->run_count = run_count;
	dump->shift = shift;
	dump->start = dump->end = 0;
}

static void add_page(struct dump *dump, uint64_t page, bool joins_gaps)
{
	uint64_t doublings = min_u64(dump->survey->footer.run_count / RUNS_TO_DOUBLE, 20);
	if (dump->end == 0 || page - dump->end > (joins_gaps ? JOINED_GAP_BYTES << doublings : 0)) {
		flush(dump);
		dump->start = page;
	}
	dump->end = page + IMAGE_PAGE;
	if (dump->end - dump->start >= PENDING_BYTES)
		flush(dump);
}

static bool is_zero(uint64_t page)
{
	const char *bytes = pointer_to(page);
	return bytes[0] == 0 && memcmp(bytes, bytes + 1, IMAGE_PAGE - 1) == 0;
}

static int choose_pages(const struct dump *dump, enum source_pages pages, uint64_t start,
			size_t count, unsigned char ret[PAGES_AT_ONCE])
{
	uint64_t entries[PAGES_AT_ONCE];
	size_t size = count * sizeof *entries;
	memset(ret, 1, count);
	if (pages != SOURCE_WRITTEN)
		return pages == SOURCE_ALL
			       ? 0
			       : or_errno(mincore(pointer_to(start), count * IMAGE_PAGE, ret));
	ssize_t got = pread(dump->pagemap_fd, entries, size,
			    (off_t)(start / IMAGE_PAGE * sizeof *entries));
	if (got != (ssize_t)size)
		return got < 0 ? -errno : -EIO;
	for (size_t i = 0; i < count; i++)
		ret[i] = (entries[i] & (PAGE_PRESENT | PAGE_SWAPPED)) &&
			 !(entries[i] & PAGE_OF_FILE);
	return 0;
}

static void send_source(struct dump *dump, const struct source *source)
{
	const struct image_region *region = &dump->survey->regions[source->region];
	bool is_shared = region->flags & IMAGE_REGION_SHARED;
	bool skips_zeroes = region->file == IMAGE_NO_FILE || is_shared;
	uint64_t start = source->start;
	/* What lies below the saved frames is this writer's, or left by calls that have returned.
	 */
	uint64_t stack_pointer = dump->survey->footer.stack_pointer;
	if (stack_pointer >= start && stack_pointer < source->end &&
	    (region->flags & IMAGE_REGION_STACK))
		start = stack_pointer - stack_pointer % IMAGE_PAGE;
	if (!(region->protection & PROT_READ))
		(void)mprotect(pointer_to(region->start), region->size, PROT_READ);

	while (start < source->end && dump->error == 0) {
		unsigned char wanted[PAGES_AT_ONCE];
		size_t count = min_u64((source->end - start) / IMAGE_PAGE, PAGES_AT_ONCE);
		dump->error = survey_fail(dump->survey,
					  choose_pages(dump, source->pages, start, count, wanted),
					  "find its pages", "");
		for (size_t i = 0; i < count && dump->error == 0; i++, start += IMAGE_PAGE)
			if ((wanted[i] & 1) && !(is_zero(start) && skips_zeroes))
				add_page(dump, start, !is_shared);
	}
}

static void send_private_memory(struct dump *dump)
{
	struct survey *survey = dump->survey;
	for (size_t i = 0; i < survey->source_count; i++) {
		const struct source *source = &survey->sources[i];
		struct image_region *region = &survey->regions[source->region];
		if (source->pages == SOURCE_NONE || (region->flags & IMAGE_REGION_SHARED))
			continue;
		if (dump->run_count != &region->run_count)
			begin(dump, &region->first_run, &region->run_count, 0);
		send_source(dump, source);
	}
}

static void send_open_file(struct dump *dump, struct image_file *file, int fd)
{
	char *room = dump->survey->room;
	const uint64_t size = file->identity.size;
	for (off_t at = 0; dump->error == 0; at += (off_t)sizeof dump->survey->room) {
		at = lseek(fd, at, SEEK_DATA);
		if ((at < 0 && errno == ENXIO) || (at >= 0 && (uint64_t)at >= size))
			break;
		if (at > 0)
			at -= at % (off_t)IMAGE_PAGE;
		size_t wanted = min_u64(size - (uint64_t)at, sizeof dump->survey->room);
		memset(room, 0, sizeof dump->survey->room);
		if (at < 0 || pread(fd, room, wanted, at) < 0) {
			dump->error = survey_fail(dump->survey, -errno, "read ",
						  dump->survey->text + file->path);
			break;
		}
		begin(dump, &file->first_run, &file->run_count, (uint64_t)at - (uintptr_t)room);
		for (uint64_t page = (uintptr_t)room; page < (uintptr_t)room + wanted;
		     page += IMAGE_PAGE)
			if (!is_zero(page))
				add_page(dump, page, false);
		flush(dump);
	}
}

static void send_unnamed_file(struct dump *dump, uint32_t index)
{
	struct survey *survey = dump->survey;
	struct image_file *file = &survey->files[index];
	if (survey->keys[index].fd >= 0)
		send_open_file(dump, file, survey->keys[index].fd);
	for (size_t i = 0; i < survey->source_count; i++) {
		const struct source *source = &survey->sources[i];
		const struct image_region *region = &survey->regions[source->region];
		if (region->file != index || source->pages == SOURCE_NONE)
			continue;
		begin(dump, &file->first_run, &file->run_count,
		      region->file_offset - region->start);
		send_source(dump, source);
	}
}

static void send_tables(struct dump *dump)
{
	struct survey *survey = dump->survey;
	struct image_footer *footer = &survey->footer;
	footer->text_bytes += -footer->text_bytes % (uint32_t)sizeof(uint64_t);
	footer->version = IMAGE_VERSION;
	footer->magic = IMAGE_MAGIC;
	struct image_tables tables = { footer,       survey->regions,     survey->files,
				       survey->runs, survey->descriptors, survey->text };
	footer->hash = image_hash_tables(&tables);
	/* A lease that is paused has no other copy, so this is the time to find a fault. */
	const char *fault = image_check_contents(&tables);
	if (fault && dump->error == 0)
		dump->error =
			survey_fail(survey, -EINVAL, "make an image of this process: ", fault);
	send_bytes(dump, survey->regions, footer->region_count * sizeof *survey->regions);
	send_bytes(dump, survey->files, footer->file_count * sizeof *survey->files);
	send_bytes(dump, survey->runs, footer->run_count * sizeof *survey->runs);
	send_bytes(dump, survey->descriptors,
		   footer->descriptor_count * sizeof *survey->descriptors);
	send_bytes(dump, survey->text, footer->text_bytes);
	send_bytes(dump, footer, sizeof *footer);
}

/* A mapping may go on past the end of its file. */
static void read_as_zeroes(int signal_number, siginfo_t *cause, void *context)
{
	(void)signal_number, (void)context;
	uint64_t address = (uintptr_t)cause->si_addr;
	if (SYS(mmap, address - address % IMAGE_PAGE, IMAGE_PAGE, PROT_READ,
		MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) < 0)
		_exit(EXIT_FAILURE);
}

int dump_image(struct survey *survey, int out_fd)
{
	sigset_t faults;
	sigemptyset(&faults);
	sigaddset(&faults, SIGBUS);
	(void)sigaction(
		SIGBUS,
		&(struct sigaction){ .sa_sigaction = read_as_zeroes, .sa_flags = SA_SIGINFO },
		NULL);
	(void)sigprocmask(SIG_UNBLOCK, &faults, NULL);

	AUTO_CLOSE int pagemap_fd = open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC);
	if (pagemap_fd < 0)
		return survey_fail(survey, -errno, "read ", "/proc/self/pagemap");
	struct dump dump = { .survey = survey, .out_fd = out_fd, .pagemap_fd = pagemap_fd };
	send_private_memory(&dump);
	flush(&dump);
	for (uint32_t i = 0; i < survey->footer.file_count; i++)
		if (survey->files[i].kind > IMAGE_FILE_SCRATCH)
			send_unnamed_file(&dump, i);
	flush(&dump);
	send_tables(&dump);
	return dump.error;
}
