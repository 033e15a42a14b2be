// Makes DLPack capsules: outlines, which have no data, and wrappers of other libraries' arrays.
#include "bindings/python/binding.h"

#include <stdlib.h>

typedef struct outline {
    DLTensor tensor;
    int64_t shape_and_strides[];
} outline;

static void free_outline(PyObject *capsule) {
    PyMem_Free(PyCapsule_GetPointer(capsule, "dltensor"));
}

static void read_sizes(PyObject *tuple, Py_ssize_t rank, int64_t *sizes) {
    for (Py_ssize_t axis = 0; axis < rank && !PyErr_Occurred(); axis++) {
        sizes[axis] = PyLong_AsLongLong(PyTuple_GetItem(tuple, axis));
    }
}

/// A capsule for the checks. It has a dtype and a shape, and perhaps strides and an address. It
/// claims to be on the device kDLExtDev, so that no check reads its data.
static PyObject *make_outline(PyObject *Py_UNUSED(module), PyObject *arguments) {
    DLTensor tensor = {.device = {kDLExtDev, 0}, .dtype.lanes = 1};
    PyObject *shape = NULL;
    PyObject *strides = NULL;
    if (!PyArg_ParseTuple(arguments, "bbO!|O!O&", &tensor.dtype.code, &tensor.dtype.bits,
                          &PyTuple_Type, &shape, &PyTuple_Type, &strides, POINTER(tensor.data))) {
        return NULL;
    }
    const Py_ssize_t rank = PyTuple_Size(shape);
    outline *result = PyMem_Malloc(sizeof(outline) + (size_t)rank * sizeof(int64_t[2]));
    if (!result) {
        return PyErr_NoMemory();
    }
    tensor.ndim = (int32_t)rank;
    tensor.shape = result->shape_and_strides;
    read_sizes(shape, rank, tensor.shape);
    if (strides) {
        tensor.strides = tensor.shape + rank;
        read_sizes(strides, rank, tensor.strides);
    }
    result->tensor = tensor;
    PyObject *capsule = PyErr_Occurred() ? NULL : PyCapsule_New(result, "dltensor", free_outline);
    if (!capsule) {
        PyMem_Free(result);
    }
    return capsule;
}

static PyObject *has_negative_stride(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const DLTensor *tensor = PyCapsule_GetPointer(capsule, "dltensor");
    if (!tensor) {
        return NULL;
    }
    bool negative = false;
    for (int axis = 0; tensor->strides && axis < tensor->ndim; axis++) {
        negative |= tensor->strides[axis] < 0;
    }
    return PyBool_FromLong(negative);
}

// A consumer may call these two deleters without the GIL, so `plain` comes from malloc.
static void release_unversioned(DLManagedTensor *plain) {
    DLManagedTensor *original = plain->manager_ctx;
    if (original->deleter) {
        original->deleter(original);
    }
    free(plain);
}

static void release_versioned(DLManagedTensor *plain) {
    DLManagedTensorVersioned *original = plain->manager_ctx;
    if (original->deleter) {
        original->deleter(original);
    }
    free(plain);
}

/// A consumer renames the capsule when it takes the tensor over.
static void release_unless_consumed(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, "dltensor")) {
        // The producer's deleter may run Python code, which a pending exception would upset.
        PyObject *error[3];
        PyErr_Fetch(&error[0], &error[1], &error[2]);
        DLManagedTensor *plain = PyCapsule_GetPointer(capsule, "dltensor");
        plain->deleter(plain);
        PyErr_Restore(error[0], error[1], error[2]);
    }
}

/// Consumes a capsule of any version, and returns one that every torch and NumPy reads correctly.
/// It is unversioned, and byte_offset is added to its address, because torch 2.4 ignores the field.
static PyObject *make_plain_capsule(PyObject *Py_UNUSED(module), PyObject *capsule) {
    const bool versioned = PyCapsule_IsValid(capsule, "dltensor_versioned");
    void *original = PyCapsule_GetPointer(capsule, versioned ? "dltensor_versioned" : "dltensor");
    if (!original) {
        return NULL;
    }
    const DLManagedTensorVersioned *with_version = original;
    if (versioned && with_version->version.major != DLPACK_MAJOR_VERSION) {
        return PyErr_Format(PyExc_BufferError, "it uses DLPack %u, and this release knows %d",
                            with_version->version.major, DLPACK_MAJOR_VERSION);
    }
    DLTensor tensor = versioned ? with_version->dl_tensor : *(DLTensor *)original;
    // On these devices, `data` is a handle, not an address.
    const DLDeviceType device = tensor.device.device_type;
    if (tensor.data && device != kDLOpenCL && device != kDLVulkan && device != kDLMetal) {
        tensor.data = (char *)tensor.data + tensor.byte_offset;
        tensor.byte_offset = 0;
    }
    DLManagedTensor *plain = malloc(sizeof *plain);
    if (!plain) {
        return PyErr_NoMemory();
    }
    *plain =
        (DLManagedTensor){tensor, original, versioned ? release_versioned : release_unversioned};
    PyObject *result = PyCapsule_New(plain, "dltensor", release_unless_consumed);
    if (!result) {
        free(plain);
        return NULL;
    }
    PyCapsule_SetName(capsule, versioned ? "used_dltensor_versioned" : "used_dltensor");
    return result;
}

PyMethodDef v4d_capsule_methods[] = {
    {"outline", make_outline, METH_VARARGS, NULL},
    {"has_negative_stride", has_negative_stride, METH_O, NULL},
    {"plain_capsule", make_plain_capsule, METH_O, NULL},
    {0},
};
