/*
 * A gVisor zygote and its runsc parents, with capabilities in the pool's user namespace. runsc gets
 * none of those: it is root only of a user namespace made for its one sandbox. The exception is
 * `runsc checkpoint`, which is run only on a probe.
 */
#include "zygote/gvisor/runsc.h"

#include "base/io.h"
#include "base/text.h"
#include "zygote/confine.h"
#include "zygote/gvisor/runsc_root.h"
#include "zygote/report.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#define CONTAINER_NAME "sandbox"
enum {
	MAX_WORDS = 24,
	/* The uid that runsc gives gVisor's kernel. */
	KERNEL_UID = 65534
};

static _Noreturn void execute(const char *const *words, int input_fd, int output_fd)
{
	int from[] = { input_fd, output_fd, output_fd };
	static const int to[] = { STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO };
	static char *const no_variables[] = { NULL };
	sigset_t none;
	sigemptyset(&none);
	if (io_keep_only(from, to, ARRAY_LEN(to)) < 0)
		_exit(EXIT_FAILURE);
	if (sigprocmask(SIG_SETMASK, &none, NULL) == 0 &&
	    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0)
		execve(RUNSC_ROOT_PROGRAM, (char **)words, no_variables);
	dprintf(STDERR_FILENO, "cannot execute runsc: %s", strerror(errno));
	_exit(EXIT_FAILURE);
}

static void read_help(const char *const *words, struct buf *out)
{
	int output[2];
	require(or_errno(pipe2(output, O_CLOEXEC)), "make a pipe");
	pid_t pid = require(or_errno(fork()), "fork");
	if (pid == 0)
		execute(words, STDIN_FILENO, output[1]);
	close(output[1]);
	require(io_read_to_end(output[0], MIB, out), "read runsc's help");
	close(output[0]);
	(void)waitpid(pid, NULL, 0);
}

void runsc_detect_flags(struct runsc *runsc)
{
	AUTO_BUF struct buf flags = { 0 };
	AUTO_BUF struct buf checkpoint = { 0 };
	read_help((const char *[]){ "runsc", "flags", NULL }, &flags);
	read_help((const char *[]){ "runsc", "help", "checkpoint", NULL }, &checkpoint);
	/* A list that we could not read would leave direct file access on. */
	if (!strstr(flags.data, "-platform"))
		report_broken("`runsc flags` does not list its flags: install gVisor's own runsc");
	runsc->has_systrap = strstr(flags.data, "systrap");
	runsc->has_directfs = strstr(flags.data, "-directfs");
	runsc->has_compression = strstr(checkpoint.data, "-compression");
}

static void write_words(const struct runsc *runsc, enum runsc_verb verb, const char **next)
{
	*next++ = "runsc";
	*next++ = "--root=" RUNSC_ROOT_STATE;
	*next++ = "--platform";
	*next++ = runsc->platform;
	*next++ = "--network=none";
	*next++ = "--ignore-cgroups"; /* it is in the sandbox's already */
	*next++ = "--overlay2=none";
	*next++ = "--file-access-mounts=exclusive"; /* nothing else writes to its scratch */
	if (runsc->has_directfs)
		*next++ = "--directfs=false"; /* gVisor's kernel may open no file of the host's */
	if (runsc->rootless)
		*next++ = "--rootless";

	if (verb == RUNSC_CHECKPOINT) {
		*next++ = "checkpoint";
		if (runsc->has_compression)
			*next++ = "--compression=none";
	} else {
		*next++ = verb == RUNSC_RUN ? "run" : "restore";
		*next++ = "--detach";
		*next++ = "--bundle=" RUNSC_ROOT_BUNDLE;
	}
	if (verb != RUNSC_RUN)
		*next++ = "--image-path=" RUNSC_ROOT_IMAGE;
	*next++ = CONTAINER_NAME;
	*next = NULL;
}

static int map_ids(pid_t pid, bool rootless, unsigned id)
{
	char text[64];
	(void)text_format(text, sizeof text, "/proc/%d", pid);
	AUTO_CLOSE int proc = open(text, O_PATH | O_CLOEXEC);
	if (proc < 0)
		return -errno;
	(void)text_format(text, sizeof text, "0 0 1\n%d %u 1", KERNEL_UID, id);
	const char *map = rootless ? "0 0 1" : text;
	int rc = io_write_setting(proc, "uid_map", map);
	return rc < 0 ? rc : io_write_setting(proc, "gid_map", map);
}

pid_t runsc_start(const struct runsc *runsc, enum runsc_verb verb, unsigned id, int input_fd,
		  int output_fd)
{
	const char *words[MAX_WORDS];
	write_words(runsc, verb, words);
	/* A checkpoint signals the sandbox, which it could not from a namespace beside that one. */
	unsigned long namespaces = verb == RUNSC_CHECKPOINT ? 0 : CLONE_NEWUSER | CLONE_NEWNS;
	int gate[2];
	if (pipe2(gate, O_CLOEXEC) < 0)
		return -errno;
	AUTO_CLOSE int waiting = gate[0];
	AUTO_CLOSE int opening = gate[1];

	pid_t pid = confine_clone(namespaces);
	if (pid == 0) {
		char byte;
		fd_close(&opening);
		if (io_read_all(waiting, &byte, 1) < 0)
			_exit(EXIT_FAILURE);
		execute(words, input_fd, output_fd);
	}
	int rc = pid > 0 && namespaces ? map_ids(pid, runsc->rootless, id) : pid;
	if (rc >= 0)
		rc = io_write_all(opening, "", 1);
	return rc < 0 ? rc : pid;
}
