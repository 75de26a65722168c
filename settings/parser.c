/* Pure. The sections of a settings file while it is read. */
#include "settings/parser.h"

#include "base/text.h"

#include <stdarg.h>
#include <stdio.h>

void parser_fail(struct parser *parser, unsigned line, const char *format, ...)
{
	if (parser->failed)
		return;
	parser->failed = true;

	char text[2 * PARSER_LINE_BYTES];
	va_list arguments;
	va_start(arguments, format);
	(void)vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	text_append_printable(parser->problem, span_of(parser->file_name), false);
	buf_printf(parser->problem, ":%u: ", line);
	text_append_printable(parser->problem, span_of(text), false);
	buf_printf(parser->problem, "%s", "");
}

int parser_find_row(const struct setting_list *list, const char *key)
{
	for (size_t i = 0; i < list->count; i++)
		if (strcmp(list->rows[i].key, key) == 0)
			return (int)i;
	return -1;
}

unsigned parser_line_of(const struct parser *parser, const struct block *block, const char *key)
{
	int row = parser_find_row(&parser->lists[block->section], key);
	CHECK(row >= 0);
	return block->key_lines[row];
}

static void store_defaults(const struct setting_list *list, void *base)
{
	for (const struct setting *row = list->rows; row < list->rows + list->count; row++) {
		AUTO_BUF struct buf why = { 0 };
		char value[sizeof(row->standard)];
		memcpy(value, row->standard, sizeof(value));
		int rc = value[0] ? settings_store(row, value, base, &why) : 0;
		CHECK(rc == 0);
	}
}

struct block *parser_open_block(struct parser *parser, enum section section, const char *name)
{
	for (struct block *old = parser->blocks; old < parser->blocks + parser->block_count; old++)
		if (old->section == section && strcmp(old->name, name) == 0)
			return old;

	struct settings *settings = parser->settings;
	struct block block = { section, "", settings, parser->line, { 0 } };
	if (section == SECTION_POOL) {
		if (settings->pool_count == SETTINGS_MAX_POOLS)
			return NULL;
		struct pool_settings *pool = block.base = &settings->pools[settings->pool_count++];
		text_format(pool->name, sizeof(pool->name), "%s", name);
		block.name = pool->name;
	} else if (section == SECTION_TENANT) {
		if (settings->tenant_count == SETTINGS_MAX_TENANTS)
			return NULL;
		struct tenant_settings *tenant = block.base =
			&settings->tenants[settings->tenant_count++];
		text_format(tenant->name, sizeof(tenant->name), "%s", name);
		block.name = tenant->name;
	} else if (section == SECTION_CREDENTIAL) {
		if (settings->credential_count == SETTINGS_MAX_CREDENTIALS)
			return NULL;
		struct credential_settings *credential = block.base =
			&settings->credentials[settings->credential_count++];
		text_format(credential->name, sizeof(credential->name), "%s", name);
		block.name = credential->name;
	}
	settings->fleet.enabled |= section == SECTION_FLEET;
	store_defaults(&parser->lists[section], block.base);
	parser->blocks[parser->block_count] = block;
	return &parser->blocks[parser->block_count++];
}
