/* The command line. Pure. Tells when what was typed at a prompt is ready to run. */
#include "clients/cli/entry.h"

#include <ctype.h>

struct scan {
	enum runtime runtime;
	struct span rest;
	int depth;
	bool in_block;      /* Python: a compound statement has begun */
	bool at_command;    /* the next word would start a statement */
	bool continued;     /* the last line asked for another */
	struct span marker; /* shell: the word that will end a here-document */
};

static bool starts_with(struct span text, const char *prefix)
{
	return text.size >= strlen(prefix) && memcmp(text.data, prefix, strlen(prefix)) == 0;
}

static bool ends_with(struct span text, const char *suffix)
{
	size_t size = strlen(suffix);
	return text.size >= size && memcmp(text.data + text.size - size, suffix, size) == 0;
}

static struct span advance(struct scan *scan, size_t count)
{
	struct span taken = { scan->rest.data, min_u64(count, scan->rest.size) };
	scan->rest = (struct span){ taken.data + taken.size, scan->rest.size - taken.size };
	return taken;
}

static bool at_any(const struct scan *scan, const char *characters)
{
	return scan->rest.size > 0 && scan->rest.data[0] && strchr(characters, scan->rest.data[0]);
}

static struct span take_line(struct scan *scan)
{
	const char *end = memchr(scan->rest.data, '\n', scan->rest.size);
	return advance(scan, end ? (size_t)(end - scan->rest.data) : scan->rest.size);
}

static struct span take_word(struct scan *scan)
{
	size_t size = 0;
	while (size < scan->rest.size &&
	       (isalnum((unsigned char)scan->rest.data[size]) || scan->rest.data[size] == '_'))
		size++;
	return advance(scan, size);
}

static bool is_one_of(struct span word, const char *const *words)
{
	for (; *words; words++)
		if (span_is(word, *words))
			return true;
	return false;
}

/* Returns false if the string is still open at the end. */
static bool skip_string(struct scan *scan)
{
	char c = scan->rest.data[0];
	char quote[] = { c, c, c, '\0' };
	if (scan->runtime != RUNTIME_PYTHON || !starts_with(scan->rest, quote))
		quote[1] = '\0';
	bool shell = scan->runtime == RUNTIME_SHELL;
	bool spans_lines = shell || c == '`' || quote[1];

	advance(scan, strlen(quote));
	while (scan->rest.size > 0 && !starts_with(scan->rest, quote)) {
		if (!spans_lines && at_any(scan, "\n"))
			return true; /* an error, which the runtime will report */
		advance(scan, at_any(scan, "\\") && !(shell && c == '\'') ? 2 : 1);
	}
	return advance(scan, strlen(quote)).size > 0;
}

static bool skip_here_document(struct scan *scan)
{
	while (scan->rest.size > 0) {
		while (at_any(scan, "\t"))
			advance(scan, 1);
		struct span line = take_line(scan);
		advance(scan, 1);
		if (span_equal(line, scan->marker)) {
			scan->marker.size = 0;
			return true;
		}
	}
	return false;
}

static void scan_redirection(struct scan *scan)
{
	advance(scan, 2);
	while (at_any(scan, "- "))
		advance(scan, 1);
	bool quoted = at_any(scan, "'\"");
	advance(scan, quoted);
	if (!at_any(scan, "0123456789"))
		scan->marker = take_word(scan);
	advance(scan, quoted || at_any(scan, "<"));
}

static void scan_word(struct scan *scan)
{
	static const char *const python_blocks[] = { "async", "class", "def",  "for", "if",
						     "try",   "while", "with", NULL };
	static const char *const shell_openers[] = { "case",  "for",   "if", "select",
						     "until", "while", NULL };
	static const char *const shell_closers[] = { "done", "esac", "fi", NULL };
	static const char *const shell_joiners[] = { "do", "else", "then", NULL };

	struct span word = take_word(scan);
	bool at_command = scan->at_command;
	scan->at_command = scan->continued = false;
	if (at_command && scan->runtime == RUNTIME_PYTHON && scan->depth == 0)
		scan->in_block |= is_one_of(word, python_blocks);
	if (at_command && scan->runtime == RUNTIME_SHELL) {
		scan->depth += is_one_of(word, shell_openers) - is_one_of(word, shell_closers);
		scan->at_command = is_one_of(word, shell_joiners);
	}
}

static void scan_punctuation(struct scan *scan)
{
	bool shell = scan->runtime == RUNTIME_SHELL;
	bool python = scan->runtime == RUNTIME_PYTHON;
	/* In a shell, "[" is a command and ")" also ends a pattern, so only braces pair up. */
	scan->depth += at_any(scan, shell ? "{" : "([{") - at_any(scan, shell ? "}" : ")]}");
	scan->in_block |= python && scan->at_command && scan->depth == 0 && at_any(scan, "@");
	scan->continued = shell && (at_any(scan, "|") || starts_with(scan->rest, "&&"));
	scan->in_block |= python && scan->depth == 0 && starts_with(scan->rest, ":\n");
	scan->at_command = shell && at_any(scan, ";&|(){");
	advance(scan, at_any(scan, "\\") || starts_with(scan->rest, "&&") ? 2 : 1);
}

/* Returns false if the text ends inside a string or a here-document. */
static bool scan_token(struct scan *scan, char previous)
{
	bool shell = scan->runtime == RUNTIME_SHELL;
	if (at_any(scan, "\n")) {
		advance(scan, 1);
		scan->at_command = true;
		return scan->marker.size == 0 || skip_here_document(scan);
	}
	if (at_any(scan, scan->runtime == RUNTIME_PYTHON ? "'\"" : "'\"`")) {
		scan->at_command = scan->continued = false;
		return skip_string(scan);
	}
	if (at_any(scan, " \t\r"))
		advance(scan, 1);
	else if (scan->runtime == RUNTIME_NODE
			 ? starts_with(scan->rest, "//")
			 : at_any(scan, "#") && (!shell || isspace((unsigned char)previous)))
		take_line(scan);
	else if (shell && starts_with(scan->rest, "<<"))
		scan_redirection(scan);
	else if (isalnum((unsigned char)scan->rest.data[0]) || at_any(scan, "_"))
		scan_word(scan);
	else
		scan_punctuation(scan);
	return true;
}

bool entry_is_complete(enum runtime runtime, struct span text)
{
	bool given_up = ends_with(text, "\n\n\n");
	struct scan scan = { .runtime = runtime, .rest = text, .at_command = true };
	while (scan.rest.size > 0)
		if (!scan_token(&scan, scan.rest.data == text.data ? '\n' : scan.rest.data[-1]))
			return given_up && runtime != RUNTIME_PYTHON;
	if (given_up)
		return true;
	if (scan.depth > 0 || scan.continued || ends_with(text, "\\\n"))
		return false;
	return !scan.in_block || ends_with(text, "\n\n");
}
