/* A Python worker. Who else could write to its standard output. */
#pragma once

#include <stdbool.h>

/*
 * Whether a child or another thread might run before this thread's next system call. Either can be
 * handed its turn through memory alone. If in doubt, it says that one might.
 */
bool other_writers_may_run(void);
