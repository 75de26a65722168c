/* The scrubber, once at start, with the supervisor's privileges. */
#pragma once

#include "base/cgroup_tree.h"

/* Removes the cgroups that dead daemons left beneath `parent`. A live one's is locked. */
void sweep_dead_daemons(const struct cgroup_tree *parent);
