/* Pure. A settings file while it is read: its sections, and the line of each key. */
#pragma once

#include "settings/value.h"

enum {
	PARSER_LINE_BYTES = 4096,
	PARSER_MAX_BLOCKS = 3 + SETTINGS_MAX_POOLS + SETTINGS_MAX_TENANTS + SETTINGS_MAX_CREDENTIALS
};

/* A section of the file. A header that comes again goes on with the same one. */
struct block {
	enum section section;
	const char *name; /* or "" */
	void *base;
	unsigned line;
	unsigned key_lines[SETTING_MAX_KEYS]; /* 0 where the file does not set that row */
};

struct parser {
	struct span rest;
	const char *file_name;
	unsigned line;
	bool awaiting_pair; /* inih has been given a line, and has not called back */
	bool failed;
	struct buf *problem;
	struct settings *settings;
	struct setting_list lists[SECTION_COUNT];
	struct block blocks[PARSER_MAX_BLOCKS];
	size_t block_count;
	struct block *current;
};

/* Records the first problem only. */
void parser_fail(struct parser *parser, unsigned line, const char *format, ...) PRINTF_LIKE(3, 4);
/* Its index, or -1. */
int parser_find_row(const struct setting_list *list, const char *key);
/* The line that set `key` in a section, or 0. */
unsigned parser_line_of(const struct parser *parser, const struct block *block, const char *key);
/* A new one has its defaults. Returns NULL if there is no room for another of its kind. */
struct block *parser_open_block(struct parser *parser, enum section section, const char *name);
