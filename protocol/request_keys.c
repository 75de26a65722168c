/* Pure. Which keys each method takes. Trusts none of its input. */
#include "protocol/request_keys.h"

#include "base/text.h"
#include "protocol/path.h"

#include <inttypes.h>

enum {
	DEFAULT_QUEUE_MS = 30 * 1000,
	DEFAULT_ROWS = 24,
	DEFAULT_COLS = 80,
	MAX_SIGNAL = 64,
};

#define BAD(why, ...) rpc_error_set(why, ERROR_BAD_REQUEST, __VA_ARGS__)

static int read_within(const char *key, const msgpack_object *value, uint64_t *out, uint64_t most,
		       struct rpc_error *why)
{
	struct optional number;
	if (request_read_number(key, value, &number, why) < 0 || number.value < 1 ||
	    number.value > most)
		return BAD(why, "\"%s\" must be a whole number from 1 to %" PRIu64, key, most);
	*out = number.value;
	return 0;
}

static int read_short(const char *key, const msgpack_object *value, void *out,
		      struct rpc_error *why)
{
	return read_within(key, value, out, UINT16_MAX, why);
}

static int read_signal(const char *key, const msgpack_object *value, void *out,
		       struct rpc_error *why)
{
	return read_within(key, value, out, MAX_SIGNAL, why);
}

static int read_lease_time(const char *key, const msgpack_object *value, void *out,
			   struct rpc_error *why)
{
	int rc = request_read_wait(key, value, out, why);
	return rc == 0 && *(uint64_t *)out == 0 ? BAD(why, "\"%s\" must be at least 1", key) : rc;
}

static int read_pty(const char *key, const msgpack_object *value, void *out, struct rpc_error *why)
{
	static const struct param keys[] = {
		{ "rows", read_short, offsetof(struct request_pty, rows), PARAM_ALWAYS, 0 },
		{ "cols", read_short, offsetof(struct request_pty, cols), PARAM_ALWAYS, 0 },
	};
	*(struct request_pty *)out = (struct request_pty){ DEFAULT_ROWS, DEFAULT_COLS };
	return params_read(key, value, keys, ARRAY_LEN(keys), PARAM_ALWAYS, out, why);
}

static int read_network(const char *key, const msgpack_object *value, void *out,
			struct rpc_error *why)
{
	static const struct param keys[] = { { "allow", request_read_words, 0, PARAM_ALWAYS, 0 } };
	return params_read(key, value, keys, ARRAY_LEN(keys), PARAM_ALWAYS, out, why);
}

static int read_archive(const char *key, const msgpack_object *value, void *out,
			struct rpc_error *why)
{
	*(bool *)out = span_is(request_bytes(value), "tar");
	return *(bool *)out ? 0 : BAD(why, "\"%s\" must be \"tar\"", key);
}

/* One that may be absolute: the agent resolves it, inside the sandbox. */
static int read_place(const char *key, const msgpack_object *value, void *out,
		      struct rpc_error *why)
{
	struct span *path = out;
	if (!wire_as_bytes(value, path) || path->size == 0 || path->size > REQUEST_MAX_PATH_BYTES ||
	    memchr(path->data, '\0', path->size))
		return BAD(why, "\"%s\" must be a path of 1 to %d bytes, without NUL", key,
			   REQUEST_MAX_PATH_BYTES);
	return 0;
}

/* A file method's. It too may be absolute. */
static int read_file_path(const char *key, const msgpack_object *value, void *out,
			  struct rpc_error *why)
{
	struct span *path = out;
	if (!wire_as_bytes(value, path))
		return BAD(why, "\"%s\" must be a string or bytes", key);
	*path = path_in_sandbox(*path);
	if (!path_is_plain(*path))
		return BAD(why,
			   "bad path \"%.*s\" in \"%s\": give one of 1 to %d bytes, absolute or "
			   "relative to /sandbox, without \"..\" or NUL",
			   QUOTED(*path), key, REQUEST_MAX_PATH_BYTES);
	return 0;
}

static int read_folder(const char *key, const msgpack_object *value, void *out,
		       struct rpc_error *why)
{
	struct span path;
	return wire_as_bytes(value, &path) && path.size == 0 ? 0
							     : read_file_path(key, value, out, why);
}

static int read_choice(const char *key, const msgpack_object *value, void *out,
		       struct rpc_error *why)
{
	bool choice = false;
	int rc = request_read_bool(key, value, &choice, why);
	*(struct optional *)out = (struct optional){ true, choice };
	return rc;
}

static int read_snapshot(const char *key, const msgpack_object *value, void *out,
			 struct rpc_error *why)
{
	struct span *text = out;
	if (!wire_as_bytes(value, text) || text->size == 0 ||
	    text->size > REQUEST_MAX_SNAPSHOT_NAME_BYTES || !text_is_utf8(*text) ||
	    memchr(text->data, '\0', text->size))
		return BAD(why, "\"%s\" must be text of 1 to %d bytes, without NUL", key,
			   REQUEST_MAX_SNAPSHOT_NAME_BYTES);
	return 0;
}

int request_read_snapshot_name(const char *key, const msgpack_object *value, void *out,
			       struct rpc_error *why)
{
	const struct span *name = out, prefix = span_of(SNAPSHOT_ID_PREFIX);
	int rc = read_snapshot(key, value, out, why);
	if (rc == 0 && name->size >= prefix.size &&
	    memcmp(name->data, prefix.data, prefix.size) == 0)
		return BAD(why, "\"%s\" may not start with \"" SNAPSHOT_ID_PREFIX "\", as ids do",
			   key);
	return rc;
}

#define ON(method) (UINT64_C(1) << METHOD_##method)
#define AT(field) offsetof(struct request, field)
#define JOBS (ON(RUN) | ON(BATCH) | ON(EXEC))
#define TAKERS (ON(RUN) | ON(BATCH) | ON(LEASE))
#define TRANSFERS (ON(PUT) | ON(GET) | ON(LIST))
#define TURN_TAKERS (ON(EXEC) | TRANSFERS | ON(SNAPSHOT) | ON(RESTORE) | ON(PAUSE))
#define ON_PATH (ON(STAT) | ON(MKDIR) | ON(REMOVE) | ON(RENAME))
#define ON_EITHER (ON(READ) | ON(WRITE))
#define ON_PROCESS (ON(SIGNAL) | ON(RESIZE))
#define ON_LEASES (ON(LEASES) | ON(END_LEASES))
#define IN_PIECES (ON(EXPORT_SNAPSHOT) | ON(IMPORT_SNAPSHOT))
#define ON_SNAPSHOTS (ON(SNAPSHOTS) | ON(DELETE_SNAPSHOT) | IN_PIECES)
#define ON_LEASE (~(ON(HELLO) | ON(CANCEL) | ON(STATS) | TAKERS | ON_LEASES | ON_SNAPSHOTS))

static const struct param request_keys[] = {
	{ "lease", request_read_bytes, AT(lease), ON_LEASE, ON_LEASE },
	{ "pool", request_read_bytes, AT(pool), TAKERS, 0 },
	{ "code", request_read_code, AT(code), JOBS, 0 },
	{ "argv", request_read_argv, AT(argv), JOBS | ON(SPAWN), ON(SPAWN) },
	{ "mode", request_read_mode, AT(mode), JOBS, 0 },
	{ "args", request_read_words, AT(given.args), JOBS, 0 },
	{ "stdin", request_read_bytes, AT(given.input), JOBS, 0 },
	{ "env", request_read_env, AT(env), JOBS | ON(LEASE) | ON(SPAWN), 0 },
	{ "files", request_read_files, AT(given.files), JOBS, 0 },
	{ "collect", request_read_globs, AT(collect), JOBS, 0 },
	{ "limits", request_read_limits, AT(limits), JOBS | ON(LEASE), 0 },
	{ "stream", request_read_bool, AT(stream), JOBS | ON(SPAWN) | ON(GET), 0 },
	{ "tools", request_read_tools, AT(tools), JOBS | ON(LEASE), 0 },
	{ "seed", request_read_number, AT(seed), JOBS | ON(LEASE), 0 },
	{ "labels", request_read_labels, AT(labels),
	  JOBS | ON(LEASE) | ON(SPAWN) | ON_LEASES | ON(SNAPSHOT) | ON(SNAPSHOTS), 0 },
	{ "queue_ms", request_read_wait, AT(queue_ms), JOBS | ON(LEASE) | ON(RESTORE), 0 },
	{ "isolation", request_read_tier, AT(isolation), TAKERS, 0 },
	{ "inputs", request_read_inputs, AT(inputs), ON(BATCH), ON(BATCH) },
	{ "build", request_read_argv, AT(build), ON(BATCH), 0 },
	{ "stop_on_failure", request_read_bool, AT(stop_on_failure), ON(BATCH), 0 },
	{ "idle_ms", read_lease_time, AT(times.of[LEASE_IDLE]), ON(LEASE) | ON(EXTEND), 0 },
	{ "ttl_ms", read_lease_time, AT(times.of[LEASE_TTL]), ON(LEASE) | ON(EXTEND), 0 },
	{ "idle_max_ms", read_lease_time, AT(time_ceilings.of[LEASE_IDLE]), ON(LEASE), 0 },
	{ "ttl_max_ms", read_lease_time, AT(time_ceilings.of[LEASE_TTL]), ON(LEASE), 0 },
	{ "detach", request_read_bool, AT(detach), ON(LEASE), 0 },
	{ "recover", request_read_bool, AT(recover), ON(LEASE), 0 },
	{ "path", read_file_path, AT(file.path), ON(PUT) | ON(GET), ON(PUT) | ON(GET) },
	{ "path", read_folder, AT(file.path), ON(LIST), 0 },
	{ "data", request_read_bytes, AT(file.data), ON(PUT) | ON(WRITE), ON(PUT) },
	{ "executable", request_read_executable, AT(file), ON(PUT), 0 },
	{ "upload", request_read_upload_name, AT(upload.name), ON(PUT), 0 },
	{ "more", request_read_bool, AT(upload.more), ON(PUT), 0 },
	{ "discard", request_read_bool, AT(upload.discard), ON(PUT), 0 },
	{ "idle_ms", request_read_wait, AT(upload.idle_ms), ON(PUT), 0 },
	{ "offset", request_read_number, AT(offset), ON(PUT) | ON(GET), 0 },
	{ "length", request_read_number, AT(length), ON(GET) | ON(READ), 0 },
	{ "cwd", read_place, AT(cwd), JOBS | ON(SPAWN), 0 },
	{ "network", read_network, AT(allow_hosts), TAKERS, 0 },
	{ "listed", request_read_bool, AT(listed), ON(LEASE), 0 },
	{ "path", read_file_path, AT(file.path), ON_PATH | ON(WATCH), ON_PATH },
	{ "to", read_file_path, AT(to), ON(RENAME), ON(RENAME) },
	{ "recursive", request_read_bool, AT(recursive), ON(REMOVE) | ON(WATCH), 0 },
	{ "archive", read_archive, AT(is_archive), ON(PUT) | ON(GET), 0 },
	{ "wait", request_read_bool, AT(takes_turn), TRANSFERS, 0 },
	{ "process", request_read_number, AT(process), ON_EITHER | ON_PROCESS, ON_PROCESS },
	{ "stream", request_read_number, AT(stream_id), ON_EITHER | ON(CLOSE), ON(CLOSE) },
	{ "pty", read_pty, AT(pty), ON(SPAWN), 0 },
	{ "wall_ms", request_read_number, AT(limits[LIMIT_WALL]), ON(SPAWN), 0 },
	{ "rows", read_short, AT(pty.rows), ON(RESIZE), ON(RESIZE) },
	{ "cols", read_short, AT(pty.cols), ON(RESIZE), ON(RESIZE) },
	{ "signal", read_signal, AT(signal), ON(SIGNAL), ON(SIGNAL) },
	{ "stdout_offset", request_read_number, AT(stdout_offset), ON(READ), 0 },
	{ "stderr_offset", request_read_number, AT(stderr_offset), ON(READ), 0 },
	{ "wait_ms", request_read_wait, AT(wait_ms), ON(READ), 0 },
	{ "close", request_read_bool, AT(close), ON(WRITE), 0 },
	{ "port", read_short, AT(port), ON(CONNECT), ON(CONNECT) },
	{ "idle_ms", request_read_wait, AT(stream_idle_ms), ON(CONNECT) | ON(WATCH) | ON(GET), 0 },
	{ "tenant", request_read_bytes, AT(tenant), ON_LEASES | ON(SNAPSHOTS), 0 },
	{ "sandbox", request_read_bytes, AT(sandbox), ON_LEASES, 0 },
	{ "host", request_read_bytes, AT(host), ON_LEASES, 0 },
	{ "all", request_read_bool, AT(all), ON_LEASES | ON(SNAPSHOTS), 0 },
	{ "snapshot", read_snapshot, AT(snapshot), TAKERS | ON(RESTORE) | ON(DELETE_SNAPSHOT),
	  ON(DELETE_SNAPSHOT) },
	{ "files_only", request_read_bool, AT(files_only), TAKERS | ON(RESTORE), 0 },
	{ "name", request_read_snapshot_name, AT(name), ON(SNAPSHOT) | ON(IMPORT_SNAPSHOT), 0 },
	{ "memory", read_choice, AT(memory), ON(SNAPSHOT), 0 },
	{ "ttl_ms", read_lease_time, AT(snapshot_ttl_ms), ON(SNAPSHOT) | ON(IMPORT_SNAPSHOT), 0 },
	{ "temporary", request_read_bool, AT(is_temporary), ON(SNAPSHOT), 0 },
	{ "snapshot", read_snapshot, AT(snapshot), ON(EXPORT_SNAPSHOT), 0 },
	{ "transfer", request_read_bytes, AT(transfer), IN_PIECES, 0 },
	{ "offset", request_read_number, AT(offset), IN_PIECES, 0 },
	{ "discard", request_read_bool, AT(upload.discard), IN_PIECES, 0 },
	{ "data", request_read_bytes, AT(file.data), ON(IMPORT_SNAPSHOT), 0 },
	{ "more", request_read_bool, AT(upload.more), ON(IMPORT_SNAPSHOT), 0 },
	{ "pool", request_read_bytes, AT(pool), ON(IMPORT_SNAPSHOT), 0 },
	{ "labels", request_read_labels, AT(labels), ON(IMPORT_SNAPSHOT), 0 },
	{ "pause_ms", read_lease_time, AT(pause_ms), ON(LEASE), 0 },
	{ "pause_after_ms", read_lease_time, AT(pause_after_ms), ON(EXTEND), 0 },
	{ "usage", request_read_bool, AT(wants_usage), ON(LEASES), 0 },
	{ "request", request_read_number, AT(target), ON(CANCEL), ON(CANCEL) },
	{ "token", request_read_bytes, AT(token), ON(HELLO), 0 },
};
_Static_assert(ARRAY_LEN(request_keys) <= PARAM_MAX_KEYS, "params_read notes each key");

static int refuse_method(struct span name, struct rpc_error *why)
{
	AUTO_BUF struct buf known = { 0 };
	for (enum method each = 0; each < METHOD_COUNT; each++)
		buf_printf(&known, "%s%s", each ? ", " : "", request_method_name(each));
	return rpc_error_set(why, ERROR_UNKNOWN_METHOD, "unknown method \"%.*s\"; there are: %s",
			     QUOTED(name), known.failed ? "" : known.data);
}

static int check_target(const struct request *request, struct rpc_error *why)
{
	if (request->process.set == request->stream_id.set)
		return BAD(why, "%s needs exactly one of \"process\" and \"stream\"",
			   request_method_name(request->method));
	if (request->stream_id.set && (request->stdout_offset.set || request->stderr_offset.set))
		return BAD(why, "a stream is read in order: only a process's output has offsets");
	if (request->length.set && (request->process.set || request->length.value == 0))
		return BAD(why, "\"length\" is for a stream, and must be at least 1");
	return 0;
}

static int check_transfer(const struct request *request, struct rpc_error *why)
{
	bool has_range =
		request->length.set || (request->offset.value > 0 && !request->upload.name.data);
	if (request->is_archive && (has_range || request->file.states_mode))
		return BAD(why,
			   "an archive moves whole, with its own modes: it takes no \"length\" "
			   "or \"executable\", and an \"offset\" only with \"upload\"");
	if (request->stream_idle_ms > 0 && !request->stream)
		return BAD(why, "\"idle_ms\" needs \"stream\"");
	return 0;
}

static int check_piece(const struct request *request, struct rpc_error *why)
{
	if (request->method == METHOD_EXPORT_SNAPSHOT &&
	    !request->snapshot.data == !request->transfer.data)
		return BAD(why,
			   "export_snapshot needs exactly one of \"snapshot\" and \"transfer\"");
	if (!request->transfer.data && (request->upload.discard || request->offset.value > 0))
		return BAD(why, "\"offset\" and \"discard\" need \"transfer\"");
	if (request->transfer.data && request->names_pool)
		return BAD(why, "\"pool\" goes with the first piece only");
	if (request->file.data.size > REQUEST_MAX_PIECE_BYTES)
		return rpc_error_set(
			why, ERROR_TOO_LARGE,
			"\"data\" may hold 4 MiB at most: send the file in pieces, with "
			"\"more\"");
	return 0;
}

int request_parse(const struct wire_message *message, struct request *ret, struct rpc_error *why)
{
	const struct span default_pool = span_of("python");
	*ret = (struct request){
		.pool = default_pool,
		.file.path = span_of("."),
		.queue_ms = DEFAULT_QUEUE_MS,
	};
	while (ret->method < METHOD_COUNT &&
	       !span_is(message->method, request_method_name(ret->method)))
		ret->method++;
	if (ret->method == METHOD_COUNT)
		return refuse_method(message->method, why);

	const msgpack_object *params = wire_at(message->params, 0);
	if (params && params->type == MSGPACK_OBJECT_NIL)
		params = NULL;
	if (message->params->type != MSGPACK_OBJECT_ARRAY || request_count(message->params) > 1 ||
	    (params && !params_is_map(params)))
		return BAD(why, "params must be an array that holds one map, or nothing");

	uint64_t method = UINT64_C(1) << ret->method;
	ret->takes_turn = method & TURN_TAKERS;
	int rc = params_read(request_method_name(ret->method), params, request_keys,
			     ARRAY_LEN(request_keys), method, ret, why);
	if (rc < 0)
		return rc;
	ret->names_pool = ret->pool.data != default_pool.data;
	if ((method & TAKERS) && ret->files_only && !ret->snapshot.data)
		return BAD(why, "\"files_only\" needs \"snapshot\"");
	/* Whether a new sandbox needs either is for its pool to say. */
	if ((method & JOBS) && !ret->code.data == !ret->argv && (ret->argv || !(method & TAKERS)))
		return BAD(why, REQUEST_NEEDS_PROGRAM);
	if (method & IN_PIECES)
		return check_piece(ret, why);
	if (!ret->upload.name.data &&
	    (ret->upload.more || ret->upload.discard || ret->upload.idle_ms))
		return BAD(why, "\"more\", \"discard\" and \"idle_ms\" need \"upload\"");
	if (ret->offset.value > INT64_MAX)
		return BAD(why, "\"offset\" must be at most %" PRId64, INT64_MAX);
	if (method & TRANSFERS)
		return check_transfer(ret, why);
	return method & ON_EITHER ? check_target(ret, why) : 0;
}
