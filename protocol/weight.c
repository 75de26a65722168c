/* Pure. What a decoded value costs to hold, or to go through. */
#include "protocol/weight.h"

/* NOLINTNEXTLINE(misc-no-recursion): wire_scan bounds the depth. */
uint64_t weight_of(const msgpack_object *value)
{
	struct span bytes;
	uint64_t weight = sizeof *value + (wire_as_bytes(value, &bytes) ? bytes.size : 0);
	for (size_t i = 0; value->type == MSGPACK_OBJECT_ARRAY && i < value->via.array.size; i++)
		weight += weight_of(&value->via.array.ptr[i]);
	for (size_t i = 0; value->type == MSGPACK_OBJECT_MAP && i < value->via.map.size; i++)
		weight += weight_of(&value->via.map.ptr[i].key) +
			  weight_of(&value->via.map.ptr[i].val);
	return weight;
}
