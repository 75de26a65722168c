/* The command line. Writes what a sandbox said: exactly to a file, as text to a terminal. */
#pragma once

#include "base/bytes.h"

#include <jansson.h>

struct console {
	int fd;
	bool terminal;
	bool mid_line;
	int error;       /* the first failed write's -errno; nothing is written after it */
	char partial[4]; /* the start of a character whose end has not arrived */
	size_t partial_size;
};

struct console console_of(int fd);
void console_write(struct console *console, struct span bytes);
/* Writes a character that never ended. */
void console_flush(struct console *console);
/* Starts a new line, unless one has just started. */
void console_end_line(struct console *console);
/* One line of JSON. */
void console_write_json(struct console *console, const json_t *value);
/* `code` if every write succeeded. Otherwise logs the cause, and gives the code to exit with. */
int console_exit_code(const struct console *console, int code, int failure_code);
