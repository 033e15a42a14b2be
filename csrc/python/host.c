// The host of a call from Python. For a GPU, its services are Python functions.
#include "python/binding.h"

static void *allocate(void *context, size_t bytes) {
    python_host *host = context;
    PyEval_RestoreThread(host->released);
    PyObject *address = PyObject_CallFunction(host->allocate, "K", (unsigned long long)bytes);
    void *memory = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    release_python(host);
    return memory;
}

/// Whoever made the host holds the blocks, and drops them after the call.
static void release(void *context, void *memory) {
    (void)context;
    (void)memory;
}

#define MATRICES_FORMAT "(K(LLL)(LLL))"
#define THREE(numbers) (long long)(numbers)[0], (long long)(numbers)[1], (long long)(numbers)[2]
#define MATRICES(tensor)                                                                           \
    (unsigned long long)(uintptr_t)(tensor)->data, THREE((tensor)->shape), THREE((tensor)->strides)

static bool multiply(void *context, const DLTensor *a, const DLTensor *b, DLTensor *c, bool add) {
    python_host *host = context;
    PyEval_RestoreThread(host->released);
    PyObject *result =
        PyObject_CallFunction(host->multiply, MATRICES_FORMAT MATRICES_FORMAT MATRICES_FORMAT "ii",
                              MATRICES(a), MATRICES(b), MATRICES(c), (int)c->dtype.bits, (int)add);
    const bool done = result != NULL;
    Py_XDECREF(result);
    release_python(host);
    return done;
}

static int to_pointer(PyObject *address, void *pointer) {
    *(void **)pointer = PyLong_AsVoidPtr(address);
    return !PyErr_Occurred();
}

int v4d_to_host(PyObject *argument, void *host) {
    python_host *h = host;
    if (!PyTuple_Check(argument)) {
        return PyArg_Parse(argument, "i", &h->services.threads);
    }
    h->services.cuda = &h->cuda;
    h->cuda = (v4d_cuda_host){
        .context = h, .allocate = allocate, .release = release, .multiply = multiply};
    void *kernels = NULL;
    const int parsed =
        PyArg_ParseTuple(argument, "O&iO&OO", to_pointer, (void *)&kernels, &h->cuda.device,
                         to_pointer, (void *)&h->cuda.stream, &h->allocate, &h->multiply);
    h->cuda.kernels = kernels;
    return parsed;
}
