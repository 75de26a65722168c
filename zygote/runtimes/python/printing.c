/* A Python worker, with no more privilege than the code. Its standard streams' `write`. */
#define Py_LIMITED_API 0x03090000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "zygote/runtimes/python/printing.h"

#include "protocol/stdout_buffer.h"
#include "zygote/runtimes/python/print_buffer.h"

#define WITH_KEYWORDS(function) \
	(PyCFunction)(void (*)(void))(function), METH_VARARGS | METH_KEYWORDS

/* Python 3.9 has it too, though the stable ABI lists it only from 3.10. */
PyAPI_FUNC(const char *) PyUnicode_AsUTF8AndSize(PyObject *text, Py_ssize_t *size);

/* sys.stdout may no longer pass text straight on as UTF-8. */
static bool is_text_changed;
static bool is_closed;

static PyObject *write_rest(PyObject *write, PyObject *data, Py_ssize_t done)
{
	PyObject *view = PyMemoryView_FromObject(data);
	PyObject *bytes = view ? PyObject_CallMethod(view, "cast", "s", "B") : NULL;
	Py_XDECREF(view);
	for (bool going = bytes; going && done < PyObject_Size(bytes);) {
		PyObject *count = PyObject_CallFunction(
			write, "N", PySequence_GetSlice(bytes, done, PY_SSIZE_T_MAX));
		going = count && count != Py_None;
		done += going ? PyLong_AsSsize_t(count) : 0;
		Py_XDECREF(count);
	}
	Py_XDECREF(bytes);
	return PyErr_Occurred() ? NULL : PyLong_FromSsize_t(done);
}

/* Unbuffered, Python drops the rest of a write that a signal has cut short. */
static PyObject *write_all(PyObject *write, PyObject *data)
{
	PyObject *count = PyObject_CallFunctionObjArgs(write, data, NULL);
	Py_ssize_t done = count && count != Py_None ? PyLong_AsSsize_t(count) : 0;
	if (done == 0 || (PyBytes_Check(data) && done == PyBytes_Size(data)))
		return count;
	Py_DECREF(count);
	return write_rest(write, data, done);
}

static PyObject *write_stdout(PyObject *write, PyObject *data)
{
	char *bytes = NULL;
	Py_ssize_t size = PY_SSIZE_T_MAX; /* Anything but bytes is written as a large one is. */
	if (PyBytes_CheckExact(data) && !is_closed)
		(void)PyBytes_AsStringAndSize(data, &bytes, &size);
	return print_buffer_take((struct span){ bytes, (size_t)size }) ? PyLong_FromSsize_t(size)
								       : write_all(write, data);
}

/* Python's text layer, when it has no buffer, takes longer than all the rest of a `print`. */
static PyObject *write_text(PyObject *write, PyObject *text)
{
	bool is_direct =
		print_buffer_is_in_burst() && !is_text_changed && PyUnicode_CheckExact(text);
	Py_ssize_t length = is_direct ? PyUnicode_GetLength(text) : 0, size = 0;
	if (is_direct && length <= STDOUT_BUFFER_BYTES) {
		const char *bytes = PyUnicode_AsUTF8AndSize(text, &size);
		if (!bytes)
			PyErr_Clear(); /* A surrogate is for the stream's own error handler. */
		else if (print_buffer_take((struct span){ bytes, (size_t)size }))
			return PyLong_FromSsize_t(length);
	}
	return PyObject_CallFunctionObjArgs(write, text, NULL);
}

static PyObject *change_text(PyObject *method, PyObject *args, PyObject *keywords)
{
	is_text_changed = true;
	return PyObject_Call(method, args, keywords);
}

/* This makes no system call, since the descriptor is not the stream's own. */
static PyObject *close_stdout(PyObject *close_raw, PyObject *args, PyObject *keywords)
{
	is_closed = true;
	return change_text(close_raw, args, keywords);
}

/* Each wrapper has the stream's own method as its `self`. */
static bool wrap(PyObject *stream, PyMethodDef *wrapper)
{
	PyObject *method = PyObject_GetAttrString(stream, wrapper->ml_name);
	PyObject *wrapped = method ? PyCFunction_NewEx(wrapper, method, NULL) : NULL;
	bool is_set = wrapped && PyObject_SetAttrString(stream, wrapper->ml_name, wrapped) == 0;
	Py_XDECREF(method);
	Py_XDECREF(wrapped);
	return is_set;
}

static PyObject *wrap_streams(PyObject *module, PyObject *args)
{
	(void)module;
	static PyMethodDef of_stdout = { "write", write_stdout, METH_O, NULL };
	static PyMethodDef of_closing = { "close", WITH_KEYWORDS(close_stdout), NULL };
	static PyMethodDef of_stderr = { "write", write_all, METH_O, NULL };
	static PyMethodDef of_text[] = {
		{ "write", write_text, METH_O, NULL },
		{ "reconfigure", WITH_KEYWORDS(change_text), NULL },
		{ "detach", WITH_KEYWORDS(change_text), NULL },
	};
	PyObject *raw_stdout, *raw_stderr, *text;
	bool is_set = PyArg_ParseTuple(args, "OOO", &raw_stdout, &raw_stderr, &text) &&
		      wrap(raw_stdout, &of_stdout) && wrap(raw_stdout, &of_closing) &&
		      wrap(raw_stderr, &of_stderr);
	for (size_t i = 0; is_set && text != Py_None && i < ARRAY_LEN(of_text); i++)
		is_set = wrap(text, &of_text[i]);
	return is_set ? Py_BuildValue("") : NULL;
}

static PyObject *open_print_buffer(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	print_buffer_open();
	Py_RETURN_NONE;
}

static PyObject *close_print_buffer(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	print_buffer_close();
	Py_RETURN_NONE;
}

static PyObject *flush_c_streams(PyObject *module, PyObject *unused)
{
	(void)module, (void)unused;
	(void)fflush(NULL);
	Py_RETURN_NONE;
}

int printing_add_functions(PyObject *module)
{
	/* native.pyi says what each does. */
	static PyMethodDef functions[] = {
		{ "wrap_streams", wrap_streams, METH_VARARGS, NULL },
		{ "open_print_buffer", open_print_buffer, METH_NOARGS, NULL },
		{ "close_print_buffer", close_print_buffer, METH_NOARGS, NULL },
		{ "flush_c_streams", flush_c_streams, METH_NOARGS, NULL },
		{ NULL, NULL, 0, NULL },
	};
	if (print_buffer_init() == 0)
		return PyModule_AddFunctions(module, functions);
	PyErr_NoMemory();
	return -1;
}
