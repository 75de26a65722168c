/*
 * Pure. Reads a settings file. inih splits each `key = value`; lines and section headers are taken
 * here, because inih reports neither line numbers nor empty sections, and cuts long names short.
 */
#include "settings/parse.h"

#include "base/text.h"
#include "protocol/suggest.h"
#include "settings/complete.h"
#include "settings/value.h"

#include <ctype.h>
#include <ini.h>

/* Debian's inih can be told how long a line may be. Other builds keep their own limit. */
extern int ini_max_line __attribute__((weak)); /* NOLINT(readability-redundant-declaration) */

static bool has_name(enum section section)
{
	return section == SECTION_POOL || section == SECTION_TENANT ||
	       section == SECTION_CREDENTIAL;
}

static const char *name_hint(enum section section)
{
	return has_name(section) ? ".NAME" : "";
}

/* `text` follows the opening bracket. */
static void take_header(struct parser *parser, char *text)
{
	char *name = settings_trim(strsep(&text, "]"));
	if (!text || !strchr(";#", *settings_trim(text))) {
		parser_fail(parser, parser->line,
			    "write a section's header alone on its line, as [%s]", name);
		return;
	}
	const char *kind = strsep(&name, ". :");
	name = name ? settings_trim(name) : NULL;

	struct suggestion nearest = { .typed = span_of(kind) };
	enum section section = SECTION_SERVER;
	for (enum section other = 0; other < SECTION_COUNT; other++) {
		suggest_offer(&nearest, settings_section_names[other]);
		if (nearest.word == settings_section_names[other])
			section = other;
	}

	if (nearest.distance > 0 && !suggest_is_close(&nearest))
		parser_fail(parser, parser->line,
			    "unknown section \"%s\": the sections are [server], "
			    "[pool.NAME], [fleet], [tenant.NAME], [network] and [credential.NAME]",
			    kind);
	else if (nearest.distance > 0 || has_name(section) != (name != NULL))
		parser_fail(parser, parser->line,
			    "unknown section [%s%s%s]; did you mean [%s%s%s]?", kind,
			    name ? "." : "", name ? name : "", nearest.word,
			    has_name(section) ? "." : "",
			    !has_name(section) ? ""
			    : name             ? name
					       : "NAME");
	else if (name && !settings_fold_name(name))
		parser_fail(parser, parser->line,
			    "\"%s\" cannot name a %s: use up to %d letters, digits, "
			    "'-', '_' and '.'",
			    name, nearest.word, SETTINGS_NAME_BYTES - 1);
	if (parser->failed)
		return;

	parser->current = parser_open_block(parser, section, name ? name : "");
	if (!parser->current)
		parser_fail(parser, parser->line, "too many [%s.NAME] sections: the most is %d",
			    nearest.word,
			    section == SECTION_POOL     ? SETTINGS_MAX_POOLS
			    : section == SECTION_TENANT ? SETTINGS_MAX_TENANTS
							: SETTINGS_MAX_CREDENTIALS);
}

static void fail_on_key(struct parser *parser, const char *key)
{
	for (enum section section = 0; section < SECTION_COUNT; section++)
		if (parser_find_row(&parser->lists[section], key) >= 0)
			parser_fail(parser, parser->line, "\"%s\" belongs under [%s%s]", key,
				    settings_section_names[section], name_hint(section));
	if (!parser->current) {
		parser_fail(parser, parser->line,
			    "\"%s\" comes before any section, such as [server]", key);
		return;
	}

	enum section section = parser->current->section;
	const struct setting_list *list = &parser->lists[section];
	struct suggestion nearest = { .typed = span_of(key) };
	for (size_t i = 0; i < list->count; i++)
		suggest_offer(&nearest, list->rows[i].key);
	parser_fail(parser, parser->line,
		    suggest_is_close(&nearest)
			    ? "unknown key \"%s\" in [%s%s]; did you mean \"%s\"?"
			    : "unknown key \"%s\" in [%s%s]; the nearest is \"%s\"",
		    key, settings_section_names[section], name_hint(section), nearest.word);
}

/* Drops a comment that starts with " #", and quotes around the whole value. */
static char *bare_value(char *value)
{
	for (char *at = value; *at; at++)
		if (*at == '#' && (at == value || isspace((unsigned char)at[-1]))) {
			*at = '\0';
			break;
		}
	value = settings_trim(value);
	if (*value != '"' && *value != '\'')
		return value;
	char *closing = strchr(value + 1, *value);
	if (!closing || closing[1] != '\0')
		return value;
	*closing = '\0';
	return value + 1;
}

static int take_pair(void *context, const char *section, const char *name, const char *given)
{
	(void)section;
	struct parser *parser = context;
	parser->awaiting_pair = false;

	char key[2 * SETTING_KEY_BYTES], value[PARSER_LINE_BYTES];
	text_format(key, sizeof(key), "%s", name);
	text_format(value, sizeof(value), "%s", given ? given : "");
	for (char *at = key; *at; at++)
		*at = (char)(*at == '-' || *at == ' ' ? '_' : tolower((unsigned char)*at));

	struct block *block = parser->current;
	int row = block ? parser_find_row(&parser->lists[block->section], key) : -1;
	if (row < 0) {
		fail_on_key(parser, key);
		return 0;
	}

	const struct setting *setting = &parser->lists[block->section].rows[row];
	AUTO_BUF struct buf why = { 0 };
	if (block->key_lines[row] && setting->kind != SETTING_MOUNT &&
	    setting->kind != SETTING_HOSTS)
		parser_fail(parser, parser->line,
			    "\"%s\" is already set on line %u: keep one of the two", key,
			    block->key_lines[row]);
	else if (settings_store(setting, bare_value(value), block->base, &why) < 0)
		parser_fail(parser, parser->line, "%s: %s", key,
			    why.failed ? "bad value" : why.data);
	block->key_lines[row] = parser->line;
	return !parser->failed;
}

static bool take_prefix(struct span *text, const char *prefix)
{
	size_t size = strlen(prefix);
	if (text->size < size || memcmp(text->data, prefix, size) != 0)
		return false;
	*text = (struct span){ text->data + size, text->size - size };
	return true;
}

/* Copies out one line, which ends with LF, CRLF or CR. A comment may be of any length. */
static char *take_line(struct parser *parser, char line[PARSER_LINE_BYTES])
{
	struct span *rest = &parser->rest;
	size_t size = 0;
	bool comment = false;
	parser->line++;
	while (rest->size > 0 && !take_prefix(rest, "\r\n") && !take_prefix(rest, "\n") &&
	       !take_prefix(rest, "\r")) {
		if (take_prefix(rest, "\xef\xbb\xbf"))
			continue;
		char byte = ' ';
		if (!take_prefix(rest, "\xc2\xa0")) { /* the no-break space of a web page */
			byte = *rest->data++;
			rest->size--;
		}
		if (byte == '\0')
			parser_fail(parser, parser->line,
				    "a NUL byte: save the file as UTF-8, not UTF-16");
		comment |= size == 0 && (byte == ';' || byte == '#');
		if (!comment && size < PARSER_LINE_BYTES - 1 &&
		    (size > 0 || !isspace((unsigned char)byte)))
			line[size++] = byte;
	}
	line[size] = '\0';
	return line;
}

/* inih's source of lines: it gets only those that should be `key = value`. */
static char *next_pair(char *out, int capacity, void *context)
{
	struct parser *parser = context;
	if (parser->awaiting_pair)
		parser_fail(parser, parser->line,
			    "write \"key = value\", \"[section]\" or \"; a comment\"");

	size_t most = min_u64((size_t)capacity, PARSER_LINE_BYTES) - 3;
	while (!parser->failed && parser->rest.size > 0) {
		char copy[PARSER_LINE_BYTES];
		char *line = take_line(parser, copy);
		if (strlen(line) > most) {
			parser_fail(parser, parser->line,
				    "the line is too long: the most is %zu bytes", most);
		} else if (line[0] == '[') {
			take_header(parser, line + 1);
		} else if (line[0] != '\0' && !parser->failed) {
			parser->awaiting_pair = true;
			text_format(out, (size_t)capacity, "%s\n", line);
			return out;
		}
	}
	return NULL;
}

static void parse_text(struct parser *parser, struct span text)
{
	parser->rest = text;
	if (&ini_max_line)
		ini_max_line = PARSER_LINE_BYTES;
	if (ini_parse_stream(next_pair, parser, take_pair, parser) != 0)
		parser_fail(parser, parser->line,
			    "write \"key = value\", \"[section]\" or \"; a comment\"");
}

int settings_parse(struct span text, const char *file_name, struct settings *ret,
		   struct buf *problem)
{
	AUTO_FREE struct parser *parser = calloc(1, sizeof(*parser));
	if (!parser)
		return -ENOMEM;
	parser->file_name = file_name;
	parser->problem = problem;
	parser->settings = memset(ret, 0, sizeof(*ret));
	for (enum section section = 0; section < SECTION_COUNT; section++)
		settings_list(section, &parser->lists[section]);

	(void)parser_open_block(parser, SECTION_SERVER, "");
	(void)parser_open_block(parser, SECTION_NETWORK,
				""); /* Its defaults hold without the section. */
	parse_text(parser, text);
	settings_complete(parser);
	return parser->failed ? -EINVAL : 0;
}
