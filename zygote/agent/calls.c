/* The agent, confined like the code. Relays host calls; trusts no caller to be brief or to read. */
#include "zygote/agent/calls.h"

#include "base/io.h"
#include "zygote/agent/feed.h"
#include "zygote/agent/uplink.h"

#include <sys/stat.h>

enum {
	BACKLOG = 1024,
	READ_BYTES = 16 * KIB
};

enum caller_state {
	CALLER_ASKING,
	CALLER_WAITING,
	CALLER_ANSWERED
};

struct caller {
	int fd;
	enum caller_state state;
	uint64_t number;
	struct buf request;
	struct feed answer;
};

int calls_listen(struct calls *calls, int channel_fd, int stdout_buffer_fd)
{
	struct sockaddr_un address;
	socklen_t size = calls_address(&address);
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, BACKLOG) < 0)
		return -errno;
	*calls = (struct calls){ .channel_fd = channel_fd,
				 .listen_fd = fd_move(&fd),
				 .stdout_buffer_fd = stdout_buffer_fd };
	return 0;
}

size_t calls_watch(const struct calls *calls, struct pollfd watches[CALLS_MAX_WATCHES])
{
	/* While a caller waits, only its hang-up matters, which poll always reports. */
	static const short events[] = {
		[CALLER_ASKING] = POLLIN, [CALLER_WAITING] = 0, [CALLER_ANSWERED] = POLLOUT
	};
	watches[0] = (struct pollfd){
		.fd = calls->count < CALLS_MAX_CALLERS ? calls->listen_fd : -1,
		.events = POLLIN,
	};
	for (size_t i = 0; i < calls->count; i++)
		watches[i + 1] = (struct pollfd){ .fd = calls->callers[i].fd,
						  .events = events[calls->callers[i].state] };
	return calls->count + 1;
}

static void remove_caller(struct calls *calls, struct caller *caller)
{
	fd_close(&caller->fd);
	buf_free(&caller->request);
	feed_clear(&caller->answer);
	*caller = calls->callers[--calls->count];
}

static void send_answer(struct calls *calls, struct caller *caller, bool succeeded,
			struct span text)
{
	AUTO_BUF struct buf frame = { 0 };
	frame_begin(&frame, FRAME_ANSWER);
	frame_add_number(&frame, 0);
	frame_add_number(&frame, succeeded);
	frame_add(&frame, text);
	frame_end(&frame, 0);
	caller->state = CALLER_ANSWERED;
	if (frame.failed || feed_start(&caller->answer, caller->fd, buf_span(&frame)) < 0 ||
	    feed_is_done(&caller->answer))
		remove_caller(calls, caller);
}

static void relay(struct calls *calls, struct caller *caller, struct frame *request)
{
	(void)frame_take_number(request);
	struct span name = frame_take(request);
	struct span arguments = frame_take(request);
	if (request->bad || request->type != FRAME_CALL) {
		send_answer(calls, caller, false, span_of("the host call is malformed"));
		return;
	}
	caller->state = CALLER_WAITING;
	caller->number = ++calls->last_number;

	struct buf frame = { 0 };
	frame_begin(&frame, FRAME_CALL);
	frame_add_number(&frame, caller->number);
	frame_add(&frame, name);
	frame_add(&frame, arguments);
	uplink_send(calls->channel_fd, &frame);
	buf_free(&caller->request);
}

static void give_stdout_buffer(struct calls *calls, struct caller *caller)
{
	struct stat output;
	if (calls->stdout_buffer_fd >= 0 && fstat(STDOUT_FILENO, &output) == 0)
		(void)io_send_fds(caller->fd, &output.st_ino, sizeof output.st_ino,
				  &calls->stdout_buffer_fd, 1);
	remove_caller(calls, caller);
}

static void read_request(struct calls *calls, struct caller *caller)
{
	char *room = buf_reserve(&caller->request, READ_BYTES);
	ssize_t count = room ? read(caller->fd, room, READ_BYTES) : 0;
	if (count <= 0) {
		if (count == 0 || errno != EAGAIN)
			remove_caller(calls, caller);
		return;
	}
	caller->request.size += (size_t)count;

	struct frame request;
	ssize_t size = frame_parse(buf_span(&caller->request), CALLS_MAX_BODY_BYTES, &request);
	if (size < 0)
		send_answer(calls, caller, false,
			    span_of("the name and arguments take more than 1 MiB; send less"));
	else if (size > 0 && request.type == FRAME_STDOUT_BUFFER)
		give_stdout_buffer(calls, caller);
	else if (size > 0)
		relay(calls, caller, &request);
}

static void continue_caller(struct calls *calls, struct caller *caller)
{
	if (caller->state == CALLER_ASKING) {
		read_request(calls, caller);
		return;
	}
	/* One that is waiting has hung up, and has nothing to be fed. */
	feed_continue(&caller->answer, caller->fd);
	if (feed_is_done(&caller->answer))
		remove_caller(calls, caller);
}

static void accept_caller(struct calls *calls)
{
	AUTO_CLOSE int fd = accept4(calls->listen_fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
	if (!calls->callers)
		calls->callers = calloc(CALLS_MAX_CALLERS, sizeof *calls->callers);
	if (fd >= 0 && calls->callers)
		calls->callers[calls->count++] = (struct caller){ .fd = fd_move(&fd) };
}

void calls_continue(struct calls *calls, const struct pollfd *watches)
{
	/* Backwards, because the last caller takes the place of one that is removed. */
	for (size_t i = calls->count; i > 0; i--)
		if (watches[i].revents)
			continue_caller(calls, &calls->callers[i - 1]);
	if (watches[0].revents)
		accept_caller(calls);
}

void calls_answer(struct calls *calls, struct frame *answer)
{
	uint64_t number = frame_take_number(answer);
	bool succeeded = frame_take_number(answer) != 0;
	struct span text = frame_take(answer);
	for (size_t i = 0; i < calls->count && !answer->bad; i++) {
		struct caller *caller = &calls->callers[i];
		if (caller->state == CALLER_WAITING && caller->number == number) {
			send_answer(calls, caller, succeeded, text);
			return;
		}
	}
}
