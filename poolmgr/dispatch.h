/* poolmgr. Checks a request and its caller, and hands it to its method. */
#pragma once

#include "poolmgr/call.h"

/* A call that has just arrived. */
void dispatch_call(struct call *call);
/* Serves a parsed call of a known tenant on this host. */
void dispatch_locally(struct call *call);
