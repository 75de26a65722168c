/* poolmgr. Our end of one zygote, and the slots that it builds sandboxes in. */
#pragma once

#include "poolmgr/link.h"
#include "poolmgr/pool.h"

enum zygote_state {
	ZYGOTE_WANTED,
	ZYGOTE_STARTING,
	ZYGOTE_UP,
	ZYGOTE_RETIRED, /* makes no more; freed once its sandboxes are gone */
};

struct zygote {
	TAILQ_ENTRY(zygote) in_pool;
	struct pool *pool;
	struct link link;
	enum zygote_state state;
	uint64_t tag, id;
	uint64_t since_ns; /* when it was asked for; then when it came up */
	bool proven;       /* it has made a warm sandbox */
	bool stale;        /* it serves only until a newer one is proven */
	unsigned failures; /* sandboxes in a row */
	uint64_t starting;
	/* As the pool's settings were when it started. */
	enum isolation isolation;
	uint64_t scratch_bytes;
	uint32_t slot_count, free_count;
	uint32_t free_slots[];
};

/* Asks the supervisor for one more zygote for the pool. Returns -errno. */
int zygote_request(struct pool *pool, uint64_t now_ns);
/* Takes the supervisor's CONTROL_ZYGOTE. */
void zygote_arrived(struct daemon *daemon, struct link_message *message);
/* Has it build a sandbox, in a free slot, of which there must be one. Returns -errno. */
int zygote_make(struct zygote *zygote, bool hurry);
void zygote_return_slot(struct zygote *zygote, uint32_t slot);
void zygote_retire(struct zygote *zygote);
/* Frees a retired one that has no sandbox left, which ends its process. */
void zygote_free_if_done(struct zygote *zygote);
