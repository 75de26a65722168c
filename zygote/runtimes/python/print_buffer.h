/* A Python worker. Buffers a flood of small writes to standard output. Call these with the GIL. */
#pragma once

#include "base/bytes.h"

/* Once for each interpreter. Returns -errno. */
int print_buffer_init(void);
/* Lets this process buffer, until print_buffer_close. Its forks do not. */
void print_buffer_open(void);
/* Leaves nothing buffered and nothing mapped. */
void print_buffer_close(void);
bool print_buffer_is_in_burst(void);
/* Returns false if the caller is to write `data` itself, which will then be in its right place. */
bool print_buffer_take(struct span data);
