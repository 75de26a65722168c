/* sandpool http, unprivileged. A job's output as server-sent events. */
#pragma once

#include "clients/http/exchange.h"

#define EVENTS_TYPE "text/event-stream"

/* As exchange_call. The reply is `output` events, then one `result` or `error`. */
void events_call(struct exchange *exchange, const char *method, json_t *params);
