/* sandpool http, unprivileged. Interpreters' versions, which Piston's clients select by. */
#pragma once

#include "clients/http/languages.h"

/*
 * Runs a job in the pool of each standard language in `wanted`, {language: pool}, whose version is
 * not known, and then calls `then`. Takes `wanted`. Leaves exchange->state free for other use.
 * An error fails the exchange only if it is about the one language that was wanted.
 */
void versions_learn(struct exchange *exchange, json_t *wanted, void (*then)(struct exchange *));
/* Three numbers; "0.0.0" if unknown. Valid until the loop's next turn. */
const char *versions_get(const struct exchange *exchange, const char *language);
