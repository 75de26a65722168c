/* The agent, confined like the code. Supplies standard input; trusts no job to read it. */
#include "zygote/agent/input.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/ioctl.h>

/* The code shares descriptor 0's description, so O_NONBLOCK needs one of our own. */
static int reopen_pipe(int access)
{
	return or_errno(open("/proc/self/fd/0", access | O_NONBLOCK | O_CLOEXEC));
}

static int drop_leftovers(void)
{
	int left = 0;
	if (ioctl(STDIN_FILENO, FIONREAD, &left) < 0)
		return -errno;
	if (left == 0)
		return 0;
	AUTO_CLOSE int fd = reopen_pipe(O_RDONLY);
	if (fd < 0)
		return fd;
	char discard[PIPE_BUF];
	for (ssize_t count; left > 0 && (count = read(fd, discard, sizeof discard)) > 0;)
		left -= (int)count;
	return 0;
}

static void close_if_done(struct input *input)
{
	if (feed_is_done(&input->feed))
		fd_close(&input->write_fd);
}

int input_begin(struct input *input, struct span data)
{
	feed_clear(&input->feed);
	fd_close(&input->write_fd);
	int rc = input->used ? drop_leftovers() : 0;
	if (rc < 0)
		return rc;
	input->used = data.size > 0;
	if (data.size == 0)
		return 0;

	int fd = reopen_pipe(O_WRONLY);
	if (fd < 0)
		return fd;
	input->write_fd = fd;
	rc = feed_start(&input->feed, fd, data);
	close_if_done(input);
	return rc;
}

void input_continue(struct input *input)
{
	feed_continue(&input->feed, input->write_fd);
	close_if_done(input);
}
