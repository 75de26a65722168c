/* The writer. What its own memory is made of, as the tables of an image that has no pages yet. */
#pragma once

#include "zygote/image/format.h"

#include <limits.h>

/* Which pages of a mapping an image needs. */
enum source_pages {
	SOURCE_NONE,
	SOURCE_WRITTEN,  /* those that are the process's own */
	SOURCE_RESIDENT, /* shared memory, in which reading a hole would fill it */
	SOURCE_ALL,
};

/* A mapping. Neighbours that come back alike share a region. */
struct source {
	uint64_t start, end;
	uint32_t region;
	enum source_pages pages;
};

/* A file as /proc/self/maps numbers it. */
struct file_key {
	uint64_t device, inode;
	int fd; /* to read one with no name from; or -1 */
};

/* It lies in a shared mapping, which the survey leaves out: the rest must not change as it is read.
 */
struct survey {
	int error;
	char why[PATH_MAX + 128];
	struct image_footer footer;
	uint32_t source_count;
	char room[64 * KIB];
	struct source sources[IMAGE_MAX_REGIONS];
	struct file_key keys[IMAGE_MAX_FILES];
	struct image_region regions[IMAGE_MAX_REGIONS];
	struct image_file files[IMAGE_MAX_FILES];
	struct image_run runs[IMAGE_MAX_RUNS];
	struct image_descriptor descriptors[IMAGE_MAX_DESCRIPTORS];
	char text[IMAGE_MAX_TEXT_BYTES];
};

/* Notes the first failure, which the others follow from. Returns `rc`. */
int survey_fail(struct survey *survey, int rc, const char *action, const char *object);
/* The rest return -errno. This one returns the string's place in the text. */
int survey_add_text(struct survey *survey, const char *text);
/* For a descriptor of a file with no name. Call it before survey_mappings. */
int survey_add_descriptor(struct survey *survey, int fd);
/* Likewise, for a file in scratch that may be mapped under a name that it has lost. */
int survey_add_link(struct survey *survey, const char *path);
int survey_mappings(struct survey *survey);
/* A file that must not change, though it is not mapped. Those in scratch are passed over. */
int survey_add_dependency(struct survey *survey, const char *path);
/* Fills in the footer's bounds and auxiliary vector. */
int survey_process(struct survey *survey);
