/* The writer: a fork of a worker, confined like the code. It must not allocate. */
#include "zygote/image/survey.h"

#include "base/text.h"
#include "zygote/image/anonymous.h"
#include "zygote/image/identity.h"
#include "zygote/image/machine.h"
#include "zygote/image/maps.h"
#include "zygote/layout.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/sysmacros.h>

#define DELETED " (deleted)"
#define MEMFD "/memfd:"
/* Where each file that maps cannot name is mapped for a moment, to learn how maps numbers it. */
#define PROBES_ADDRESS (IMAGE_ZONE_START + 768 * MIB)
enum {
	MAX_MEMFD_NAME_BYTES = 249,
	STAT_START_CODE = 26,
	STAT_START_DATA = 45,
	STAT_ENV_END = 51,
};

/* A line of smaps, and those that follow it. */
struct mapping {
	struct maps_line line;
	bool has_own_pages, has_swap;
	bool is_covered; /* its pages are the last image's, and not its file's */
	char name[PATH_MAX];
};

int survey_fail(struct survey *survey, int rc, const char *action, const char *object)
{
	if (rc < 0 && survey->why[0] == '\0') {
		survey->error = rc;
		(void)text_format(survey->why, sizeof survey->why, "cannot %s%s", action, object);
	}
	return rc;
}

int survey_add_text(struct survey *survey, const char *text)
{
	uint32_t place = survey->footer.text_bytes;
	size_t size = strlen(text) + 1;
	if (size > IMAGE_MAX_TEXT_BYTES - place)
		return survey_fail(survey, -E2BIG, "name so many files", "");
	memcpy(survey->text + place, text, size);
	survey->footer.text_bytes += (uint32_t)size;
	return (int)place;
}

/* Returns its index. */
static int add_file(struct survey *survey, struct image_file file, const char *path,
		    struct file_key key)
{
	if (survey->footer.file_count == IMAGE_MAX_FILES)
		return survey_fail(survey, -E2BIG, "name so many files", "");
	int place = survey_add_text(survey, path);
	if (place < 0)
		return place;
	file.path = (uint32_t)place;
	survey->files[survey->footer.file_count] = file;
	survey->keys[survey->footer.file_count] = key;
	return (int)survey->footer.file_count++;
}

static bool starts_with(const char *text, const char *start)
{
	return strncmp(text, start, strlen(start)) == 0;
}

static bool is_marked_deleted(const char *name)
{
	size_t size = strlen(name);
	return size > strlen(DELETED) && strcmp(name + size - strlen(DELETED), DELETED) == 0;
}

static int add_unnamed(struct survey *survey, char *name, struct image_file file,
		       struct file_key key)
{
	if (is_marked_deleted(name))
		name[strlen(name) - strlen(DELETED)] = '\0';
	bool is_memfd = starts_with(name, MEMFD);
	bool is_memory = is_memfd || strcmp(name, "/dev/zero") == 0 || name[0] == '[' ||
			 starts_with(name, "/SYSV");
	file.kind = is_memory ? IMAGE_FILE_MEMORY : IMAGE_FILE_DELETED;
	name += is_memfd ? strlen(MEMFD) : 0;
	if (is_memory && strlen(name) > MAX_MEMFD_NAME_BYTES)
		name[MAX_MEMFD_NAME_BYTES] = '\0';
	return add_file(survey, file, name, key);
}

/* Opens the file that is to be added next, and maps it for read_probes. Returns the descriptor. */
static int probe(struct survey *survey, const char *path, mode_t mode, const char *name)
{
	int fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd < 0 && errno == EACCES && chmod(path, S_IRUSR) == 0) {
		fd = open(path, O_RDONLY | O_CLOEXEC);
		(void)chmod(path, mode & ALLPERMS);
	}
	if (fd < 0)
		return survey_fail(survey, -errno, "read ", name);
	void *place = pointer_to(PROBES_ADDRESS + survey->footer.file_count * IMAGE_PAGE);
	if (mmap(place, IMAGE_PAGE, PROT_NONE, MAP_PRIVATE | MAP_FIXED, fd, 0) == MAP_FAILED)
		return survey_fail(survey, -errno, "map ", name);
	return fd;
}

int survey_add_link(struct survey *survey, const char *path)
{
	struct stat info;
	if (stat(path, &info) < 0)
		return survey_fail(survey, -errno, "read ", path);
	int fd = probe(survey, path, info.st_mode, path);
	if (fd < 0)
		return fd;
	close(fd);
	return add_file(survey, (struct image_file){ .kind = IMAGE_FILE_SCRATCH }, path,
			(struct file_key){ .fd = -1 });
}

static int add_open_file(struct survey *survey, int fd, const struct stat *info)
{
	char link[32];
	char *name = survey->room;
	(void)text_format(link, sizeof link, "/proc/self/fd/%d", fd);
	ssize_t size = readlink(link, name, PATH_MAX);
	name[size < 0 ? 0 : size] = '\0';
	/* One of its own, since the worker's has an offset to keep and may be only for writing. */
	int own = probe(survey, link, info->st_mode, name);
	if (own < 0)
		return own;
	struct image_file file = { .mode = info->st_mode & ACCESSPERMS,
				   .identity = { .size = (uint64_t)info->st_size,
						 .device = info->st_dev,
						 .inode = info->st_ino } };
	return add_unnamed(survey, name, file, (struct file_key){ .fd = own });
}

int survey_add_descriptor(struct survey *survey, int fd)
{
	struct stat info;
	if (fstat(fd, &info) < 0)
		return survey_fail(survey, -errno, "read a file that a thread has closed", "");
	int index = 0;
	while ((uint32_t)index < survey->footer.file_count &&
	       (survey->files[index].identity.device != info.st_dev ||
		survey->files[index].identity.inode != info.st_ino))
		index++;
	if ((uint32_t)index == survey->footer.file_count)
		index = add_open_file(survey, fd, &info);
	if (index < 0)
		return index;
	if (survey->footer.descriptor_count == IMAGE_MAX_DESCRIPTORS)
		return survey_fail(survey, -E2BIG, "keep so many open files", "");
	survey->descriptors[survey->footer.descriptor_count++] =
		(struct image_descriptor){ (uint32_t)fd, (uint32_t)index };
	return 0;
}

static int read_probes(struct survey *survey)
{
	struct maps maps;
	struct maps_line line;
	maps_open(&maps, "/proc/self/maps", survey->room, sizeof survey->room);
	for (char *text; (text = maps_next(&maps)) && maps_parse(text, &line);) {
		uint64_t index = (line.start - PROBES_ADDRESS) / IMAGE_PAGE;
		if (index < survey->footer.file_count) {
			survey->keys[index].device = line.device;
			survey->keys[index].inode = line.inode;
		}
	}
	return maps_close(&maps);
}

static int find_file(const struct survey *survey, const struct maps_line *line, bool may_be_unnamed)
{
	for (int i = (int)survey->footer.file_count - 1; i >= 0; i--)
		if (survey->keys[i].inode == line->inode &&
		    survey->keys[i].device == line->device &&
		    (may_be_unnamed || survey->files[i].kind <= IMAGE_FILE_SCRATCH))
			return i;
	return -ENOENT;
}

static bool is_read_only(const char *path)
{
	struct statfs info;
	return statfs(path, &info) == 0 && (info.f_flags & ST_RDONLY);
}

/* -ENOENT for a file that the restorer would not find, or not as it is mapped. */
static int add_named(struct survey *survey, const struct mapping *mapping)
{
	const struct maps_line *line = &mapping->line;
	const char *path = line->name;
	struct stat info;
	/* Our own files change with each release, so the image has their pages. */
	if (path[0] != '/' || starts_with(path, SANDBOX_GUEST_DIR "/") || is_marked_deleted(path) ||
	    stat(path, &info) < 0 || !S_ISREG(info.st_mode))
		return -ENOENT;
	/* An overlay may add high bits. A template's scratch is not ours, whatever its names. */
	if (!line->is_shared && (uint32_t)info.st_ino != (uint32_t)line->inode)
		return -ENOENT;
	struct image_file file = { .kind = IMAGE_FILE_SCRATCH };
	if (is_read_only(path)) {
		file.kind = IMAGE_FILE_SHARED;
		if (identity_take(path, &file.identity) < 0)
			return -ENOENT;
	}
	return add_file(survey, file, path, (struct file_key){ line->device, line->inode, -1 });
}

int survey_add_dependency(struct survey *survey, const char *path)
{
	struct image_file file = { .kind = IMAGE_FILE_SHARED };
	if (path[0] != '/' || starts_with(path, SANDBOX_GUEST_DIR "/") || !is_read_only(path) ||
	    identity_take(path, &file.identity) < 0)
		return 0;
	return add_file(survey, file, path, (struct file_key){ .fd = -1 });
}

static bool is_in_memory(const struct survey *survey, uint32_t file, uint64_t device)
{
	struct stat info;
	struct statfs system;
	return survey->files[file].kind == IMAGE_FILE_MEMORY ||
	       (stat("/dev/shm", &info) == 0 && statfs("/dev/shm", &system) == 0 &&
		system.f_type == TMPFS_MAGIC &&
		device == ((uint64_t)major(info.st_dev) << 32 | minor(info.st_dev)));
}

/* Gives the region its file, if it is to have one. Returns an enum source_pages. */
static int choose_file(struct survey *survey, struct mapping *mapping, bool may_write,
		       struct image_region *region)
{
	const struct maps_line *line = &mapping->line;
	int written = mapping->has_own_pages || mapping->has_swap ? SOURCE_WRITTEN : SOURCE_NONE;
	if (line->inode == 0 && !line->is_shared)
		return strcmp(mapping->name, "[vdso]") == 0 ? SOURCE_ALL : written;
	int index = find_file(survey, line, line->is_shared);
	if (index < 0)
		index = add_named(survey, mapping);
	if (index == -ENOENT && !line->is_shared)
		return strcmp(mapping->name, "/dev/zero") == 0 ? written : SOURCE_ALL;
	if (index == -ENOENT)
		index = add_unnamed(survey, mapping->name,
				    (struct image_file){ .mode = S_IRUSR | S_IWUSR },
				    (struct file_key){ line->device, line->inode, -1 });
	if (index < 0)
		return index;

	region->file = (uint32_t)index;
	region->file_offset = line->offset;
	if (!line->is_shared)
		return mapping->is_covered ? SOURCE_ALL : written;
	struct image_file *file = &survey->files[index];
	region->flags = IMAGE_REGION_SHARED;
	file->is_written |= may_write;
	if (file->kind <= IMAGE_FILE_SCRATCH || survey->keys[index].fd >= 0)
		return SOURCE_NONE;
	file->identity.size = max_u64(file->identity.size, line->offset + region->size);
	return !mapping->has_swap && is_in_memory(survey, region->file, line->device)
		       ? SOURCE_RESIDENT
		       : SOURCE_ALL;
}

static bool is_left_out(const struct survey *survey, const struct mapping *mapping)
{
	const struct maps_line *line = &mapping->line;
	/* The first vDSO is the one that libc calls. Later ones are only reached through its copy.
	 */
	bool is_first_vdso = line->start == getauxval(AT_SYSINFO_EHDR);
	return line->start == (uintptr_t)survey || line->start >= IMAGE_ADDRESS_END ||
	       line->start - IMAGE_ZONE_START < IMAGE_ZONE_BYTES ||
	       (maps_is_vdso(line) && !is_first_vdso);
}

static bool continues(const struct image_region *last, const struct image_region *next)
{
	return last->start + last->size == next->start && last->protection == next->protection &&
	       last->flags == next->flags && last->file == next->file &&
	       (last->file == IMAGE_NO_FILE ||
		(!(last->flags & IMAGE_REGION_SHARED) &&
		 last->file_offset + last->size == next->file_offset));
}

static int add_mapping(struct survey *survey, struct mapping *mapping, const char *flags)
{
	const struct maps_line *line = &mapping->line;
	if (is_left_out(survey, mapping))
		return 0;
	if (survey->source_count == IMAGE_MAX_REGIONS)
		return survey_fail(survey, -E2BIG, "keep so many mappings", "");
	if (line->start < IMAGE_ZONE_START && line->end > IMAGE_ZONE_START)
		return survey_fail(survey, -EADDRINUSE, "keep memory where the restorer goes", "");
	struct image_region region = {
		.start = line->start,
		.size = line->end - line->start,
		.file = IMAGE_NO_FILE,
		.protection = line->protection,
		.flags = (strstr(flags, " gd") ? IMAGE_REGION_STACK : 0U) |
			 (strstr(flags, " wf") ? IMAGE_REGION_WIPED_ON_FORK : 0U) |
			 (strstr(flags, " nr") ? IMAGE_REGION_UNRESERVED : 0U),
	};
	int pages = choose_file(survey, mapping, strstr(flags, " sh"), &region);
	if (pages < 0)
		return pages;
	uint32_t *count = &survey->footer.region_count;
	if (*count > 0 && continues(&survey->regions[*count - 1], &region))
		survey->regions[*count - 1].size += region.size;
	else
		survey->regions[(*count)++] = region;
	survey->sources[survey->source_count++] =
		(struct source){ line->start, line->end, *count - 1, (enum source_pages)pages };
	return 0;
}

/* A newline is the one character that maps escapes. */
static void copy_name(struct mapping *mapping)
{
	size_t size = 0;
	for (const char *from = mapping->line.name; *from && size < sizeof mapping->name - 1;) {
		bool is_newline = starts_with(from, "\\012");
		mapping->name[size++] = is_newline ? '\n' : *from;
		from += is_newline ? strlen("\\012") : 1;
	}
	mapping->name[size] = '\0';
	mapping->line.name = mapping->name;
}

/* So that what the last image laid over a file is that file's in the next one too. */
static int add_parts(struct survey *survey, struct mapping *mapping, const char *flags)
{
	int rc = 0;
	for (struct maps_line rest = mapping->line; rc == 0 && rest.start < rest.end;
	     rest.start = mapping->line.end) {
		mapping->line = rest;
		mapping->is_covered = anonymous_uncover(&mapping->line);
		rc = add_mapping(survey, mapping, flags);
	}
	return rc;
}

static bool is_more_than_none(const char *line)
{
	return strtoull(strchr(line, ':') + 1, NULL, 10) > 0;
}

int survey_mappings(struct survey *survey)
{
	int rc = survey->footer.file_count > 0 ? read_probes(survey) : 0;
	struct maps maps;
	struct mapping mapping = { .line.name = mapping.name };
	maps_open(&maps, "/proc/self/smaps", survey->room, sizeof survey->room);
	for (char *text; rc == 0 && (text = maps_next(&maps));) {
		if (maps_parse(text, &mapping.line))
			copy_name(&mapping);
		else if (starts_with(text, "Anonymous:"))
			mapping.has_own_pages = is_more_than_none(text);
		else if (starts_with(text, "Swap:"))
			mapping.has_swap = is_more_than_none(text);
		else if (starts_with(text, "VmFlags:")) /* the last of them */
			rc = add_parts(survey, &mapping, text);
	}
	int closed = maps_close(&maps);
	return survey_fail(survey, rc < 0 ? rc : closed, "read its mappings", "");
}

static ssize_t read_own(struct survey *survey, const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t size = fd < 0 ? -1 : read(fd, survey->room, sizeof survey->room - 1);
	if (size <= 0)
		return survey_fail(survey, size < 0 ? -errno : -EIO, "read ", path);
	survey->room[size] = '\0';
	return size;
}

/* Older kernels have room for no more than these, which are all that libraries look for. */
static int read_auxv(struct survey *survey)
{
	ssize_t size = read_own(survey, "/proc/self/auxv");
	size_t count = 0;
	for (ssize_t at = 0; at < size && count < IMAGE_AUXV_WORDS - 2;
	     at += (ssize_t)sizeof(Elf64_auxv_t)) {
		Elf64_auxv_t entry;
		memcpy(&entry, survey->room + at, sizeof entry);
		if (entry.a_type > AT_HWCAP2 && entry.a_type < AT_EXECFN)
			continue;
		survey->footer.auxv[count++] = entry.a_type;
		survey->footer.auxv[count++] = entry.a_un.a_val;
	}
	return size < 0 ? (int)size : 0;
}

int survey_process(struct survey *survey)
{
	ssize_t size = read_own(survey, "/proc/self/stat");
	if (size < 0)
		return (int)size;
	uint64_t fields[STAT_ENV_END + 1] = { 0 };
	char *text = strrchr(survey->room, ')'); /* the end of the second */
	for (size_t i = 3; i < ARRAY_LEN(fields) && text && (text = strchr(text, ' ')); i++)
		fields[i] = strtoull(++text, NULL, 10);
	const uint64_t *code = fields + STAT_START_CODE;
	const uint64_t *data = fields + STAT_START_DATA;
	survey->footer.bounds = (struct image_bounds){
		.start_code = code[0],
		.end_code = code[1],
		.start_stack = code[2],
		.start_data = data[0],
		.end_data = data[1],
		.start_brk = data[2],
		.arg_start = data[3],
		.arg_end = data[4],
		.env_start = data[5],
		.env_end = data[6],
		.brk = (uint64_t)SYS(brk, 0),
	};
	return read_auxv(survey);
}
