/* The command line. Gathers a job's standard input, which has to be whole before the job starts. */
#pragma once

#include "base/bytes.h"

enum input_mode {
	INPUT_IF_MEANT, /* not from a terminal, nor from a pipe that was only left open */
	INPUT_ALWAYS,
	INPUT_NEVER
};

/* Appends standard input. Logs its failures. */
int input_read(enum input_mode mode, struct buf *out);
