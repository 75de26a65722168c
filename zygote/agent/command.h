/* The agent. Pure. The `command` setting of a pool. */
#pragma once

#include "base/bytes.h"

enum {
	COMMAND_NAME_BYTES = 32
};

/* The name of the file that holds the code: "main", or "main.go" if the command has {file}.go. */
void command_file_name(const char *command, char ret[COMMAND_NAME_BYTES]);
/*
 * Appends the words, each with a NUL. Blanks part them, except between single or double quotes,
 * and {file} becomes /sandbox/main. Nothing else is special.
 */
void command_expand(const char *command, struct buf *arguments);
