/* The process tier. A cell: an empty sandbox, built by the process that stays on as its init. */
#pragma once

#include "zygote/process/pool.h"
#include "zygote/process/view.h"

/* The same for every cell of a pool. */
struct cell_plan {
	struct pool_handover pool;
	struct view_plan view;
	struct buf lock_filter;
	int template_fd; /* -1 if the agent starts the interpreter */
};

/* Clones a cell for a CONTROL_MAKE. Returns its pid or -errno; the cell reports the rest itself. */
pid_t cell_start(const struct cell_plan *plan, const struct control *order);
