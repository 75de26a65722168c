/* A Python worker. Its standard streams' `write`. Include Python.h first. */
#pragma once

/* Returns -1, with an exception set. */
int printing_add_functions(PyObject *module);
