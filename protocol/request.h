/*
 * Pure. A client's request, checked in full before anything acts on it. Trusts none of its input.
 * Spans and objects point into the message; an absent span has no data, and an absent object is
 * NULL.
 */
#pragma once

#include "protocol/lease_times.h"
#include "protocol/limits.h"
#include "protocol/params.h"
#include "protocol/tier.h"
#include "protocol/wire.h"

#define REQUEST_NEEDS_PROGRAM "a job needs exactly one of \"code\" and \"argv\""

enum {
	REQUEST_MAX_PATH_BYTES = 4095,
	REQUEST_MAX_FILES = 16384,
	REQUEST_MAX_INPUTS = 4096,
	REQUEST_DEFAULT_MAX_CALLS = 16,
	REQUEST_MAX_SNAPSHOT_NAME_BYTES = 128,
	REQUEST_MAX_PIECE_BYTES = 4 * 1024 * 1024, /* of an import */
};

/* Every snapshot's id starts with this, and no snapshot's name does. */
#define SNAPSHOT_ID_PREFIX "snap_"

enum method {
	METHOD_HELLO,
	METHOD_RUN,
	METHOD_BATCH,
	METHOD_LEASE,
	METHOD_EXEC,
	METHOD_PUT,
	METHOD_GET,
	METHOD_LIST,
	METHOD_INTERRUPT,
	METHOD_RELEASE,
	METHOD_CANCEL,
	METHOD_STATS,
	METHOD_SPAWN,
	METHOD_READ,
	METHOD_WRITE,
	METHOD_SIGNAL,
	METHOD_RESIZE,
	METHOD_PROCESSES,
	METHOD_STAT,
	METHOD_MKDIR,
	METHOD_REMOVE,
	METHOD_RENAME,
	METHOD_WATCH,
	METHOD_CONNECT,
	METHOD_CLOSE,
	METHOD_LEASES,
	METHOD_END_LEASES,
	METHOD_EXTEND,
	METHOD_SNAPSHOT,
	METHOD_SNAPSHOTS,
	METHOD_DELETE_SNAPSHOT,
	METHOD_RESTORE,
	METHOD_PAUSE,
	METHOD_EXPORT_SNAPSHOT,
	METHOD_IMPORT_SNAPSHOT,
	METHOD_COUNT
};

enum job_mode {
	MODE_DEFAULT,
	MODE_SCRIPT,
	MODE_CELL
};

struct optional {
	bool set;
	uint64_t value;
};

/* What may differ between the jobs of a batch. */
struct request_input {
	struct span input; /* "stdin" */
	const msgpack_object *args;
	const msgpack_object *files; /* read it with request_file_at */
};

struct request_file {
	struct span path, data;
	bool executable;
	bool states_mode; /* "executable" was given, as either value */
};

/* What makes a `put` one piece of a file that is replaced only when it is whole. */
struct request_upload {
	struct span name;
	bool more, discard;
	uint64_t idle_ms; /* or 0, to end with its connection */
};

struct request_pty {
	uint64_t rows, cols; /* 0 for no terminal */
};

struct request {
	enum method method;
	struct span token;

	struct span pool;
	bool names_pool; /* otherwise `pool` is the default */
	enum isolation isolation;
	struct optional limits[LIMIT_COUNT];
	uint64_t queue_ms;

	struct span code;
	const msgpack_object *argv;
	enum job_mode mode;
	struct request_input given;
	const msgpack_object *env, *collect, *tools, *labels;
	struct optional seed;
	struct span cwd;
	const msgpack_object *allow_hosts; /* "network" */
	bool stream;

	const msgpack_object *inputs, *build;
	bool stop_on_failure;

	struct span lease;
	struct lease_times times, time_ceilings;
	bool detach, recover, listed;
	uint64_t pause_ms, pause_after_ms; /* or 0 */

	struct span snapshot; /* an id or a name */
	bool files_only;
	struct span
		transfer; /* an export or an import, whose `more` and `discard` are in `upload` */
	struct span name; /* these four are of a snapshot that is to be taken */
	struct optional memory;   /* 0 or 1 */
	uint64_t snapshot_ttl_ms; /* or 0 */
	bool is_temporary;

	struct request_file file; /* its `path` and `data` are those of any method */
	struct optional offset, length;
	struct request_upload upload;
	struct span to;
	bool is_archive, recursive;
	bool takes_turn; /* in its lease: by its method, or by "wait" */

	struct optional process, stream_id;
	struct request_pty pty;
	struct optional stdout_offset, stderr_offset;
	uint64_t wait_ms, signal, port;
	uint64_t stream_idle_ms; /* or 0, to end with its connection */
	bool close;

	struct span tenant, sandbox, host; /* with `labels` and `all`, which leases are meant */
	bool all, wants_usage;

	struct optional target; /* of cancel */
};

/* For the table in request_keys.c. */
param_reader request_read_bytes, request_read_bool, request_read_number, request_read_wait,
	request_read_limits, request_read_code, request_read_mode, request_read_tier,
	request_read_words, request_read_argv, request_read_env, request_read_labels,
	request_read_path, request_read_globs, request_read_executable, request_read_upload_name,
	request_read_files, request_read_inputs, request_read_tools, request_read_snapshot_name;

/* The labels of a request that did not parse, if they are valid themselves; or NULL. */
const msgpack_object *request_salvage_labels(const struct wire_message *message);
/* METHOD_COUNT, which stands for an unknown one, is "unknown". */
const char *request_method_name(enum method method);

/* These read what request_parse has passed. */
static inline size_t request_count(const msgpack_object *array_or_map)
{
	if (!array_or_map)
		return 0;
	return array_or_map->type == MSGPACK_OBJECT_MAP ? array_or_map->via.map.size
							: array_or_map->via.array.size;
}

struct span request_bytes(const msgpack_object *object);
bool request_has_label(const msgpack_object *labels, const msgpack_object_kv *wanted);
struct request_file request_file_at(const msgpack_object *files, size_t index);
struct request_input request_input_at(const struct request *request, size_t index);

/* Whether `path` is relative, holds no NUL and no "..", and is neither empty nor too long. */
bool request_path_is_valid(struct span path);
