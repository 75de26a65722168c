/* poolmgr. One sandbox's descriptors, and the reading of them. All that it sends is hostile. */
#pragma once

#include "base/inbox.h"
#include "poolmgr/audit/subject.h"
#include "poolmgr/loop/backlog.h"
#include "poolmgr/loop/control_link.h"
#include "poolmgr/loop/id_map.h"
#include "poolmgr/loop/loop.h"
#include "poolmgr/pool/refill_policy.h"
#include "protocol/stream.h"
#include "settings/settings.h"

struct sandbox;

enum side {
	SIDE_AGENT,
	SIDE_RUNTIME,
	SIDE_COUNT
};

/* What the maker of sandboxes hears of each. */
struct sandbox_handlers {
	void (*ready)(struct sandbox *sandbox);
	/* One that has no user has died, or cannot start. The handler destroys it. */
	void (*failed)(struct sandbox *sandbox, const char *reason);
	/* It is being destroyed. The handler moves it to SLOT_DYING. */
	void (*dying)(struct sandbox *sandbox);
	/* Nothing is left of it, and it is about to be freed. */
	void (*gone)(struct sandbox *sandbox);
};

struct sandbox_set {
	struct loop *loop;
	const struct sandbox_handlers *handlers;
	struct id_map by_serial;
	bool rootless; /* sandboxes have our own host uid; known from the first one */
};

/* Whoever a leased sandbox works for at present: a job, or a lease between jobs. */
struct sandbox_user {
	/*
	 * A frame of a type that `side` may send; an OK or FAILED answers something that was asked.
	 * Returns -EBADMSG to have the sandbox treated as broken.
	 */
	int (*frame)(struct sandbox *sandbox, enum side side, struct frame frame);
	/* It has died or broken the protocol. The user destroys it. */
	void (*broken)(struct sandbox *sandbox, const char *reason);
	/* If NULL, output is dropped; and while no answer is due, so are large frames. */
	void (*output)(struct sandbox *sandbox, enum std_stream stream, struct span data);
	/* Whether output should be left in the pipes for now. May be NULL. */
	bool (*is_full)(struct sandbox *sandbox);
	/* Whether the first output may wait a moment, in which a short job ends. May be NULL. */
	bool (*is_patient)(struct sandbox *sandbox);
};

struct sandbox_channel {
	struct event readable, writable;
	struct inbox in;
	struct buf large_frame; /* that is being handled */
	struct buf out;
	struct backlog backlog; /* goes before `out` */
	size_t skip;            /* bytes still to come of a frame that is being dropped */
	bool open, ready, paused, dispatching;
	bool resting; /* after a burst of frames; `in` may hold more */
};

struct sandbox {
	struct sandbox_set *set;
	struct zygote *zygote;            /* opaque here */
	const struct pool_settings *pool; /* as they are now */
	enum isolation isolation;         /* as it was when it was built */
	uint64_t scratch_bytes;           /* its quota now, for what it writes */
	uint64_t tree_bytes;              /* what a tree beneath its scratch takes of the limit */
	TAILQ_ENTRY(sandbox) in_state;    /* the pool's lists, then the teardown's */
	struct id_entry by_serial;        /* its zygote's id, and its own serial number */
	struct order *order;              /* opaque here; while it is SLOT_BUILDING, and wanted */
	enum slot_state state;
	uint32_t slot;
	char id[LOOP_ID_BYTES];
	uint64_t since_ns; /* when it was asked for, became warm, or was killed */

	bool attached;
	struct sandbox_info info;
	int fds[SANDBOX_CGROUP];
	struct cgroup cgroup;
	uint64_t warm_cpu_us;
	bool keeps_spare;         /* see job/job_spare.h */
	char startup_stderr[256]; /* on stderr while it started, after ": " */
	struct sandbox_channel channels[SIDE_COUNT];
	struct stream_set streams; /* with the agent, whoever the user is; closed as it dies */
	struct deferred flushing;
	struct timer rest;
	uint64_t burst_frames, burst_ns;
	uint64_t provoked_bytes; /* of stream frames that its own have caused, less what it has read
				  */
	struct event pipes[STREAM_COUNT];
	bool pipe_open[STREAM_COUNT];
	struct timer resume;
	bool pipes_paused;
	uint64_t taken_stdout_round; /* see last_output.h */
	uint64_t small_reads, idle_reads, unsent_answers;

	const struct sandbox_user *user;
	void *context;
	uint64_t answers_due; /* from the agent */
	bool agent_ended;
	bool dead; /* its init has ended, or has been killed */

	/* What the scheduler has set aside for it. */
	struct tenant *tenant; /* opaque here */
	struct charge {
		uint64_t memory_bytes;
		struct pool *pool; /* opaque here */
		uint32_t pool_index;
		bool is_lease;
	} charge;

	/* The snapshot that it starts from, or NULL. Opaque here, and held until it is freed. */
	struct snapshot *origin;
	uint64_t made_with; /* the MAKE_WITH_ flags that it was built with */
	bool has_memory;    /* it has the variables of `origin`, and not only its files */

	/* What network/ keeps of it, from its grant until it is destroyed. */
	struct egress {
		const msgpack_object *asked; /* its request's hosts */
		struct audit_subject subject;
		char run[LOOP_ID_BYTES]; /* empty in a lease */
		bool trusts_proxy;
		uint64_t connections;
		uint64_t spell_ns, failures, skipped; /* which bound its records */
	} egress;
	struct buf variables; /* fields of NAME=value, which go before each job's own */
	uint64_t variable_count;

	bool is_stopped;        /* for its `cpus`, if it is SANDBOX_ONE_PROCESS */
	unsigned kept_counters; /* a bit for each of `counters` */
	uint64_t counters[CGROUP_COUNTER_COUNT];
	unsigned headroom_loans; /* see snapshot/save_headroom.h */
	bool killed;
	bool was_reaped, awaits_reaping;
	bool reported; /* the scrubber has its DESTROY */
};

/* One that is SLOT_FREE, or NULL for want of memory. Its maker fills in where it comes from. */
struct sandbox *sandbox_new(struct sandbox_set *set, uint64_t zygote_id);
struct sandbox *sandbox_find(const struct sandbox_set *set, uint64_t zygote_id, uint64_t serial);
/* Takes the descriptors of a CONTROL_SANDBOX, unless some are missing: -EMFILE. */
int sandbox_attach(struct sandbox *sandbox, struct control_message *message);
void sandbox_set_user(struct sandbox *sandbox, const struct sandbox_user *user, void *context);

/* SIGKILL to all its processes. Its pipes and counters can still be read. */
void sandbox_kill(struct sandbox *sandbox);
/*
 * Kills it and gives back what was reserved; its user hears no more. The rest waits for the end of
 * the turn, and until then it can be looked at.
 */
void sandbox_destroy(struct sandbox *sandbox);
/* The same, but the caller kills it, before it returns to the loop. */
void sandbox_give_back(struct sandbox *sandbox);

/* Answers a host call. Returns -EBADMSG if the sandbox has long stopped reading answers. */
int sandbox_answer(struct sandbox *sandbox, uint64_t number, bool succeeded, struct span text);
/*
 * Ends the frame that is being made for the agent with one more field. That may be left where it is
 * until no answer is due, or the sandbox has been destroyed.
 */
void sandbox_end_frame_with(struct sandbox *sandbox, size_t mark, struct span field);
/* For a `frame` handler: the buffer that the frame is in, if it is large enough to be lent. */
struct buf sandbox_keep_frame(struct sandbox *sandbox, enum side side);
/* Sends what is in the channel's `out`, now or when there is room. Returns -errno. */
int sandbox_flush(struct sandbox *sandbox, enum side side);
/* Whether so much waits for the agent that nothing new should be asked of it. */
bool sandbox_is_jammed(const struct sandbox *sandbox);
/* These take what has been written so far, up to a bound; once leased, not by the agent. */
void sandbox_drain_channels(struct sandbox *sandbox);
void sandbox_drain_output(struct sandbox *sandbox);
void sandbox_note_startup_stderr(struct sandbox *sandbox, struct span data);
/* For one whose runtime has ended, once drained: drops half-sent frames, and expects a READY. */
void sandbox_forget_runtime(struct sandbox *sandbox);
/* For one that is idle: lets go of a large frame that it began and never finished. */
void sandbox_trim_buffers(struct sandbox *sandbox);

static inline bool sandbox_is_one_process(const struct sandbox *sandbox)
{
	return sandbox->info.flags & SANDBOX_ONE_PROCESS;
}

static inline bool sandbox_is_starting(const struct sandbox *sandbox)
{
	return sandbox->state == SLOT_STARTING || sandbox->state == SLOT_BUILDING;
}

static inline bool sandbox_is_emulated(const struct sandbox *sandbox)
{
	return sandbox->info.flags & SANDBOX_EMULATED;
}

/* How many times longer than usual it is given for what is not the code's work. */
static inline uint64_t sandbox_slowness(const struct sandbox *sandbox)
{
	return sandbox_is_emulated(sandbox) ? 10 : 1;
}
