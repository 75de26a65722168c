/* sandpool http, unprivileged. Every route, and the protocol that each belongs to. */
#pragma once

#include "clients/common/async_link.h"
#include "clients/http/auth.h"

struct exchange;

struct dialect {
	enum credential credential;
	/* Ends the exchange with the protocol's form of an error. `status` is the one /v1 gives. */
	void (*fail)(struct exchange *exchange, int status, const struct async_error *error);
};

enum access {
	ACCESS_TOKEN,
	ACCESS_PROBE,  /* no token; the handler runs if the daemon answers */
	ACCESS_STATIC, /* no token, and no daemon */
};

struct route {
	enum evhttp_cmd_type method;
	/* {lease} stands for one segment, and {path} for all the rest. */
	const char *pattern;
	const struct dialect *dialect;
	enum access access;
	void (*handle)(struct exchange *exchange);
};

/* Still percent-encoded. */
struct route_arguments {
	struct span lease, path;
};

/* NULL if there is none; `allowed` then lists the methods that this path does have. */
const struct route *routes_find(enum evhttp_cmd_type method, const char *path,
				struct route_arguments *ret, struct buf *allowed);

extern const struct dialect native_dialect;
void native_run(struct exchange *exchange);
void native_batch(struct exchange *exchange);
void native_lease(struct exchange *exchange);
void native_exec(struct exchange *exchange);
void native_interrupt(struct exchange *exchange);
void native_release(struct exchange *exchange);
void native_put(struct exchange *exchange);
void native_get(struct exchange *exchange);
void native_list(struct exchange *exchange);
void native_hello(struct exchange *exchange);
void native_stats(struct exchange *exchange);
void native_openapi(struct exchange *exchange);

extern const struct dialect fusion_dialect;
void fusion_run(struct exchange *exchange);
void fusion_ping(struct exchange *exchange);

extern const struct dialect dify_dialect;
void dify_run(struct exchange *exchange);
void dify_health(struct exchange *exchange);

extern const struct dialect piston_dialect;
void piston_runtimes(struct exchange *exchange);
void piston_execute(struct exchange *exchange);
