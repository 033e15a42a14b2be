// Builds the v4d_host for a call from Python. On a GPU, its callbacks call Python functions.
#include "bindings/python/binding.h"

static void *allocate(void *context, size_t bytes) {
    python_host *host = context;
    PyEval_RestoreThread(host->released);
    PyObject *address = PyObject_CallFunction(host->allocate, "K", (unsigned long long)bytes);
    void *memory = address ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    release_python(host);
    return memory;
}

/// Does nothing: _runtime/cuda.py owns the memory, and frees it after the call.
static void release(void *context, void *memory) {
    (void)context;
    (void)memory;
}

#define MATRICES_FORMAT "(K(ii)(LLL)(LLL))"
#define THREE(numbers) (long long)(numbers)[0], (long long)(numbers)[1], (long long)(numbers)[2]
#define MATRICES(tensor)                                                                           \
    (unsigned long long)(uintptr_t)(tensor)->data, (tensor)->dtype.code, (tensor)->dtype.bits,     \
        THREE((tensor)->shape), THREE((tensor)->strides)

static bool multiply(void *context, const DLTensor *a, const DLTensor *b, DLTensor *c, bool add) {
    python_host *host = context;
    PyEval_RestoreThread(host->released);
    PyObject *result =
        PyObject_CallFunction(host->multiply, MATRICES_FORMAT MATRICES_FORMAT MATRICES_FORMAT "i",
                              MATRICES(a), MATRICES(b), MATRICES(c), (int)add);
    const bool done = result != NULL;
    Py_XDECREF(result);
    release_python(host);
    return done;
}

static int to_bool(PyObject *flag, void *result) {
    *(bool *)result = flag == Py_True;
    return true;
}

int v4d_to_host(PyObject *argument, void *host) {
    python_host *h = host;
    if (!PyTuple_Check(argument)) {
        h->services.parallel_for = v4d_borrowed_parallel_for;
        return PyArg_Parse(argument, "i", &h->services.threads);
    }
    h->services.cuda = &h->cuda;
    h->cuda = (v4d_cuda_host){
        .context = h, .allocate = allocate, .release = release, .multiply = multiply};
    return PyArg_ParseTuple(argument, "O&iO&O&O&OO", POINTER(h->cuda.kernels), &h->cuda.device,
                            POINTER(h->cuda.stream), to_bool, &h->cuda.multiplies_float16, to_bool,
                            &h->cuda.multiplies_bfloat16, &h->allocate, &h->multiply);
}
