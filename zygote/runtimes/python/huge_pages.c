/*
 * A Python template, before any job. Touches only its own memory. The kernel may refuse any step,
 * and then forks only take longer.
 *
 * An aligned block of 2 MiB becomes a huge page where it is. Most of Python's arenas are smaller,
 * and lie between libraries. Those are copied into huge pages elsewhere, which are then moved back
 * over them piece by piece: the kernel batches the parts of a huge page wherever they are mapped.
 */
#include "zygote/runtimes/python/huge_pages.h"

#include "base/io.h"

#include <fcntl.h>
#include <sys/mman.h>

#define MAX_SMAPS_BYTES (32 * MIB)
#define HUGE_BYTES (2 * MIB)
/* A piece is judged in steps of this size. A smaller one is not worth a mapping of its own. */
#define STEP_BYTES (128 * KIB)
#ifndef MADV_COLLAPSE
#define MADV_COLLAPSE 25 /* Linux 6.1 */
#endif
enum {
	MAX_PIECES = 512
};

struct piece {
	char *start;
	size_t size;
};

/* On the stack: the heaps must not change shape between the plan and the moves. */
struct plan {
	struct piece pieces[MAX_PIECES];
	size_t count;
	size_t total_bytes;
};

/* A move would drop any other flag, such as the wipe-on-fork by which generators notice a fork. */
static bool has_plain_flags(char *flags)
{
	bool is_writable = false;
	for (char *flag; (flag = strsep(&flags, " "));) {
		is_writable |= strcmp(flag, "wr") == 0;
		if (!strstr("rd wr mr mw me ac sd", flag))
			return false;
	}
	return is_writable;
}

static bool is_mostly_resident(char *start, size_t size)
{
	unsigned char pages[HUGE_BYTES / (4 * KIB)];
	size_t count = size / (size_t)getpagesize(), resident = 0;
	if (mincore(start, size, pages) < 0)
		return false;
	for (size_t i = 0; i < count; i++)
		resident += pages[i] & 1;
	return resident >= count - count / 4;
}

static void note_piece(struct plan *plan, struct piece piece)
{
	if (piece.size < STEP_BYTES || plan->count == MAX_PIECES)
		return;
	plan->pieces[plan->count++] = piece;
	plan->total_bytes += piece.size;
}

/* Collapses what it can of one mapping, and notes the rest. */
static void plan_mapping(char *at, const char *end, struct plan *plan)
{
	struct piece piece = { at, 0 };
	while (at < end) {
		size_t left = (size_t)(end - at);
		bool is_huge = (uintptr_t)at % HUGE_BYTES == 0 && left >= HUGE_BYTES &&
			       is_mostly_resident(at, HUGE_BYTES) &&
			       madvise(at, HUGE_BYTES, MADV_COLLAPSE) == 0;
		size_t size = is_huge ? HUGE_BYTES
				      : min_u64(left, STEP_BYTES - (uintptr_t)at % STEP_BYTES);
		if (!is_huge && is_mostly_resident(at, size)) {
			piece.size += size;
		} else {
			note_piece(plan, piece);
			piece = (struct piece){ at + size, 0 };
		}
		at += size;
	}
	note_piece(plan, piece);
}

static void plan_all(char *smaps, struct plan *plan)
{
	static const char anonymous[] = " rw-p 00000000 00:00 ", flags[] = "VmFlags: ";
	uintptr_t start = 0, end = 0;
	for (char *line, *after; (line = strsep(&smaps, "\n"));) {
		uintptr_t number = strtoull(line, &after, 16);
		if (*after == '-') {
			start = number;
			end = strtoull(after + 1, &after, 16);
			end = strncmp(after, anonymous, strlen(anonymous)) == 0 ? end : start;
		} else if (strncmp(line, flags, strlen(flags)) == 0 &&
			   has_plain_flags(line + strlen(flags))) {
			/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
			plan_mapping((char *)start, (char *)end, plan);
		}
	}
}

static void move_pieces(const struct plan *plan)
{
	size_t size = plan->total_bytes + -plan->total_bytes % HUGE_BYTES;
	char *room = mmap(NULL, size + HUGE_BYTES, PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (room == MAP_FAILED)
		return;
	char *first = room + -(uintptr_t)room % HUGE_BYTES, *at = first;
	for (size_t offset = 0; offset < size; offset += HUGE_BYTES)
		first[offset] = 1; /* An untouched block is not collapsed. */
	bool is_going = madvise(first, size, MADV_COLLAPSE) == 0;
	for (size_t i = 0; is_going && i < plan->count; i++) {
		/* Between these two, nothing but the stack may be written to. */
		const struct piece piece = plan->pieces[i];
		memcpy(at, piece.start, piece.size);
		is_going = mremap(at, piece.size, piece.size, MREMAP_MAYMOVE | MREMAP_FIXED,
				  piece.start) != MAP_FAILED;
		at += piece.size;
	}
	(void)munmap(room, size + HUGE_BYTES);
}

void huge_pages_move_heaps(void)
{
	struct plan plan = { 0 };
	AUTO_BUF struct buf smaps = { 0 };
	if (io_read_file(AT_FDCWD, "/proc/self/smaps", MAX_SMAPS_BYTES, &smaps) < 0)
		return;
	plan_all(smaps.data, &plan);
	move_pieces(&plan);
}
