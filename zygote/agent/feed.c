/* The agent, confined like the code. Writes without blocking; trusts no reader to read. */
#include "zygote/agent/feed.h"

/* Returns how much of `data` needs no further try. */
static size_t offer(int fd, struct span data)
{
	ssize_t count = write(fd, data.data, data.size);
	if (count >= 0)
		return (size_t)count;
	return errno == EAGAIN || errno == EINTR ? 0 : data.size;
}

int feed_start(struct feed *feed, int fd, struct span data)
{
	feed_clear(feed);
	size_t taken = offer(fd, data);
	buf_append(&feed->waiting, data.data + taken, data.size - taken);
	return feed->waiting.failed ? -ENOMEM : 0;
}

void feed_continue(struct feed *feed, int fd)
{
	if (feed_is_done(feed))
		return;
	struct span rest = { feed->waiting.data + feed->sent, feed->waiting.size - feed->sent };
	feed->sent += offer(fd, rest);
	if (feed->sent == feed->waiting.size)
		feed_clear(feed);
}

void feed_clear(struct feed *feed)
{
	buf_free(&feed->waiting);
	feed->sent = 0;
}
