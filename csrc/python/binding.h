// From Python's arguments to the C API's, and from its outcome back.
#ifndef V4D_PYTHON_BINDING_H
#define V4D_PYTHON_BINDING_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "vis4d_ops.h"

/// For PyArg_ParseTuple's "O&". The capsule is only borrowed: it still frees its tensor.
static inline int to_tensor(PyObject *capsule, void *tensor) {
    // A DLManagedTensor starts with its DLTensor.
    *(DLTensor **)tensor = capsule == Py_None ? NULL : PyCapsule_GetPointer(capsule, "dltensor");
    return capsule == Py_None || *(DLTensor **)tensor != NULL;
}

#define TENSOR(pointer) to_tensor, (void *)&(pointer)

static inline PyObject *none_or_error(v4d_status status) {
    if (status.code != V4D_OK) {
        // Formatting mends a message that quotes bytes which aren't UTF-8.
        return PyErr_Format(PyExc_RuntimeError, "%s", status.message);
    }
    Py_RETURN_NONE;
}

static inline PyObject *finish(PyThreadState *released, v4d_status status) {
    PyEval_RestoreThread(released);
    return none_or_error(status);
}

extern PyMethodDef v4d_box_methods[];

#endif
