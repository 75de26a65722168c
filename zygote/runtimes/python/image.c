/* The Python runner's C half, in a confined worker. Takes the agent's order for an image. */
#define Py_LIMITED_API 0x03090000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "base/io.h"
#include "zygote/image/loader.h"
#include "zygote/image/state.h"
#include "zygote/image/writer.h"
#include "zygote/runtimes/python/image.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/stat.h>

enum {
	BACKLOG = 64,
	LISTENER_FD = RUNTIME_CHANNEL_FD + 1 /* or the first that is free after it */
};

/* The code may fork, or close the descriptor and open another there. */
static struct {
	int fd;
	pid_t pid;
	ino_t inode;
} listener = { .fd = -1 };

static struct image_order order;
static int64_t clock_shift_ns;

static PyObject *raise_errno(void)
{
	return PyErr_SetFromErrno(PyExc_OSError);
}

static void renew_listener(void)
{
	struct stat info;
	bool is_open = listener.fd >= 0 && fstat(listener.fd, &info) == 0 &&
		       S_ISSOCK(info.st_mode) && info.st_ino == listener.inode;
	if (is_open && listener.pid == getpid())
		return;
	if (is_open)
		close(listener.fd);
	listener.fd = -1;
	listener.pid = getpid();

	struct sockaddr_un address;
	socklen_t size = image_address(listener.pid, &address);
	AUTO_CLOSE int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) < 0 || listen(fd, BACKLOG) < 0 ||
	    fstat(fd, &info) < 0)
		return;
	listener.inode = info.st_ino;
	listener.fd = fcntl(fd, F_DUPFD_CLOEXEC, LISTENER_FD);
	if (listener.fd < 0)
		listener.fd = fd_move(&fd);
}

static PyObject *listen_for_orders(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	renew_listener();
	return PyLong_FromLong(listener.fd);
}

/* Returns 1 if only `fd` is ready. */
static int await_beside_channel(int fd)
{
	struct pollfd watches[] = { { .fd = RUNTIME_CHANNEL_FD, .events = POLLIN },
				    { .fd = fd, .events = POLLIN } };
	if (poll(watches, ARRAY_LEN(watches), -1) < 0)
		return errno == EINTR ? -EINTR : 0; /* the code may allow itself no descriptors */
	return !watches[0].revents;
}

int image_await_order(void)
{
	return listener.fd < 0 ? 0 : await_beside_channel(listener.fd);
}

static PyObject *accept_order(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	int fds[IO_MAX_FDS];
	size_t count = 0;
	renew_listener();
	AUTO_CLOSE int link = accept4(listener.fd, NULL, NULL, SOCK_CLOEXEC);
	/* With no descriptor to spare, only closing the listener refuses the agent. */
	if (link < 0 && errno != EAGAIN)
		fd_close(&listener.fd);
	if (link < 0 || await_beside_channel(link) != 1)
		Py_RETURN_NONE;
	ssize_t size = io_receive_fds(link, &order, sizeof order, fds, &count);
	if (size == sizeof order && count == IMAGE_ORDER_FDS) {
		order.interpreter[sizeof order.interpreter - 1] = '\0';
		return Py_BuildValue("iiiii", fd_move(&link), fds[0], fds[1], fds[2], fds[3]);
	}
	while (count > 0)
		close(fds[--count]);
	Py_RETURN_NONE;
}

static PyObject *describe_arrival(const struct writer_plan *plan)
{
	PyObject *was_open = PyBytes_FromStringAndSize((const char *)plan->was_open,
						       plan->handoff->footer->free_fd);
	return Py_BuildValue("NN", PyBool_FromLong(plan->handoff->flags & IMAGE_RESEED), was_open);
}

static PyObject *write_image(PyObject *module, PyObject *args)
{
	(void)module;
	struct writer_plan plan = { .order = &order };
	const char *unnamed;
	Py_ssize_t unnamed_bytes, links_bytes, dependencies_bytes;
	PyObject *arrivals;
	if (!PyArg_ParseTuple(args, "iy#y#y#O!", &plan.out_fd, &unnamed, &unnamed_bytes,
			      &plan.links.data, &links_bytes, &plan.dependencies.data,
			      &dependencies_bytes, &PyList_Type, &arrivals))
		return NULL;
	plan.unnamed_fds = (const void *)unnamed;
	plan.unnamed_count = (size_t)unnamed_bytes / sizeof(int);
	plan.links.size = (size_t)links_bytes;
	plan.dependencies.size = (size_t)dependencies_bytes;

	/* The GIL stays held, so that other threads change no pages of which there are now two. */
	PyOS_BeforeFork();
	int rc = writer_run(&plan);
	if (plan.handoff) {
		listener.fd = -1;
		PyObject *arrival = describe_arrival(&plan);
		if (!arrival || PyList_Append(arrivals, arrival) < 0)
			_exit(EXIT_FAILURE);
		Py_DECREF(arrival);
		PyOS_AfterFork_Child();
		Py_RETURN_NONE;
	}
	PyOS_AfterFork_Parent();
	if (rc == 0)
		Py_RETURN_NONE;
	PyObject *cause = Py_BuildValue("iN", -rc, PyUnicode_DecodeFSDefault(plan.why));
	if (cause)
		PyErr_SetObject(PyExc_OSError, cause);
	Py_XDECREF(cause);
	return NULL;
}

static PyObject *restore_limits(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	state_restore_limits();
	Py_RETURN_NONE;
}

static PyObject *copy_pipe(PyObject *module, PyObject *args)
{
	(void)module;
	int from, to;
	if (!PyArg_ParseTuple(args, "ii", &from, &to))
		return NULL;
	ssize_t size = tee(from, to, INT_MAX, SPLICE_F_NONBLOCK);
	return size < 0 && errno != EAGAIN ? raise_errno()
					   : PyLong_FromSsize_t(size < 0 ? 0 : size);
}

static PyObject *add_to_epoll(PyObject *module, PyObject *args)
{
	(void)module;
	int epoll_fd, fd;
	unsigned events;
	unsigned long long data;
	if (!PyArg_ParseTuple(args, "iiIK", &epoll_fd, &fd, &events, &data))
		return NULL;
	if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd,
		      &(struct epoll_event){ .events = events, .data.u64 = data }) < 0)
		return raise_errno();
	Py_RETURN_NONE;
}

static PyObject *open_dead_end(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	return fd < 0 ? raise_errno() : PyLong_FromLong(fd);
}

static int64_t shifted_ns(void)
{
	struct timespec now;
	(void)clock_gettime(CLOCK_MONOTONIC, &now);
	return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec + clock_shift_ns;
}

static PyObject *shifted_seconds(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	return PyFloat_FromDouble((double)shifted_ns() / 1e9);
}

static PyObject *shifted_nanoseconds(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	return PyLong_FromLongLong(shifted_ns());
}

/*
 * Not in libc, whose callers give the kernel deadlines by the same clock. The code may hold the
 * functions under any name, so it is their definitions that change.
 */
static PyObject *shift_clock(PyObject *module, PyObject *args)
{
	(void)module;
	PyObject *time_module;
	long long shift_ns;
	if (!PyArg_ParseTuple(args, "OL", &time_module, &shift_ns))
		return NULL;
	const PyModuleDef *definition = PyModule_GetDef(time_module);
	if (!definition)
		return PyErr_Format(PyExc_TypeError, "that is not the module time");
	clock_shift_ns = shift_ns;
	for (PyMethodDef *method = definition->m_methods; method->ml_name; method++) {
		const char *name = method->ml_name;
		if (strcmp(name, "monotonic") == 0 || strcmp(name, "perf_counter") == 0)
			method->ml_meth = shifted_seconds;
		if (strcmp(name, "monotonic_ns") == 0 || strcmp(name, "perf_counter_ns") == 0)
			method->ml_meth = shifted_nanoseconds;
	}
	Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
	{ "listen", listen_for_orders, METH_NOARGS, NULL },
	{ "accept_order", accept_order, METH_NOARGS, NULL },
	{ "write_image", write_image, METH_VARARGS, NULL },
	{ "restore_limits", restore_limits, METH_NOARGS, NULL },
	{ "copy_pipe", copy_pipe, METH_VARARGS, NULL },
	{ "add_to_epoll", add_to_epoll, METH_VARARGS, NULL },
	{ "open_dead_end", open_dead_end, METH_NOARGS, NULL },
	{ "shift_clock", shift_clock, METH_VARARGS, NULL },
	{ NULL, NULL, 0, NULL },
};

int image_add_functions(PyObject *module)
{
	loader_note_layout();
	return PyModule_AddFunctions(module, functions);
}
