/* poolmgr. Lets go of what a destroyed sandbox holds. It reads nothing from the sandbox. */
#include "poolmgr/pool/sandbox_end.h"

void sandbox_unwatch(struct sandbox *sandbox)
{
	if (!sandbox->attached)
		return;
	timer_stop(&sandbox->resume);
	timer_stop(&sandbox->rest);
	for (size_t i = 0; i < STREAM_COUNT; i++)
		event_del(&sandbox->pipes[i]);
	for (size_t i = 0; i < SIDE_COUNT; i++) {
		event_del(&sandbox->channels[i].readable);
		event_del(&sandbox->channels[i].writable);
	}
}

void sandbox_close(struct sandbox *sandbox)
{
	if (!sandbox->attached)
		return;
	for (size_t i = 0; i < SIDE_COUNT; i++) {
		inbox_free(&sandbox->channels[i].in);
		backlog_free(&sandbox->channels[i].backlog);
		buf_free(&sandbox->channels[i].out);
	}
	for (size_t i = 0; i < ARRAY_LEN(sandbox->fds); i++)
		if (i != SANDBOX_PIDFD && i != SANDBOX_SCRATCH && i != SANDBOX_STDOUT_BUFFER)
			fd_close(&sandbox->fds[i]);
	cgroup_close(&sandbox->cgroup);
}

void sandbox_free(struct sandbox *sandbox)
{
	id_map_remove(&sandbox->by_serial);
	fd_close(&sandbox->fds[SANDBOX_PIDFD]);
	buf_free(&sandbox->variables);
	free(sandbox);
}
