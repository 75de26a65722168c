/* A restored worker and its forks. Runs within malloc, on any thread, so it must not allocate. */
#include "zygote/image/anonymous.h"

#include "zygote/image/check.h"
#include "zygote/image/machine.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

enum {
	ROOM_BYTES = 2 * KIB, /* a thread that is ending has little stack left */
	ADVICE_DONTNEED_LOCKED = 24
};

static char *libc_madvise, *libc_mremap;
static const struct image_handoff *restored;
static uint64_t image_device, image_inode;
static uint64_t file_inodes[IMAGE_MAX_FILES]; /* that find_file_beneath saw as this process began */

/* Most calls are about newer memory, and need no look at /proc. */
static bool may_be_the_images(uint64_t start, uint64_t size)
{
	size_t count = restored ? restored->footer->region_count : 0;
	size_t i = count > 0 ? image_search_regions(restored->regions, count, start) : 0;
	for (; i < count && restored->regions[i].start < start + size; i++)
		if (restored->regions[i].run_count > 0)
			return start % IMAGE_PAGE == 0;
	return false;
}

static bool is_the_images(const struct maps_line *line)
{
	return line->inode == image_inode && line->device == image_device;
}

/* Calls `visit` with each part of a range that maps the image. */
static long each_part(uint64_t start, uint64_t end,
		      long (*visit)(struct maps_line *part, void *context), void *context)
{
	char room[ROOM_BYTES];
	struct maps maps;
	struct maps_line line;
	long rc = 0;
	maps_open(&maps, "/proc/self/maps", room, sizeof room);
	for (char *text;
	     rc >= 0 && (text = maps_next(&maps)) && maps_parse(text, &line) && line.start < end;) {
		if (line.end <= start || (image_inode != 0 && !is_the_images(&line)))
			continue;
		line.start = max_u64(line.start, start);
		line.end = min_u64(line.end, end);
		rc = visit(&line, context);
	}
	return maps_close(&maps) < 0 ? -ENOMEM : rc;
}

static long note_image(struct maps_line *tables, void *unused)
{
	(void)unused;
	image_device = tables->device;
	__atomic_store_n(&image_inode, tables->inode, __ATOMIC_RELEASE);
	return 0;
}

static long find_image(void)
{
	uint64_t tables = (uintptr_t)restored->regions;
	return image_inode == 0 ? each_part(tables, tables + 1, note_image, NULL) : 0;
}

static long each_image_part(uint64_t start, uint64_t size,
			    long (*visit)(struct maps_line *part, void *context), void *context)
{
	if (!may_be_the_images(start, size))
		return 0;
	long rc = find_image();
	return rc < 0 ? rc : each_part(start, start + size + -size % IMAGE_PAGE, visit, context);
}

/* The path of the file that a region's runs lie over, or NULL. Nothing discards a library's data.
 */
static char *find_file_beneath(const struct image_region *region, struct stat *ret)
{
	const struct image_footer *footer = restored->footer;
	const struct image_file *files = (const void *)(restored->regions + footer->region_count);
	if (region->run_count == 0 || region->file == IMAGE_NO_FILE ||
	    files[region->file].loader_slot != 0)
		return NULL;
	char *path = (char *)footer - footer->text_bytes + files[region->file].path;
	return SYS(newfstatat, AT_FDCWD, path, ret, 0) == 0 ? path : NULL;
}

bool anonymous_uncover(struct maps_line *line)
{
	if (!may_be_the_images(line->start, 1) || find_image() < 0 || !is_the_images(line))
		return false;
	const struct image_region *region = restored->regions;
	region += image_search_regions(region, restored->footer->region_count, line->start);
	line->end = min_u64(line->end, region->start + region->size);
	struct stat info = { 0 };
	char *path = find_file_beneath(region, &info);
	if (!path || info.st_ino != file_inodes[region->file])
		return false;
	line->name = path;
	line->offset = region->file_offset + (line->start - region->start);
	line->device = (uint64_t)major(info.st_dev) << 32 | minor(info.st_dev);
	line->inode = info.st_ino;
	return true;
}

static long replace_with_file(const struct maps_line *part)
{
	long fd = SYS(openat, AT_FDCWD, part->name, O_RDONLY | O_CLOEXEC);
	if (fd < 0)
		return fd;
	long rc = SYS(mmap, part->start, part->end - part->start, part->protection,
		      MAP_PRIVATE | MAP_FIXED, fd, part->offset);
	SYS(close, fd);
	return rc;
}

static long replace_with_zeroes(const struct maps_line *part)
{
	return SYS(mmap, part->start, part->end - part->start, part->protection,
		   MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

static long discard(struct maps_line *whole, void *advice)
{
	long rc = 0;
	while (rc >= 0 && whole->start < whole->end) {
		struct maps_line part = *whole;
		if (!anonymous_uncover(&part))
			rc = replace_with_zeroes(&part);
		else /* The kernel too has MADV_FREE only for anonymous memory. */
			rc = *(int *)advice == MADV_FREE ? -EINVAL : replace_with_file(&part);
		whole->start = part.end;
	}
	return rc;
}

static long note_protection(struct maps_line *part, void *ret)
{
	*(long *)ret = part->protection;
	return 0;
}

static long with_errno(long result)
{
	if (result >= 0)
		return result;
	errno = (int)-result;
	return -1;
}

static long own_madvise(uint64_t start, uint64_t size, int advice)
{
	bool discards =
		advice == MADV_DONTNEED || advice == MADV_FREE || advice == ADVICE_DONTNEED_LOCKED;
	long rc = discards ? each_image_part(start, size, discard, &advice) : 0;
	return with_errno(rc < 0 ? rc : SYS(madvise, start, size, advice));
}

/* As one mapping, which mremap needs, whatever pieces it is in. */
static long replace_with_copy(uint64_t start, uint64_t size, long protection)
{
	long copy = SYS(mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	if (copy < 0)
		return copy;
	long rc = SYS(mprotect, start, size, protection | PROT_READ);
	if (rc == 0) {
		memcpy(pointer_to((uint64_t)copy), pointer_to(start), size);
		rc = SYS(mprotect, copy, size, protection);
	}
	if (rc == 0)
		rc = SYS(mremap, copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, start);
	if (rc < 0)
		SYS(munmap, copy, size);
	return rc;
}

static long own_mremap(uint64_t start, uint64_t size, uint64_t new_size, int flags, uint64_t target)
{
	long protection = -1;
	bool only_shrinks = new_size <= size && !(flags & ~MREMAP_MAYMOVE);
	long rc = only_shrinks ? 0 : each_image_part(start, size, note_protection, &protection);
	if (rc >= 0 && protection >= 0)
		rc = replace_with_copy(start, size + -size % IMAGE_PAGE, protection);
	if (!(flags & MREMAP_FIXED))
		target = 0;
	return with_errno(rc < 0 ? rc : SYS(mremap, start, size, new_size, flags, target));
}

int anonymous_prepare(void)
{
	void *libc = dlopen(LIBC_SO, RTLD_LAZY | RTLD_NOLOAD);
	if (!libc)
		return -ENOENT;
	libc_madvise = dlsym(libc, "madvise");
	libc_mremap = dlsym(libc, "mremap");
	(void)dlclose(libc);
	return libc_madvise && libc_mremap ? 0 : -ENOENT;
}

/* libc calls these itself by their addresses, so nothing but a change to its code will do. */
static int redirect(char *function, uint64_t target)
{
	size_t offset = (uintptr_t)function % IMAGE_PAGE;
	size_t size = offset + IMAGE_JUMP_BYTES;
	long rc = SYS(mprotect, function - offset, size, PROT_READ | PROT_WRITE | PROT_EXEC);
	if (rc < 0)
		return (int)rc;
	machine_write_jump(function, target);
	return (int)SYS(mprotect, function - offset, size, PROT_READ | PROT_EXEC);
}

int anonymous_redirect(void)
{
	int rc = redirect(libc_madvise, (uintptr_t)own_madvise);
	return rc < 0 ? rc : redirect(libc_mremap, (uintptr_t)own_mremap);
}

void anonymous_begin(const struct image_handoff *handoff)
{
	restored = handoff;
	image_inode = 0;
	for (size_t i = 0; i < handoff->footer->region_count; i++) {
		struct stat info = { 0 };
		if (find_file_beneath(&handoff->regions[i], &info))
			file_inodes[handoff->regions[i].file] = info.st_ino;
	}
}
