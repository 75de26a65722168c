/* A Python worker. Has a fork of itself write an image, which returns from here once restored. */
#pragma once

#include "base/bytes.h"
#include "zygote/image/format.h"
#include "zygote/image/link.h"

struct writer_plan {
	const struct image_order *order;
	int out_fd;
	const int *unnamed_fds; /* of regular files, whose contents the image is to hold */
	size_t unnamed_count;
	struct span links, dependencies; /* paths, each with its NUL */
	char why[PATH_MAX + 256];        /* set on failure */
	/* Set in the restored worker, as all of this is part of the image. */
	const struct image_handoff *handoff;
	bool was_open[IMAGE_MAX_DESCRIPTORS];
};

/*
 * Waits until the image is written, and returns 0 or -errno. The caller has blocked all signals.
 * In a restored worker it returns 0 with `handoff` set, as from a fork, and with only the runtime's
 * channel, `unnamed_fds` and the restorer's descriptors open.
 */
int writer_run(struct writer_plan *plan);
