/*
 * A Python worker and its spare, with no more privilege than the code.
 *
 * The spare is a bare clone. As init's child it is in no wait() of the code's; and as it shares the
 * worker's descriptor table, what the code closes is closed. It only sleeps. To take over it calls
 * libc's fork(), whose child has its own thread id and has run every library's at-fork handler.
 */
#define Py_LIMITED_API 0x03090000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "zygote/runtimes/python/spare.h"

#include "base/clock.h"
#include "base/folder.h"
#include "base/io.h"
#include "zygote/agent/job_mark.h"
#include "zygote/agent/proc_stat.h"
#include "zygote/agent/spare.h"
#include "zygote/layout.h"
#include "zygote/runtimes/python/pages.h"
#include "zygote/runtimes/python/spare_files.h"
#include "zygote/runtimes/python/spare_rank.h"

#include <poll.h>
#include <pthread.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define END_NS (2 * NS_PER_S)

enum {
	LOOK_US = 100,
	/* For poolmgr and the client to have the reply before a fork takes a core. */
	REPLY_MS = 1,
	/* After a cell that wrote to no more, they are copied ahead for the next. */
	MAX_HOT_PAGES = 512,
};

static struct {
	pid_t pid;     /* of the spare, or 0; in the spare itself, 0 too */
	pid_t old_pid; /* of one that has yet to end */
	bool is_spare;
	pid_t forker;        /* the thread whose fork() is to make one, or 0 */
	struct rlimit tasks; /* as the limit was before that */
	size_t threads;
	bool has_children;
	long faults; /* the worker's, when the spare was made */
	struct buf hot_pages;
	struct spare_files files;
	struct buf lost_files;
	int agent_fd;
	sigset_t mask;
} state;

static size_t count_threads(void)
{
	AUTO_FOLDER DIR *tasks = folder_open(AT_FDCWD, "/proc/self/task");
	size_t count = 0;
	while (tasks && folder_next(tasks))
		count++;
	return count;
}

static long count_faults(void)
{
	struct rusage usage = { 0 };
	(void)getrusage(RUSAGE_SELF, &usage);
	return usage.ru_minflt;
}

static bool stays_idle(int wait_ms)
{
	return poll(&(struct pollfd){ .fd = RUNTIME_CHANNEL_FD, .events = POLLIN }, 1, wait_ms) <=
	       0;
}

/* While the old spare lives, the worker's own pages are those that the last cell wrote to. */
static void note_hot_pages(void)
{
	AUTO_BUF struct buf plan = { 0 };
	if (count_faults() - state.faults > MAX_HOT_PAGES || pages_record(&plan) < 0)
		return;
	for (size_t at = 0;
	     at < plan.size && state.hot_pages.size < MAX_HOT_PAGES * sizeof(uint64_t);
	     at += sizeof(uint64_t))
		if (*(const uint64_t *)(plan.data + at) & 1)
			buf_append(&state.hot_pages, plan.data + at, sizeof(uint64_t));
}

static void sleep_until_needed(void)
{
	sigset_t orders;
	sigemptyset(&orders);
	sigaddset(&orders, SPARE_RETIRE_SIGNAL);
	sigaddset(&orders, SPARE_WAKE_SIGNAL);
	for (siginfo_t order;;) {
		int number = sigwaitinfo(&orders, &order);
		if (number == SPARE_RETIRE_SIGNAL)
			_exit(EXIT_SUCCESS);
		if (number == SPARE_WAKE_SIGNAL && order.si_pid == 1)
			return;
	}
}

static void join_agent(void)
{
	struct sockaddr_un address;
	socklen_t size = spare_address(&address);
	int fds[IO_MAX_FDS];
	size_t count = 0;
	char byte;
	spare_files_restore(&state.files, state.has_children);
	state.agent_fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
	if (connect(state.agent_fd, (struct sockaddr *)&address, size) < 0 ||
	    io_receive_fds(state.agent_fd, &byte, 1, fds, &count) != 1)
		_exit(EXIT_FAILURE);
	while (count > 0) {
		spare_files_offer(&state.files, fds[--count]);
		close(fds[count]);
	}
}

/* Returns in the worker at once, and in the spare when it is to take over. */
static void clone_spare(void)
{
	/* gVisor ignores CLONE_PARENT. There, wait() passes it over for having no exit signal. */
	pid_t pid = (pid_t)syscall(SYS_clone, CLONE_PARENT | CLONE_FILES, NULL, NULL, NULL, NULL);
	state.pid = pid < 0 ? 0 : pid;
	state.is_spare = pid == 0;
	if (pid > 0)
		job_mark_set(pid, JOB_MARK_SPARE);
	if (pid != 0)
		return;
	(void)setpgid(0, 0); /* out of the way of signals to the worker's group */
	sleep_until_needed();
	join_agent();
}

/*
 * The last of fork()'s handlers to run. Libraries have by now stopped their threads and taken their
 * locks, so this is where a process with threads can be copied. The worker's fork() is then made to
 * fail, while the spare's goes on from here when it takes over.
 */
static void clone_within_fork(void)
{
	if (state.forker == 0 || state.forker != gettid())
		return;
	state.forker = 0;
	state.threads = count_threads();
	clone_spare();
	if (!state.is_spare)
		(void)setrlimit(RLIMIT_NPROC, &(struct rlimit){ 0, state.tasks.rlim_max });
}

/* Returns what fork() did, if this is the spare. */
static pid_t clone_among_threads(void)
{
	(void)getrlimit(RLIMIT_NPROC, &state.tasks);
	state.forker = gettid();
	pid_t pid = fork();
	if (state.is_spare)
		return pid;
	if (pid == 0)
		_exit(EXIT_SUCCESS);
	(void)setrlimit(RLIMIT_NPROC, &state.tasks);
	if (pid > 0)
		(void)waitpid(pid, NULL, 0);
	return -1;
}

static void become_heir(bool had_threads)
{
	/* Until the spare has gone, each page that is written would be copied. */
	while (getppid() != 1)
		usleep(LOOK_US);
	state.is_spare = false;
	(void)setpgid(0, 0);
	job_mark_set_oom_score(0, OOM_SCORE_RUNTIME);
	spare_files_finish(&state.files, &state.lost_files);
	if (!had_threads)
		return;
	/* What PyOS_BeforeFork would have done, but for the hooks, which the worker must not run.
	 */
	PyObject *imp = PyDict_GetItemString(PySys_GetObject("modules"), "_imp");
	Py_XDECREF(imp ? PyObject_CallMethod(imp, "acquire_lock", NULL) : NULL);
	PyErr_Clear();
	PyOS_AfterFork_Child();
}

/* Returns true in the heir. */
static bool make(void)
{
	sigset_t all;
	siginfo_t child;
	if (spare_files_record(&state.files) < 0)
		return false;
	state.has_children = waitid(P_ALL, 0, &child, WEXITED | WNOHANG | WNOWAIT) == 0;
	state.threads = count_threads();
	bool has_threads = state.threads > 1;
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &state.mask);
	pid_t heir = -1;
	if (has_threads)
		heir = clone_among_threads();
	else
		clone_spare();
	if (!state.is_spare) {
		pthread_sigmask(SIG_SETMASK, &state.mask, NULL);
		return false;
	}
	if ((has_threads ? heir : fork()) != 0)
		_exit(EXIT_SUCCESS);
	become_heir(has_threads);
	return true;
}

/* Until it has been reaped it holds a place among `pids`. */
static bool has_old(void)
{
	if (state.old_pid != 0 && (!job_mark_is_spare(state.old_pid) ||
				   waitpid(state.old_pid, NULL, (int)(WNOHANG | __WCLONE)) > 0))
		state.old_pid = 0;
	return state.old_pid != 0;
}

static void await_old(void)
{
	uint64_t deadline_ns = clock_now_ns() + END_NS;
	while (has_old() && clock_now_ns() < deadline_ns)
		usleep(LOOK_US);
	state.old_pid = 0;
}

/*
 * poolmgr counts a refused clone against the last job, until it has judged that. It has by the time
 * that it sends more, so only then may a new spare be tried while the old one holds its place.
 */
static bool await_old_or_request(void)
{
	for (uint64_t deadline_ns = clock_now_ns() + END_NS; has_old() && stays_idle(0);) {
		if (clock_now_ns() > deadline_ns)
			return false;
		usleep(LOOK_US);
	}
	return true;
}

/* Only it can leave the worker's group, to which the next cell may send a signal. */
static void await_new(void)
{
	uint64_t deadline_ns = clock_now_ns() + END_NS;
	while (state.pid != 0 && getpgid(state.pid) == getpgrp() && clock_now_ns() < deadline_ns)
		usleep(LOOK_US);
}

static void outdate(void)
{
	if (state.pid == 0)
		return;
	if (job_mark_get(state.pid) == JOB_MARK_SPARE) {
		job_mark_set(state.pid, JOB_MARK_OLD_SPARE);
		state.old_pid = state.pid;
	}
	state.pid = 0;
}

static void retire(void)
{
	outdate();
	if (state.old_pid != 0 && job_mark_is_spare(state.old_pid) &&
	    kill(state.old_pid, SPARE_RETIRE_SIGNAL) == 0)
		(void)kill(state.old_pid, SIGCONT);
}

static PyObject *spare_outdate(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	outdate();
	Py_RETURN_NONE;
}

static PyObject *spare_retire(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	PyThreadState *thread = PyEval_SaveThread();
	if (stays_idle(REPLY_MS) && state.old_pid != 0 && count_threads() == 1)
		note_hot_pages();
	retire();
	bool may_make = await_old_or_request();
	PyEval_RestoreThread(thread);
	return PyBool_FromLong(may_make);
}

static PyObject *spare_exists(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	return PyBool_FromLong(state.pid != 0 && job_mark_get(state.pid) == JOB_MARK_SPARE);
}

static PyObject *spare_make(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	retire();
	/* The old one ends meanwhile, unless the new one needs its place. */
	bool is_heir = make();
	if (!is_heir && state.pid == 0 && state.old_pid != 0) {
		await_old();
		is_heir = make();
	}
	AUTO_BUF struct buf hot_pages = state.hot_pages;
	state.hot_pages = (struct buf){ 0 };
	if (!is_heir) {
		state.faults = count_faults();
		pages_populate(buf_span(&hot_pages));
		await_old();
		await_new();
		Py_RETURN_NONE;
	}
	state.old_pid = 0;
	AUTO_BUF struct buf lost = state.lost_files;
	state.lost_files = (struct buf){ 0 };
	return Py_BuildValue("nNy#", (Py_ssize_t)state.threads - 1,
			     PyBool_FromLong(state.has_children), lost.data ? lost.data : "",
			     (Py_ssize_t)lost.size);
}

static PyObject *spare_rank(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	uint64_t resident_bytes = proc_stat_resident_bytes(getpid());
	if (state.pid != 0)
		spare_rank_for_oom(state.pid, resident_bytes);
	return Py_BuildValue("iK", state.pid, resident_bytes);
}

static PyObject *spare_report(PyObject *module, PyObject *notes)
{
	(void)module;
	char *text;
	Py_ssize_t size;
	if (PyBytes_AsStringAndSize(notes, &text, &size) < 0)
		return NULL;
	struct spare_report report = { .pid = getpid() };
	memcpy(report.notes, text, min_u64((size_t)size, sizeof report.notes - 1));
	if (send(state.agent_fd, &report, sizeof report - 1, MSG_NOSIGNAL) < 0)
		_exit(EXIT_FAILURE);
	Py_RETURN_NONE;
}

static PyObject *spare_await_release(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	char byte;
	if (TEMP_FAILURE_RETRY(read(state.agent_fd, &byte, 1)) != 1)
		_exit(EXIT_FAILURE);
	fd_close(&state.agent_fd);
	pthread_sigmask(SIG_SETMASK, &state.mask, NULL);
	Py_RETURN_NONE;
}

int spare_add_functions(PyObject *module)
{
	/* native.pyi says what each does. */
	static PyMethodDef functions[] = {
		{ "spare_exists", spare_exists, METH_NOARGS, NULL },
		{ "spare_make", spare_make, METH_NOARGS, NULL },
		{ "spare_rank", spare_rank, METH_NOARGS, NULL },
		{ "spare_outdate", spare_outdate, METH_NOARGS, NULL },
		{ "spare_retire", spare_retire, METH_NOARGS, NULL },
		{ "spare_report", spare_report, METH_O, NULL },
		{ "spare_await_release", spare_await_release, METH_NOARGS, NULL },
		{ NULL, NULL, 0, NULL },
	};
	if (pthread_atfork(clone_within_fork, NULL, NULL) == 0)
		return PyModule_AddFunctions(module, functions);
	PyErr_NoMemory();
	return -1;
}
