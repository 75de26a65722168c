/*
 * A restored worker. What was anonymous memory is now a private mapping of the image, and two calls
 * can tell: MADV_DONTNEED would bring back the image's bytes where an allocator counts on zeroes,
 * and mremap would grow into the pages that follow, or past the end of the file. The same goes for
 * what was written to a private mapping of a file, where MADV_DONTNEED must bring back the file's.
 */
#pragma once

#include "zygote/image/format.h"
#include "zygote/image/maps.h"

/* Finds libc's two functions. Returns -errno. */
int anonymous_prepare(void);
/* In the writer: has them jump to ours, which first make such memory anonymous again. */
int anonymous_redirect(void);
/* In the restored worker, before either is called. */
void anonymous_begin(const struct image_handoff *handoff);
/*
 * If `line` maps the image, cuts it to the region that it starts in. If that lies over a file which
 * still has its name, makes `line` describe the file and returns true.
 */
bool anonymous_uncover(struct maps_line *line);
