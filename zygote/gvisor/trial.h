/* A gVisor zygote, before it serves. Finds what works on this host by starting real sandboxes. */
#pragma once

#include "zygote/gvisor/holder.h"

/*
 * Sets the platform, the verb and the memory allowance, and leaves any checkpoint in YARD_IMAGE.
 * If no sandbox will start, that is reported, and ends the zygote.
 */
void trial_choose(struct gvisor_pool *pool);
