/* poolmgr. Our end of one zygote, and the slots that it builds sandboxes in. */
#pragma once

#include "poolmgr/pool/teardown.h"

enum zygote_state {
	ZYGOTE_WANTED,
	ZYGOTE_STARTING,
	ZYGOTE_UP,
	ZYGOTE_RETIRED, /* makes no more; freed once its sandboxes are gone */
};

struct zygote_handlers {
	void (*up)(struct zygote *zygote, const char *runtime_version);
	/* It can make no more. If it has `ended`, so have its sandboxes. */
	void (*failed)(struct zygote *zygote, const char *reason, bool ended);
	/* It serves on, but a new one would see another `file`. */
	void (*outdated)(struct zygote *zygote, const char *file);
};

/* What all zygotes have in common. */
struct zygote_set {
	struct control_link *supervisor;
	struct teardown *teardown;
	const struct zygote_handlers *handlers;
	uint64_t generation; /* of the settings */
	uint64_t last_tag;
};

struct zygote {
	struct zygote_set *set;
	TAILQ_ENTRY(zygote) in_pool;
	struct pool *pool;                    /* opaque here */
	const struct pool_settings *settings; /* the pool's, as they are now */
	struct control_link link;
	enum zygote_state state;
	uint64_t tag, id;
	uint64_t since_ns; /* when it was asked for; then when it came up */
	bool proven;       /* it has made a warm sandbox */
	bool stale;        /* it serves only until a newer one is proven */
	bool has_relayed;  /* an order has gone by way of the scrubber */
	unsigned failures; /* sandboxes in a row */
	uint64_t starting;
	uint64_t takes; /* MAKE_WITH_ flags */
	/* As the pool's settings were when it started. */
	enum isolation isolation;
	uint64_t scratch_bytes;
	uint32_t slot_count, free_count;
	uint32_t free_slots[];
};

/* How to build one sandbox. A descriptor is -1, or borrowed; one that it cannot use is left out. */
struct make {
	bool hurry;
	int image_fd, tree_fd;
	bool is_next; /* see MAKE_NEXT */
};

/* Asks the supervisor for a zygote of the pool at `index` in the settings. NULL if it cannot. */
struct zygote *zygote_request(struct zygote_set *set, const struct pool_settings *settings,
			      uint32_t index);
/* Takes the supervisor's CONTROL_ZYGOTE. */
void zygote_open(struct zygote *zygote, struct control_message *message);
/* Has it build a sandbox, in a free slot, of which there must be one. NULL if it cannot. */
struct sandbox *zygote_make(struct zygote *zygote, const struct make *how);
void zygote_return_slot(struct zygote *zygote, uint32_t slot);
void zygote_retire(struct zygote *zygote);
/* Ends its process. */
void zygote_free(struct zygote *zygote);

static inline bool zygote_is_done(const struct zygote *zygote)
{
	return zygote->state == ZYGOTE_RETIRED && zygote->free_count == zygote->slot_count;
}
