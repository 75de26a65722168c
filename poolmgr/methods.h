/* poolmgr. The methods. Each takes a parsed call of a known tenant, and sees to its one reply. */
#pragma once

#include "poolmgr/call.h"

void method_hello(struct call *call);
void method_stats(struct call *call);
void method_run(struct call *call);
void method_batch(struct call *call);
void method_lease(struct call *call);
/* exec, put, get and list, which take turns on their lease. */
void method_use_lease(struct call *call);
void method_interrupt(struct call *call);
void method_release(struct call *call);
