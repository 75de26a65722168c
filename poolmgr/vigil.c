/* poolmgr. Pure. */
#include "poolmgr/vigil.h"

bool vigil_begin(struct vigil *vigil, uint64_t now_ns)
{
	if (vigil->skips > 0) {
		vigil->skips--;
		return false;
	}
	vigil->until_ns = now_ns + VIGIL_NS;
	return true;
}

void vigil_end(struct vigil *vigil)
{
	if (vigil->until_ns != 0)
		*vigil = (struct vigil){ 0 };
}

bool vigil_goes_on(struct vigil *vigil, uint64_t now_ns)
{
	if (vigil->until_ns != 0 && now_ns >= vigil->until_ns) {
		vigil->until_ns = 0;
		vigil->skips = vigil->penalty;
		if (vigil->penalty < VIGIL_MOST_SKIPS)
			vigil->penalty = 2 * vigil->penalty + 1;
	}
	return vigil->until_ns != 0;
}
