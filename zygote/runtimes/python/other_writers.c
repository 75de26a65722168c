/* A Python worker, with no more privilege than the code. */
#include "zygote/runtimes/python/other_writers.h"

#include "base/folder.h"
#include "base/io.h"
#include "base/text.h"

#include <sys/syscall.h>
#include <sys/wait.h>

enum {
	FUTEX_TIMEOUT_ARGUMENT = 4
};

static bool has_children(void)
{
	siginfo_t child;
	return waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/* As in a join, or in an idle pool of threads: it takes a system call to wake it. */
static bool sleeps_until_woken(int threads_fd, const char *thread)
{
	char path[32];
	AUTO_BUF struct buf call = { 0 }; /* its number and its arguments, or "running" */
	if (text_format(path, sizeof path, "%s/syscall", thread) < 0 ||
	    io_read_file(threads_fd, path, KIB, &call) < 0)
		return false;
	char *rest = call.data;
	if (strtol(rest, &rest, 10) != SYS_futex)
		return false;
	for (int i = 1; i < FUTEX_TIMEOUT_ARGUMENT; i++)
		(void)strtoull(rest, &rest, 16);
	return strtoull(rest, NULL, 16) == 0;
}

bool other_writers_may_run(void)
{
	AUTO_FOLDER DIR *threads = has_children() ? NULL : folder_open(AT_FDCWD, "/proc/self/task");
	if (!threads)
		return true;
	pid_t self = gettid();
	for (const struct dirent *thread; (thread = folder_next(threads));)
		if (strtol(thread->d_name, NULL, 10) != self &&
		    !sleeps_until_woken(dirfd(threads), thread->d_name))
			return true;
	return false;
}
