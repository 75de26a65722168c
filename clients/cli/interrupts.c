/* The command line. Turns Ctrl-C, SIGTERM and SIGHUP into a descriptor that a wait can watch. */
#include "clients/cli/interrupts.h"

#include "base/util.h"

#include <fcntl.h>
#include <signal.h>

/* A handler can reach nothing but a global. */
static int signal_pipe[2] = { -1, -1 };

static void note_signal(int number)
{
	int saved = errno;
	unsigned char byte = (unsigned char)number;
	if (write(signal_pipe[1], &byte, 1) < 0)
		errno = saved;
}

void interrupts_rearm(void)
{
	static const int numbers[] = { SIGINT, SIGTERM, SIGHUP };
	const struct sigaction action = { .sa_handler = note_signal,
					  .sa_flags = (int)(SA_RESETHAND | SA_RESTART) };
	for (size_t i = 0; i < ARRAY_LEN(numbers); i++) {
		struct sigaction old;
		/* One that the caller ignored, as nohup does, stays ignored. */
		if (sigaction(numbers[i], NULL, &old) == 0 && old.sa_handler != SIG_IGN)
			(void)sigaction(numbers[i], &action, NULL);
	}
}

int interrupts_watch(void)
{
	if (signal_pipe[0] < 0 && pipe2(signal_pipe, O_CLOEXEC | O_NONBLOCK) < 0)
		return -errno;
	(void)signal(SIGPIPE, SIG_IGN);
	interrupts_rearm();
	return signal_pipe[0];
}

int interrupts_take(void)
{
	unsigned char byte = 0;
	return read(signal_pipe[0], &byte, 1) == 1 ? byte : 0;
}
