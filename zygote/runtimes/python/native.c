/*
 * The Python runner's C half, for the stable ABI, so that one build serves every Python from 3.9.
 * It runs in a template and in its workers. In a worker it has no more privilege than the code.
 */
#define Py_LIMITED_API 0x03090000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "base/io.h"
#include "protocol/channel.h"
#include "zygote/agent/cores.h"
#include "zygote/agent/job_mark.h"
#include "zygote/agent/rlimits.h"
#include "zygote/layout.h"
#include "zygote/runtimes/python/fork.h"
#include "zygote/runtimes/python/huge_pages.h"
#include "zygote/runtimes/python/image.h"
#include "zygote/runtimes/python/pages.h"
#include "zygote/runtimes/python/printing.h"
#include "zygote/runtimes/python/spare.h"

#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/stat.h>

enum {
	FIRST_READ_BYTES = 4096,
	MAX_LOOKS = 100,
	PYMALLOC_MAX_BYTES = 512
};

/* Who the channel belongs to: code may fork, or close the descriptor and open another there. */
static struct {
	pid_t pid;
	ino_t inode;
} owner;

static int source_fd = -1;
static struct cores cores;
static bool is_ranked;

static PyObject *raise_errno(int rc)
{
	errno = -rc;
	return PyErr_SetFromErrno(PyExc_OSError);
}

static PyObject *fork_workers(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	uint64_t flags = fork_serve(&(struct fork_hooks){ PyOS_BeforeFork, PyOS_AfterFork_Parent });
	PyOS_AfterFork_Child();
	return PyLong_FromUnsignedLongLong(flags);
}

static PyObject *claim_channel(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	struct stat info;
	if (fstat(RUNTIME_CHANNEL_FD, &info) < 0 ||
	    fcntl(RUNTIME_CHANNEL_FD, F_SETFD, FD_CLOEXEC) < 0)
		return raise_errno(-errno);
	owner.pid = getpid();
	owner.inode = info.st_ino;
	cores_note(&cores);
	is_ranked = false;
	Py_RETURN_NONE;
}

static bool channel_is_ours(void)
{
	struct stat info;
	return getpid() == owner.pid && fstat(RUNTIME_CHANNEL_FD, &info) == 0 &&
	       S_ISSOCK(info.st_mode) && info.st_ino == owner.inode;
}

static PyObject *owns_channel(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	return PyBool_FromLong(channel_is_ours());
}

static PyObject *take_strings(struct frame *frame, uint64_t count)
{
	PyObject *list = PyList_New(0);
	for (; list && count > 0 && frame_has_more(frame); count--) {
		struct span field = frame_take(frame);
		PyObject *text =
			PyUnicode_DecodeFSDefaultAndSize(field.data, (Py_ssize_t)field.size);
		if (!text || PyList_Append(list, text) < 0)
			Py_CLEAR(list);
		Py_XDECREF(text);
	}
	return list;
}

static void mark_job(uint64_t job_number)
{
	job_mark_set(0, job_number);
	if (!is_ranked)
		job_mark_set_oom_score(0, OOM_SCORE_RUNTIME);
	is_ranked = true;
}

static PyObject *take_job(struct frame *frame)
{
	struct frame_job job;
	frame_take_job(frame, &job);
	if (frame->type != FRAME_JOB || frame->bad)
		return raise_errno(-EBADMSG);
	cores_narrow(&cores, 0, job.millicpus);
	if (job.number != 0)
		mark_job(job.number);
	PyObject *args = take_strings(frame, job.arg_count);
	PyObject *lease_env = take_strings(frame, job.lease_env_count);
	PyObject *env = take_strings(frame, UINT64_MAX);
	return Py_BuildValue("KKKKy#NNNy#", job.kind, job.flags, job.seed, job.millicpus,
			     job.code.data, (Py_ssize_t)job.code.size, args, lease_env, env,
			     job.cwd.data, (Py_ssize_t)job.cwd.size);
}

/* Nobody waits for an answer, so a failure must keep the job from running. */
static void bind_limits(struct frame *frame)
{
	struct rlimits limits = { .only_pids = true };
	if (rlimits_update(&limits, frame, 0) < 0 || rlimits_enter(&limits) < 0)
		_exit(EXIT_FAILURE);
}

/* It is microseconds away, and a core that has gone to sleep takes longer than that to wake. */
static void poll_for_job(void)
{
	struct pollfd channel = { .fd = RUNTIME_CHANNEL_FD, .events = POLLIN };
	for (int looks = 0; looks < MAX_LOOKS && poll(&channel, 1, 0) == 0; looks++)
		(void)sched_yield(); /* poolmgr may be on this core */
}

/* Returns 1 if the agent wants an image first. */
static int read_job(struct buf *input, struct frame *ret)
{
	for (;;) {
		ssize_t size = frame_parse(buf_span(input), FRAME_MAX_BODY_BYTES, ret);
		if (size > 0 && (ret->type == FRAME_PREWAKE || ret->type == FRAME_LIMITS ||
				 ret->type == FRAME_CLEAR || ret->type == FRAME_SYNC)) {
			if (ret->type == FRAME_CLEAR)
				fd_close(&source_fd);
			if (ret->type == FRAME_LIMITS)
				bind_limits(ret);
			buf_consume(input, (size_t)size);
			if (ret->type == FRAME_PREWAKE && input->size == 0)
				poll_for_job();
			continue;
		}
		if (size != 0)
			return size < 0 ? (int)size : 0;
		int rc = input->size == 0 ? image_await_order() : 0;
		if (rc != 0)
			return rc;
		size_t wanted = max_u64(input->size, FIRST_READ_BYTES);
		char *room = buf_reserve(input, wanted);
		if (!room)
			return -ENOMEM;
		ssize_t count = read(RUNTIME_CHANNEL_FD, room, wanted);
		if (count <= 0)
			return count < 0 ? -errno : -EPIPE;
		input->size += (size_t)count;
	}
}

static PyObject *receive(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	AUTO_BUF struct buf input = { 0 };
	struct frame frame;
	char *room = buf_reserve(&input, FIRST_READ_BYTES);
	if (room)
		memset(room, 0, FIRST_READ_BYTES); /* takes the page faults before the job comes */

	for (;;) {
		PyThreadState *thread = PyEval_SaveThread();
		int rc = read_job(&input, &frame);
		PyEval_RestoreThread(thread);
		if (rc == -EPIPE || rc == -ECONNRESET) /* the kill is on its way */
			_exit(EXIT_SUCCESS);
		if (rc == 1)
			Py_RETURN_NONE;
		if (rc != -EINTR)
			return rc < 0 ? raise_errno(rc) : take_job(&frame);
		/* A handler that an earlier cell left must not end the lease by raising. */
		if (PyErr_CheckSignals() < 0)
			PyErr_Clear();
	}
}

static PyObject *parse(PyObject *module, PyObject *bytes)
{
	(void)module;
	char *data;
	Py_ssize_t size;
	struct frame frame;
	if (PyBytes_AsStringAndSize(bytes, &data, &size) < 0)
		return NULL;
	if (frame_parse((struct span){ data, (size_t)size }, FRAME_MAX_BODY_BYTES, &frame) <= 0)
		return raise_errno(-EBADMSG);
	return take_job(&frame);
}

static PyObject *send_frame(PyObject *module, PyObject *args)
{
	(void)module;
	int type;
	PyObject *fields;
	int fd = RUNTIME_CHANNEL_FD;
	if (!PyArg_ParseTuple(args, "iO|i", &type, &fields, &fd))
		return NULL;
	Py_ssize_t count = PySequence_Size(fields);
	if (count < 0)
		return NULL;

	AUTO_BUF struct buf frame = { 0 };
	size_t mark = frame_begin(&frame, (enum frame_type)type);
	for (Py_ssize_t i = 0; i < count; i++) {
		char *data;
		Py_ssize_t size;
		PyObject *field = PySequence_GetItem(fields, i);
		int rc = field ? PyBytes_AsStringAndSize(field, &data, &size) : -1;
		bool fits = rc == 0 && frame.size + (size_t)size < FRAME_MAX_BODY_BYTES;
		if (fits)
			frame_add(&frame, (struct span){ data, (size_t)size });
		Py_XDECREF(field);
		if (!fits)
			return rc < 0 ? NULL : raise_errno(-EMSGSIZE);
	}
	frame_end(&frame, mark);
	/* The GIL stays held, so frames from two threads cannot interleave. */
	bool is_ours = fd != RUNTIME_CHANNEL_FD || channel_is_ours();
	int rc = frame.failed ? -ENOMEM
		 : is_ours    ? io_write_all(fd, frame.data, frame.size)
			      : -EBADF;
	if (rc < 0)
		return raise_errno(rc);
	Py_RETURN_NONE;
}

static int open_source(int flags)
{
	return open(SANDBOX_SCRIPT_PATH, O_WRONLY | O_CREAT | O_NONBLOCK | O_CLOEXEC | flags, 0644);
}

static PyObject *reserve_source(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	/* One that is there is a snapshot's. The agent tells ours from such a one by this time. */
	static const struct timespec times[] = { { .tv_nsec = UTIME_OMIT }, { .tv_nsec = 1 } };
	source_fd = open_source(O_EXCL);
	if (source_fd >= 0) {
		(void)fallocate(source_fd, FALLOC_FL_KEEP_SIZE, 0, 1);
		(void)futimens(source_fd, times);
	}
	Py_RETURN_NONE;
}

static PyObject *release_source(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	fd_close(&source_fd);
	Py_RETURN_NONE;
}

static PyObject *write_source(PyObject *module, PyObject *bytes)
{
	(void)module;
	char *data;
	Py_ssize_t size;
	if (PyBytes_AsStringAndSize(bytes, &data, &size) < 0)
		return NULL;
	AUTO_CLOSE int fd = source_fd >= 0 ? fd_move(&source_fd) : open_source(O_TRUNC);
	if (fd >= 0)
		(void)io_write_all(fd, data, (size_t)size);
	Py_RETURN_NONE;
}

/* Not in read(), from which each of poolmgr's own reads would wake it, at poolmgr's cost. */
static PyObject *await_kill(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	(void)TEMP_FAILURE_RETRY(poll(&(struct pollfd){ .fd = RUNTIME_CHANNEL_FD }, 1, -1));
	_exit(EXIT_SUCCESS);
}

static PyObject *record_pages(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	AUTO_BUF struct buf plan = { 0 };
	int rc = pages_record(&plan);
	return rc < 0 ? raise_errno(rc)
		      : PyBytes_FromStringAndSize(plan.data, (Py_ssize_t)plan.size);
}

static PyObject *populate_pages(PyObject *module, PyObject *plan)
{
	(void)module;
	char *data;
	Py_ssize_t size;
	if (PyBytes_AsStringAndSize(plan, &data, &size) < 0)
		return NULL;
	pages_populate((struct span){ data, (size_t)size });
	Py_RETURN_NONE;
}

static PyObject *arrange_pages(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	pages_fill_gaps(PyObject_Malloc, PYMALLOC_MAX_BYTES);
	pages_hand_down((const void *[]){ (const void *)PyEval_EvalCode, (const void *)fork }, 2);
	huge_pages_move_heaps();
	Py_RETURN_NONE;
}

/* Owns a reference to `check`. */
static int call_pending(void *check)
{
	PyObject *goes_on = PyObject_CallFunctionObjArgs(check, NULL);
	if (goes_on == Py_False || Py_AddPendingCall(call_pending, check) < 0)
		Py_DECREF(check);
	Py_XDECREF(goes_on);
	return goes_on ? 0 : -1;
}

static PyObject *call_between_steps(PyObject *module, PyObject *check)
{
	(void)module;
	if (Py_AddPendingCall(call_pending, check) == 0)
		Py_INCREF(check);
	Py_RETURN_NONE;
}

static PyObject *exit_fully(PyObject *module, PyObject *code)
{
	(void)module;
	Py_Exit((int)PyLong_AsLong(code));
}

/* Runs one (code, namespace), and returns the exception that it raised, or None. */
static PyObject *evaluate(PyObject *program)
{
	PyObject *namespace = PyTuple_GetItem(program, 1);
	PyObject *result =
		namespace ? PyEval_EvalCode(PyTuple_GetItem(program, 0), namespace, namespace)
			  : NULL;
	if (result) {
		Py_DECREF(result);
		Py_RETURN_NONE;
	}
	PyObject *type;
	PyObject *error;
	PyObject *traceback;
	PyErr_Fetch(&type, &error, &traceback);
	PyErr_NormalizeException(&type, &error, &traceback);
	if (traceback)
		PyException_SetTraceback(error, traceback);
	Py_XDECREF(type);
	Py_XDECREF(traceback);
	return error;
}

/* While a generator is suspended its frames are off the stack, so the code sees none of ours. */
static PyObject *drive(PyObject *module, PyObject *args)
{
	(void)module;
	PyObject *resume = PyObject_GetAttrString(PyTuple_GetItem(args, 0), "send");
	PyObject *outcome = Py_BuildValue("");
	while (resume && outcome) {
		PyObject *program = PyObject_CallFunctionObjArgs(resume, outcome, NULL);
		Py_CLEAR(outcome);
		if (program) {
			Py_LeaveRecursiveCall(); /* nor does this call count against its depth */
			outcome = evaluate(program);
			(void)Py_EnterRecursiveCall("");
			Py_DECREF(program);
		}
	}
	Py_XDECREF(resume);
	Py_XDECREF(outcome);
	if (!PyErr_ExceptionMatches(PyExc_StopIteration))
		return NULL;
	PyErr_Clear();
	Py_RETURN_NONE;
}

/* native.pyi says what each does. */
static PyMethodDef functions[] = {
	{ "fork_workers", fork_workers, METH_NOARGS, NULL },
	{ "claim_channel", claim_channel, METH_NOARGS, NULL },
	{ "owns_channel", owns_channel, METH_NOARGS, NULL },
	{ "receive", receive, METH_NOARGS, NULL },
	{ "parse", parse, METH_O, NULL },
	{ "send", send_frame, METH_VARARGS, NULL },
	{ "reserve_source", reserve_source, METH_NOARGS, NULL },
	{ "release_source", release_source, METH_NOARGS, NULL },
	{ "write_source", write_source, METH_O, NULL },
	{ "await_kill", await_kill, METH_NOARGS, NULL },
	{ "record_pages", record_pages, METH_NOARGS, NULL },
	{ "populate_pages", populate_pages, METH_O, NULL },
	{ "arrange_pages", arrange_pages, METH_NOARGS, NULL },
	{ "call_between_steps", call_between_steps, METH_O, NULL },
	{ "exit_fully", exit_fully, METH_O, NULL },
	{ "drive", drive, METH_VARARGS, NULL },
	{ NULL, NULL, 0, NULL },
};

static PyModuleDef definition = { PyModuleDef_HEAD_INIT, .m_name = "native", .m_size = -1,
				  .m_methods = functions };

PyMODINIT_FUNC PyInit_native(void)
{
	PyObject *module = PyModule_Create(&definition);
	if (module && (spare_add_functions(module) < 0 || image_add_functions(module) < 0 ||
		       printing_add_functions(module) < 0))
		Py_CLEAR(module);
	return module;
}
