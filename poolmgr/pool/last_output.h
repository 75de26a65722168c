/* poolmgr. The end of a job's output, some of which a dead worker may have left in its buffer. */
#pragma once

#include "poolmgr/pool/sandbox.h"

/* As sandbox_drain_output, once the job's code has ended or has been sent its kill. */
void last_output_drain(struct sandbox *sandbox);
