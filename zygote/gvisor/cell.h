/* A gVisor zygote. One sandbox, for poolmgr. */
#pragma once

#include "zygote/gvisor/holder.h"

/* Clones a holder, which answers `order` itself. Returns its pid, or -errno. */
pid_t gvisor_cell_start(const struct gvisor_pool *pool, const struct control *order);
