/* A Python template, with one thread. */
#pragma once

/* Moves the heaps to huge pages, whose entries a fork copies, and an exit drops, in batches. */
void huge_pages_move_heaps(void);
