/* poolmgr. Pure. What a job's order comes to: its program, input and files, and their frames. */
#pragma once

#include "poolmgr/job.h"

/* The program to execute, or NULL for code. */
const msgpack_object *order_argv(const struct job_order *order);
const msgpack_object *order_args(const struct job_order *order);
struct span order_input(const struct job_order *order);
const msgpack_object *order_tools(const struct job_order *order);
struct optional order_seed(const struct job_order *order);
bool order_collects(const struct job_order *order);

/* Steps through the files to write: the request's, the build's, the input's. Start from zeroes. */
struct order_cursor {
	size_t given, own;
	size_t built_bytes;
};
bool order_next_file(const struct job_order *order, struct order_cursor *cursor,
		     struct request_file *ret);

/* Appends a whole FRAME_JOB. */
void order_add_job(struct buf *out, const struct job_order *order, enum job_kind kind,
		   bool has_files);
/* Appends the fields of FRAME_FINISH. */
void order_add_finish(struct buf *out, const struct job_order *order);
