/*
 * poolmgr. Pure. The members that several kinds of record share. No record holds a token, a lease's
 * id or the value of an environment variable.
 */
#pragma once

#include "poolmgr/audit/jsonl.h"
#include "poolmgr/audit/subject.h"
#include "protocol/status.h"

/* What one record keeps of all its files together. */
#define AUDIT_FILES_BUDGET_BYTES (256 * KIB)

void audit_add_flag(struct buf *out, const char *key, bool flag);
void audit_add_optional(struct buf *out, const char *key, struct optional number);
/* All bytes that a caller or a sandbox chose, or that may quote those, go through this. */
void audit_add_content(struct buf *out, struct audit_rule content, const char *key,
		       struct span bytes, size_t max_bytes);
/* An array's values, or a map's keys. */
void audit_add_words(struct buf *out, struct audit_rule content, const char *key,
		     const msgpack_object *words);
/* A message of ours, which may quote input. In full, it is always a string. */
void audit_add_message(struct buf *out, struct audit_rule content, const char *key,
		       const char *message);
void audit_add_place(struct buf *out, const char *pool, enum isolation tier, bool is_emulated,
		     const struct limits *limits);
/* An element of an array of files. What it keeps comes off *budget. */
void audit_add_file(struct buf *out, struct audit_rule content, const struct request_file *file,
		    uint64_t *budget);
void audit_add_error(struct buf *out, struct audit_rule content, const struct rpc_error *why);
/* How a job or a process ended. `failure`, unless it is NULL, takes the place of `status`. */
void audit_add_outcome(struct buf *out, struct audit_rule content, const struct rpc_error *failure,
		       enum status status, struct optional exit_code, struct optional signal);
