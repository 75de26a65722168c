/* Any client. Pure. MessagePack to and from JSON, without losing bytes. Trusts neither side. */
#pragma once

#include "protocol/wire.h"

#include <jansson.h>

#define CONVERT_BASE64_SUFFIX "_base64"

/*
 * A new reference, or NULL without memory. Bytes become text, with U+FFFD for what is not UTF-8;
 * then the exact bytes of KEY are also in KEY_base64, and a file's `data` is null. Bytes under a
 * MIME type are always base64, as in a notebook.
 */
json_t *convert_to_json(const msgpack_object *object);
/*
 * Packs `value`. A member KEY_base64 is decoded and packed as KEY, except among the names that the
 * user chose (`env`, `labels`, `tools`, and `files` as a map). On -EINVAL, `problem` says why and
 * what was packed must be thrown away.
 */
int convert_from_json(msgpack_packer *packer, const json_t *value, struct buf *problem);

/* New JSON strings: text with U+FFFD for what is not UTF-8, and base64. */
json_t *convert_text(struct span bytes);
json_t *convert_base64(struct span bytes);
/* The bytes of a JSON string; empty for NULL or another type. */
struct span convert_span(const json_t *string);
/* Appends the bytes. Takes white space, missing padding and the URL alphabet. Returns -EINVAL. */
int convert_decode_base64(struct span text, struct buf *out);
