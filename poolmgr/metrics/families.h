/* poolmgr, unprivileged. Every metric: its name, its help, and where its value comes from. */
#pragma once

#include "poolmgr/metrics/health.h"

void families_write(const struct daemon *daemon, const struct health_report *health,
		    struct buf *out);
