/* poolmgr. Pure. What a job's order comes to: its program, input and files, and their frames. */
#include "poolmgr/order.h"

static const struct request *request_of(const struct job_order *order)
{
	return &order->call->request;
}

const msgpack_object *order_argv(const struct job_order *order)
{
	return order->is_build ? request_of(order)->build : request_of(order)->argv;
}

const msgpack_object *order_args(const struct job_order *order)
{
	if (order->is_build)
		return NULL;
	return order->own.args ? order->own.args : request_of(order)->given.args;
}

struct span order_input(const struct job_order *order)
{
	struct span input =
		order->own.input.data ? order->own.input : request_of(order)->given.input;
	return input.data && !order->is_build ? input : span_of("");
}

const msgpack_object *order_tools(const struct job_order *order)
{
	const msgpack_object *own = request_of(order)->tools;
	return own || !order->series ? own : order->series->request->tools;
}

struct optional order_seed(const struct job_order *order)
{
	const struct job_series *series = order->series;
	if (request_of(order)->seed.set || !series || series->seed_used || order_argv(order))
		return request_of(order)->seed;
	return series->request->seed;
}

bool order_collects(const struct job_order *order)
{
	return order->is_build || request_count(request_of(order)->collect) > 0;
}

bool order_next_file(const struct job_order *order, struct order_cursor *cursor,
		     struct request_file *ret)
{
	const msgpack_object *given = request_of(order)->given.files;
	if (cursor->given < request_count(given)) {
		*ret = request_file_at(given, cursor->given++);
		return true;
	}
	if (cursor->built_bytes < order->built_files.size) {
		struct span rest = { order->built_files.data + cursor->built_bytes,
				     order->built_files.size - cursor->built_bytes };
		bool found = result_next_file(&rest, ret);
		cursor->built_bytes = order->built_files.size - rest.size;
		return found;
	}
	if (cursor->own < request_count(order->own.files)) {
		*ret = request_file_at(order->own.files, cursor->own++);
		return true;
	}
	return false;
}

static void add_words(struct buf *out, const msgpack_object *words)
{
	for (size_t i = 0; i < request_count(words); i++)
		frame_add(out, request_bytes(wire_at(words, i)));
}

static void add_variables(struct buf *out, const msgpack_object *env)
{
	AUTO_BUF struct buf pair = { 0 };
	for (size_t i = 0; i < request_count(env); i++) {
		struct span name = request_bytes(&env->via.map.ptr[i].key);
		struct span value = request_bytes(&env->via.map.ptr[i].val);
		pair.size = 0;
		buf_append(&pair, name.data, name.size);
		buf_append(&pair, "=", 1);
		buf_append(&pair, value.data, value.size);
		frame_add(out, buf_span(&pair));
	}
	out->failed |= pair.failed;
}

void order_add_job(struct buf *out, const struct job_order *order, enum job_kind kind,
		   bool has_files)
{
	const msgpack_object *lease_env = order->series ? order->series->request->env : NULL;
	struct optional seed = order_seed(order);
	struct frame_job job = {
		.kind = kind,
		.flags = (order->series ? JOB_IN_LEASE : 0U) | (seed.set ? JOB_SEEDED : 0U) |
			 (has_files ? JOB_HAS_FILES : 0U),
		.seed = seed.value,
		.millicpus = order->limits.of[LIMIT_CPUS],
		.arg_count = request_count(order_argv(order)) + request_count(order_args(order)),
		.lease_env_count = request_count(lease_env),
		.code = kind == JOB_ARGV ? span_of("") : request_of(order)->code,
	};
	size_t mark = frame_begin(out, FRAME_JOB);
	frame_add_job(out, &job);
	add_words(out, order_argv(order));
	add_words(out, order_args(order));
	add_variables(out, lease_env);
	add_variables(out, request_of(order)->env);
	frame_end(out, mark);
}

void order_add_finish(struct buf *out, const struct job_order *order)
{
	frame_add_number(out, RESULT_MAX_BYTES);
	if (order->is_build)
		frame_add(out, span_of("**"));
	else
		add_words(out, request_of(order)->collect);
}
