/*
 * A Python worker, fully confined. The script's own file, made in steps so that few are left for
 * when the code comes. Any step may be left out, and none can fail: a script runs without its file.
 */
#pragma once

#include "base/bytes.h"

/* Makes it with no name, since the job may turn out not to be a script. */
void source_reserve(void);
void source_release(void);
/* Names it, or empties a file that has the name. */
void source_create(void);
/* Fills and closes it. */
void source_write(struct span code);
