/* sandpool-call, run by the code in a sandbox with no more privilege. Makes one host call. */
#include "base/io.h"
#include "base/log.h"
#include "zygote/agent/calls.h"

#include <signal.h>
#include <stdio.h>

enum {
	EXIT_USAGE = 2
};

static const char usage[] =
	"usage: sandpool-call NAME [JSON | -]\n"
	"Asks the application that started this job to run its tool NAME, and prints the answer\n"
	"as JSON. The arguments are a JSON object: {} if left out, standard input for \"-\".\n";

/* Appends the agent's whole answer. Returns -errno. */
static int ask(struct span name, struct span arguments, struct buf *answer)
{
	AUTO_BUF struct buf request = { 0 };
	frame_begin(&request, FRAME_CALL);
	frame_add_number(&request, 0);
	frame_add(&request, name);
	frame_add(&request, arguments);
	frame_end(&request, 0);
	if (request.failed)
		return -ENOMEM;

	struct sockaddr_un address;
	socklen_t size = calls_address(&address);
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
	if (fd < 0 || connect(fd, (struct sockaddr *)&address, size) < 0)
		return -errno;
	/* The agent answers an overlong request, and hangs up, before it has all been sent. */
	(void)signal(SIGPIPE, SIG_IGN);
	(void)io_write_all(fd, request.data, request.size);
	int rc = io_read_to_end(fd, FRAME_HEADER_BYTES + FRAME_MAX_BODY_BYTES, answer);
	return answer->size > 0 ? 0 : rc;
}

static int report(const char *name, struct span reply)
{
	struct frame answer = { .bad = true };
	(void)frame_parse(reply, FRAME_MAX_BODY_BYTES, &answer);
	(void)frame_take_number(&answer);
	bool succeeded = frame_take_number(&answer) != 0;
	struct span text = frame_take(&answer);
	if (answer.bad)
		text = span_of("the call ended without an answer");
	if (answer.bad || !succeeded) {
		log_error("%s: %.*s", name, (int)text.size, text.data);
		return EXIT_FAILURE;
	}
	bool written = io_write_all(STDOUT_FILENO, text.data, text.size) == 0 &&
		       io_write_all(STDOUT_FILENO, "\n", 1) == 0;
	return written ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int argc, char **argv)
{
	log_set_name("sandpool-call");
	bool help = argc == 2 && strcmp(argv[1], "--help") == 0;
	if (help || argc < 2 || argc > 3) {
		(void)fputs(usage, help ? stdout : stderr);
		return help ? EXIT_SUCCESS : EXIT_USAGE;
	}

	AUTO_BUF struct buf input = { 0 };
	AUTO_BUF struct buf reply = { 0 };
	struct span arguments = span_of(argc == 3 ? argv[2] : "{}");
	if (span_is(arguments, "-")) {
		int rc = io_read_to_end(STDIN_FILENO, CALLS_MAX_BODY_BYTES, &input);
		if (rc < 0) {
			log_error("cannot read the arguments (1 MiB at most): %s", strerror(-rc));
			return EXIT_FAILURE;
		}
		arguments = buf_span(&input);
	}
	int rc = ask(span_of(argv[1]), arguments, &reply);
	if (rc < 0) {
		log_error("cannot reach the host: %s; this works only in a sandbox", strerror(-rc));
		return EXIT_FAILURE;
	}
	return report(argv[1], buf_span(&reply));
}
