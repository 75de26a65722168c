/* A Python worker, with no more privilege than the code. */
#include "zygote/runtimes/python/source.h"

#include "base/io.h"
#include "zygote/agent/agent.h"

#include <fcntl.h>

#define PATH AGENT_WORK_DIR "/main.py"

static struct {
	int fd;
	bool named;
} file = { .fd = -1 };

void source_reserve(void)
{
	file.fd = open(AGENT_WORK_DIR, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0644);
	if (file.fd >= 0)
		(void)fallocate(file.fd, FALLOC_FL_KEEP_SIZE, 0, 1);
}

void source_release(void)
{
	fd_close(&file.fd);
	file.named = false;
}

void source_create(void)
{
	/* Linking by descriptor takes Linux 6.10, and a name that is free. */
	if (file.fd < 0 || linkat(file.fd, "", AT_FDCWD, PATH, AT_EMPTY_PATH) < 0) {
		fd_close(&file.fd);
		file.fd = open(PATH, O_WRONLY | O_CREAT | O_TRUNC | O_NONBLOCK | O_CLOEXEC, 0644);
	}
	file.named = true;
}

void source_write(struct span code)
{
	if (!file.named)
		source_create();
	if (file.fd >= 0)
		(void)io_write_all(file.fd, code.data, code.size);
	source_release();
}
