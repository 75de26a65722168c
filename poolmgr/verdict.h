/* poolmgr. What a job used and which limits it met, as seen from outside its sandbox. */
#pragma once

#include "poolmgr/job.h"

/* How far a counter has risen above `before`. */
uint64_t verdict_count(const struct job *job, enum cgroup_counter counter, uint64_t before);
bool verdict_is_over_cpu(const struct job *job, uint64_t used_us);
/* The first verdict stands. */
void verdict_set(struct job *job, enum status verdict);
/* A counter's first reading is the slow one: takes it while the job runs. */
void verdict_prepare(const struct job *job);
/* At the job's end, before the kill: fills in its usage, and sets the verdict that follows. */
void verdict_measure(struct job *job);
/* Lets the verdict override what the sandbox said of its end. */
void verdict_apply(struct job *job);
