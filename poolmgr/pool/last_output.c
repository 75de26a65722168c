/* poolmgr. The buffer is read and never mapped, and all that it holds is hostile. */
#include "poolmgr/pool/last_output.h"

#include "protocol/stdout_buffer.h"

static bool read_buffer(const struct sandbox *sandbox, void *ret, size_t size)
{
	int fd = sandbox->fds[SANDBOX_STDOUT_BUFFER];
	return fd >= 0 && pread(fd, ret, size, 0) == (ssize_t)size;
}

void last_output_drain(struct sandbox *sandbox)
{
	uint64_t before = 0, after = 0;
	struct stdout_buffer buffer;
	bool has_rest = read_buffer(sandbox, &before, sizeof before) &&
			stdout_buffer_size(before) > 0 &&
			stdout_buffer_round(before) != sandbox->taken_stdout_round &&
			read_buffer(sandbox, &buffer, sizeof buffer);
	sandbox_drain_output(sandbox);
	if (!has_rest || !read_buffer(sandbox, &after, sizeof after))
		return;
	/* A kill takes a moment, in which the worker may have flushed these bytes itself. */
	if (stdout_buffer_round(after) != stdout_buffer_round(before)) {
		sandbox_drain_output(sandbox);
		return;
	}
	sandbox->taken_stdout_round = stdout_buffer_round(before);
	struct span rest = { buffer.data, min_u64(stdout_buffer_size(before), sizeof buffer.data) };
	if (sandbox->user && sandbox->user->output)
		sandbox->user->output(sandbox, STREAM_OUT, rest);
}
