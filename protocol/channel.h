/*
 * Pure. What poolmgr and a sandbox say to each other, on two stream sockets: one to the agent (the
 * sandbox's init) and one to the runtime (its waiting interpreter). All that comes up is hostile.
 *
 * A frame is a 32-bit body size, a 32-bit type and the body. The body is a row of fields, each a
 * 32-bit size and that many bytes. A number is a field of 8 bytes. All are little-endian. It is
 * not MessagePack because bash, and an interpreter with no packages, have to speak it.
 */
#pragma once

#include "base/bytes.h"

#define FRAME_HEADER_BYTES ((size_t)8)
#define FRAME_MAX_BODY_BYTES (65 * MIB)
/* Of a file on its way down. The agent holds a whole frame, which counts as the sandbox's memory.
 */
#define FRAME_PIECE_BYTES (256 * KIB)

/* The build copies each `NAME = number` in this file to the runtimes: see zygote/constants.awk. */
enum frame_type {
	/*
	 * Down to the agent, which answers each with OK or FAILED, in order. Paths are relative to
	 * /sandbox. "#" marks a number.
	 */
	FRAME_LIMITS = 1,    /* #memory_bytes #pids #scratch_bytes #cpu_ms (or LIMIT_NONE) */
	FRAME_PUT = 2,       /* a struct frame_put -> #size */
	FRAME_GET = 3,       /* path #offset #length -> #size data */
	FRAME_LIST = 4,      /* path -> (name type #size)...; "file", "dir", "link" or "other" */
	FRAME_BEGIN = 5,     /* #count pattern... stdin: notes files for FINISH; sets the input */
	FRAME_INTERRUPT = 6, /* #INTERRUPT_step #job_number */
	FRAME_FINISH = 7,    /* #max_bytes pattern... -> FILEs, #FINISH_flags */
	FRAME_CLEAR = 11,  /* removes a SANDBOX_DIRECT runtime's empty script; to it: close that */
	FRAME_FOLDER = 12, /* path: whether a job could enter it */
	FRAME_TRUST = 31,  /* pem...: CAs for PROXY_CA_PATH, besides the root's */

	/* Down, and not answered in that way. */
	FRAME_JOB = 8,      /* a struct frame_job; ends with DONE or EXITED */
	FRAME_ANSWER = 9,   /* #call #succeeded text: JSON, or the reason */
	FRAME_PREWAKE = 10, /* to a SANDBOX_DIRECT runtime: a job is about to come */
	FRAME_DISCARD = 14, /* #upload: undoes it, if it has not ended */
	FRAME_RESTART = 15, /* starts a runtime in place of one that ended: READY or EXITED */

	/* Up, from the agent or the runtime. */
	FRAME_READY = 16,  /* confined and waiting; each of the two says it once */
	FRAME_BROKEN = 17, /* text: in place of READY, the step that failed */
	FRAME_DONE = 18,   /* #wait_status: the job is over, and the runtime's state lives on */

	/* Up from the agent. */
	FRAME_OK = 19,
	FRAME_FAILED = 20, /* #errno */
	FRAME_FILE = 21,   /* path #executable data */
	FRAME_EXITED = 22, /* #wait_status #EXITED_flags left_out...: the runtime has ended */
	FRAME_CALL = 23,   /* #call name json: a host call */

	/* Up from the runtime, before the job's DONE or EXITED. */
	FRAME_EXCEPTION = 24, /* name message traceback */
	FRAME_VALUE = 25,     /* (mime_type data)... */
	/* (mime_type data)...; in the place of a type, "id", "update", "clear" or "metadata" */
	FRAME_DISPLAY = 26,
	/*
	 * Around a DISPLAY, to fix its place in the output. The runtime waits for the answer, of
	 * the same type: #has_read all that was written. If not, it asks again after a while.
	 */
	FRAME_SYNC = 28,

	/*
	 * Up from the runtime: #pid #resident_bytes, of its spare (or 0) and of itself. Down to the
	 * agent, when memory has run out: #pid #full_bytes, below which the runtime is not to
	 * blame. Up from the agent, empty and before its OK, if the spare has given way.
	 */
	FRAME_SPARE = 27,

	/* From a Python worker to the agent, as a host call is: see zygote/agent/calls.h. */
	FRAME_STDOUT_BUFFER = 29,

	/* To and from the agent, at any time: see stream.h. */
	FRAME_OPEN = 32,   /* #stream #open_kind #window field... */
	FRAME_OPENED = 33, /* #stream field... */
	FRAME_DATA = 34,   /* #stream #tag data */
	FRAME_WINDOW = 35, /* #stream #bytes */
	FRAME_EOF = 36,    /* #stream */
	FRAME_CLOSE = 37,  /* #stream #errno field... */
};

/* What a stream is for, and the fields of its OPEN. */
enum open_kind {
	OPEN_PORT = 1, /* #port: a TCP connection on the sandbox's loopback */
	/*
	 * From the agent. host: a connection to the proxy, and what it seems to ask for. A CLOSE
	 * that no data preceded may have #proxy_outcome reason, with ENETUNREACH if there is no
	 * network.
	 */
	OPEN_PROXY = 2,

	/*
	 * #forgotten #kept_bytes #budget_bytes #process #rows #cols, and FRAME_JOB's fields. The
	 * first is how many ended processes poolmgr has forgotten. 0 rows is no terminal, and a
	 * window asks for the output. OPENED has #pid. CLOSE has #start_step if it did not start,
	 * and otherwise #wait_status and the last of each output: (#offset data) twice.
	 */
	OPEN_PROCESS = 10,
	/* #process #stdout_offset #stderr_offset #may_wait -> (#offset data) twice, #is_the_end */
	OPEN_OUTPUT = 11,
	OPEN_SIGNAL = 12, /* #process #signal */
	OPEN_RESIZE = 13, /* #process #rows #cols */
	/* FRAME_SPARE's fields. Kills the process that an OOM killer would, and waits for its end.
	 */
	OPEN_MEMORY = 14,

	OPEN_FILES = 16, /* a struct file_request: see files.h */

	/*
	 * #SAVE_flags. The parts come up, each tagged with its enum snapshot_part. CLOSE has
	 * #SAVED_flags #entries #content_bytes and a text for each thing left out; or with an
	 * errno, one text.
	 */
	OPEN_SAVE = 20,
	/* #LOAD_flags. The parts go down in order, then EOF. With an errno, CLOSE has a text. */
	OPEN_LOAD = 21,
};

enum snapshot_part {
	PART_FILES = 0,  /* an archive of all of scratch */
	PART_MEMORY = 1, /* Python's image, or a shell's state */
	PART_COUNT
};
enum {
	SAVE_MEMORY = 1,        /* where that is possible */
	SAVE_ONLY_IF_ALONE = 2, /* EBUSY if the code has left a process running */
	SAVE_NEEDS_MEMORY = 4   /* with SAVE_MEMORY: ENOTSUP if variables would be lost */
};
enum {
	SAVED_MEMORY = 1,         /* PART_MEMORY holds the variables */
	SAVED_LOST_VARIABLES = 2, /* there were some, and it does not */
};
enum {
	LOAD_FILES = 1,  /* PART_FILES will come: scratch is no overlay on them */
	LOAD_MEMORY = 2, /* PART_MEMORY will come */
	LOAD_IMAGE = 4,  /* or it is the descriptor that the sandbox was built with */
	LOAD_RESEED = 8
};

/* Of DATA on an OPEN_PROCESS. Up, the tags below 2 are an enum std_stream. */
enum process_tag {
	PROCESS_TAG_INPUT = 0,
	PROCESS_TAG_INPUT_CLOSED = 2, /* up, and empty like those that follow: it reads no more */
	PROCESS_TAG_KILL = 3,         /* down: kills it, and all that it started */
	PROCESS_TAG_UNFOLLOW = 4,     /* down: its output is no longer wanted */
};
/* Of each output: in one OPEN_OUTPUT, and in a process's CLOSE. */
#define PROCESS_READ_BYTES (500 * KIB)
#define PROCESS_TAIL_BYTES (64 * KIB)

enum start_step {
	START_SETUP,
	START_FOLDER,
	START_PROGRAM
};

enum {
	PUT_FIRST = 1,  /* of an upload, which may have several files */
	PUT_LAST = 2,   /* its staged files take their names */
	PUT_OPEN = 4,   /* the first of a file, and the only one in which the flags below count */
	PUT_STAGED = 8, /* the old file stays until PUT_LAST */
	PUT_IN_PLACE = 16, /* into the old file, which is otherwise replaced */
	PUT_EXECUTABLE = 32,
	PUT_NOT_EXECUTABLE = 64, /* with neither, the old file's mode is kept */
	PUT_FOLLOW = 128,        /* the path may be absolute, and its links are followed */
};
enum {
	FINISH_FILES_DROPPED = 1,
	FINISH_SCRATCH_FULL = 2
};

/* After the status, in the DONE of a SANDBOX_ONE_PROCESS. It may send EXCEPTION too. */
enum {
	DONE_OUT_OF_MEMORY = 1, /* its rlimit has refused it some. This may come before its JOB */
	DONE_SCRATCH_FULL = 2
};

/* Of the FILEs that answer one FINISH. */
#define FINISH_MAX_FILES ((size_t)10000)
#define FINISH_MAX_FILE_BYTES (FRAME_MAX_BODY_BYTES - 8 * KIB)

enum interrupt_step {
	INTERRUPT_SIGNAL = 0,  /* SIGINT to the job */
	INTERRUPT_FORCE = 1,   /* kills its processes, and has the runtime abandon its cell */
	INTERRUPT_RUNTIME = 2, /* kills the runtime too, if the job runs in it */
	INTERRUPT_MEMORY = 3,  /* kills a program beside the runtime, or else the largest process */
	INTERRUPT_SWEEP = 4    /* kills the processes that it has left */
};
enum {
	EXITED_KEPT_VARIABLES = 1, /* the next runtime will have them, as before the last cell */
	EXITED_CRASHED = 2         /* by a signal, and not for what a cell said or an INTERRUPT */
};

enum job_kind {
	JOB_SCRIPT = 0,
	JOB_CELL = 1,
	JOB_ARGV = 2,
	JOB_SPARE = 3 /* no code: has a Python worker make its spare, and ends with FRAME_SPARE */
};
enum {
	SPARE_MEMORY_SHARE = 16 /* a lease with a spare has one such part of its memory more */
};
enum {
	JOB_IN_LEASE = 1,  /* other jobs may follow */
	JOB_SEEDED = 2,    /* `seed` is set */
	JOB_HAS_FILES = 4, /* files were put since the last job */
};

/* Reads fields. Reading past the end, or a malformed field, sets `bad` and yields nothing. */
struct frame {
	uint32_t type;
	struct span rest;
	bool bad;
};

/*
 * FRAME_JOB's fields are these, in order, and then strings without a NUL: `arg_count` arguments
 * (for JOB_ARGV, the whole argv), `lease_env_count` NAME=value that hold for the whole lease and
 * come with each of its jobs, and then the NAME=value of this job alone.
 */
struct frame_job {
	uint64_t kind;
	uint64_t flags;
	uint64_t number; /* among its lease's jobs, from 1; otherwise 0 */
	uint64_t seed;
	uint64_t millicpus;
	uint64_t arg_count;
	uint64_t lease_env_count;
	struct span code;
	struct span cwd; /* absolute, or empty */
};

/* FRAME_PUT's fields, in order. */
struct frame_put {
	struct span path;
	uint64_t flags;
	uint64_t offset;
	uint64_t upload;
	uint64_t total_bytes;    /* of this frame and the rest of its request for the file */
	uint64_t max_used_bytes; /* of scratch, past which memory would run out; or 0 */
	struct span data;
};

/*
 * Finds the frame that `input` starts with, and returns its whole size. Returns 0 if more must
 * arrive, or -EMSGSIZE as soon as the header declares more than `max_body_bytes`.
 */
ssize_t frame_parse(struct span input, size_t max_body_bytes, struct frame *ret);
/* Steps through a row of whole frames. */
bool frame_next(struct span *list, struct frame *ret);
struct span frame_take(struct frame *frame);
uint64_t frame_take_number(struct frame *frame);
/* Leaves `frame` at the strings. */
void frame_take_job(struct frame *frame, struct frame_job *ret);
void frame_take_put(struct frame *frame, struct frame_put *ret);

static inline bool frame_has_more(const struct frame *frame)
{
	return !frame->bad && frame->rest.size > 0;
}

/* Starts a frame at the end of `out`, and returns the mark that frame_end takes. */
size_t frame_begin(struct buf *out, enum frame_type type);
void frame_add(struct buf *out, struct span field);
void frame_add_number(struct buf *out, uint64_t number);
/* The caller adds the strings. */
void frame_add_job(struct buf *out, const struct frame_job *job);
/* The caller adds `data`. */
void frame_add_put(struct buf *out, const struct frame_put *put);
void frame_end(struct buf *out, size_t mark);

/* Ends it with one more field, whose bytes the caller sends next. */
void frame_end_before(struct buf *out, size_t mark, size_t field_size);
