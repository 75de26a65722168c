/* poolmgr. Measures and throttles, from outside, a sandbox that is one process with no cgroup. */
#pragma once

#include "poolmgr/pool/sandbox.h"

/* As cgroup_read. It has the CPU time and the peak, while it lives or once they have been kept. */
int one_process_read(const struct sandbox *sandbox, enum cgroup_counter counter, uint64_t *ret);
void one_process_keep_counters(struct sandbox *sandbox);
void one_process_set_stopped(struct sandbox *sandbox, bool stopped);
