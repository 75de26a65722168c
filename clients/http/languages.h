/* sandpool http, unprivileged. Which pool serves a language that a drop-in route names. */
#pragma once

#include "clients/http/exchange.h"

enum {
	LANGUAGE_MAX_ALIASES = 6
};

/* One that a standard pool runs. The pool has its name, or one of its aliases. */
struct language {
	const char *name;                          /* Piston's */
	const char *aliases[LANGUAGE_MAX_ALIASES]; /* up to a NULL */
	const char *main_file;
	const char *interpreter;
	const char *version_code; /* prints its version */
};

/* By name or alias; or NULL. */
const struct language *languages_standard(const char *name);
/* Piston's name for the language, if it is a standard one, and otherwise `name`. */
const char *languages_canonical(const char *name);
/*
 * A new object {language: pool} of those that this client may use: the standard ones, those of
 * --language, and every other pool under its own name.
 */
json_t *languages_offered(const struct exchange *exchange);
/*
 * A new reference to the pool for the body's `language`. If there is none, fails the exchange with
 * `status` and returns NULL.
 */
json_t *languages_choose_pool(struct exchange *exchange, int status);
