/* A Python template and its workers. Takes a job's page faults before it comes. */
#pragma once

#include "base/bytes.h"

/*
 * In a fork: appends the pages that it has faulted on, each as a uint64_t address, plus 1 if it
 * was copied and not merely mapped. Returns -errno.
 */
int pages_record(struct buf *plan);
/* In another fork: copies and maps such pages, in rising request, for less than faults cost. */
void pages_populate(struct span plan);
/*
 * Uses up the gaps in the heaps, for good. A fork's new objects then lie together on a few fresh
 * pages, where they would have made it copy one page for every gap.
 */
void pages_fill_gaps(void *(*allocate_small)(size_t size), size_t small_max_bytes);
/*
 * Has forks inherit the mapped pages of the programs or libraries that hold these functions. Every
 * job runs them, and copying their page tables is cheaper than faulting them in again.
 */
void pages_hand_down(const void *const *functions, size_t count);
