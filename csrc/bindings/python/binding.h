// Converts Python's arguments for the C API, and the C API's status to a Python result.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

// An installed DLPack header may be too old for versioned capsules.
#define V4D_BUNDLED_DLPACK
#include "ops/list.h"

#include <string.h>

/// For PyArg_ParseTuple's "O&". The capsule is only borrowed: it still frees its tensor.
static inline int to_tensor(PyObject *capsule, void *tensor) {
    // A DLManagedTensor starts with its DLTensor.
    *(DLTensor **)tensor = capsule == Py_None ? NULL : PyCapsule_GetPointer(capsule, "dltensor");
    return capsule == Py_None || *(DLTensor **)tensor != NULL;
}

/// For "O&". Converts a Python integer to a pointer of any type.
static inline int to_pointer(PyObject *address, void *pointer) {
    const void *value = PyLong_AsVoidPtr(address);
    memcpy(pointer, (const void *)&value, sizeof value);
    return !PyErr_Occurred();
}

#define POINTER(pointer) to_pointer, (void *)&(pointer)

static inline PyObject *none_or_error(v4d_status status) {
    if (status.code != V4D_OK) {
        // Unlike PyErr_SetString, PyErr_Format accepts a message that isn't valid UTF-8.
        return PyErr_Format(PyExc_RuntimeError, "%s", status.message);
    }
    Py_RETURN_NONE;
}

typedef struct python_host {
    v4d_host services;
    v4d_cuda_host cuda;
    PyObject *allocate, *multiply; ///< borrowed
    PyThreadState *released;
} python_host;

/// For "O&". Takes a number of threads, or a tuple of v4d_cuda_host's kernels, device, stream,
/// two flags, allocate and multiply.
int v4d_to_host(PyObject *argument, void *host);

#define HOST(host) v4d_to_host, (void *)&(host)

static inline void release_python(python_host *host) {
    host->released = PyEval_SaveThread();
}

/// Takes the GIL back. An exception from a callback takes precedence over the call's own error.
static inline PyObject *finish(const python_host *host, v4d_status status) {
    PyEval_RestoreThread(host->released);
    return PyErr_Occurred() ? NULL : none_or_error(status);
}

/// Runs workers on torch's threads. NULL until Python calls use_openmp or use_torch_pool.
extern v4d_parallel_for_function *v4d_borrowed_parallel_for;

extern PyMethodDef v4d_capsule_methods[], v4d_thread_methods[];

PyObject *v4d_python_descriptions(PyObject *module, PyObject *none);
PyObject *v4d_python_run(PyObject *module, PyObject *arguments);
PyObject *v4d_python_check(PyObject *module, PyObject *arguments);
