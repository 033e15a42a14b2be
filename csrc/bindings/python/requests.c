// Runs or checks any operator, given its index and its inputs in order. Tensors are capsules.
#include "bindings/python/binding.h"

static bool read_flags(v4d_request *request, int slot, PyObject *list) {
    const int length = request->op->family->arguments[slot].length;
    if (PySequence_Size(list) != length) {
        V4D_REFUSE(&request->call, "%s must have %d items", request->names[slot], length);
    }
    for (int bit = 0; bit < length && !v4d_failed(&request->call); bit++) {
        PyObject *flag = PySequence_GetItem(list, bit);
        request->values[slot].integer |= (int64_t)(flag == Py_True) << bit;
        Py_XDECREF(flag);
    }
    return !PyErr_Occurred();
}

static bool read_value(v4d_request *request, int slot, PyObject *object) {
    v4d_value *value = &request->values[slot];
    switch (request->op->family->arguments[slot].kind) {
    case V4D_TENSOR:
        return to_tensor(object, (void *)&value->tensor);
    case V4D_FLOAT:
        return PyArg_Parse(object, "d", &value->number);
    case V4D_PAIR:
        return PyArg_Parse(object, "(LL)", &value->pair[0], &value->pair[1]);
    case V4D_FLAGS:
        return read_flags(request, slot, object);
    default:
        return PyArg_Parse(object, "L", &value->integer);
    }
}

/// Inputs that have defaults may be left out.
static bool start(v4d_request *request, int index, const v4d_host *host, PyObject *inputs) {
    const v4d_op *op = v4d_op_at(index);
    const Py_ssize_t count = PyList_Size(inputs);
    if (!op || count > v4d_count_slots(op->inputs)) {
        PyErr_Format(PyExc_ValueError, "there is no operator %d of %zd inputs", index, count);
        return false;
    }
    v4d_start(request, op, host);
    for (Py_ssize_t i = 0; i < count; i++) {
        if (!read_value(request, op->inputs[i], PyList_GetItem(inputs, i))) {
            return false;
        }
    }
    return true;
}

static PyObject *to_tuple(const int64_t *numbers, int count) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        PyObject *number = PyLong_FromLongLong(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number) < 0) {
            Py_CLEAR(tuple);
        }
    }
    return tuple;
}

typedef struct python_outputs {
    python_host *host;
    /// Takes (position, shape, strides, DLPack's type code, bits), and returns a capsule.
    PyObject *function;
    PyObject *capsules[V4D_MAX_OUTPUTS];
} python_outputs;

static bool new_output(v4d_request *request, int position, const DLTensor *outline,
                       const DLTensor **tensor) {
    python_outputs *outputs = request->context;
    PyEval_RestoreThread(outputs->host->released);
    PyObject *capsule = PyObject_CallFunction(
        outputs->function, "iNNii", position, to_tuple(outline->shape, outline->ndim),
        to_tuple(outline->strides, outline->ndim), outline->dtype.code, outline->dtype.bits);
    outputs->capsules[position] = capsule;
    const bool made = capsule && to_tensor(capsule, (void *)tensor);
    release_python(outputs->host);
    return made;
}

PyObject *v4d_python_run(PyObject *Py_UNUSED(module), PyObject *arguments) {
    python_host host = {0};
    python_outputs outputs = {.host = &host};
    int index = 0;
    PyObject *inputs = NULL;
    v4d_request request;
    if (!PyArg_ParseTuple(arguments, "iO&O!O", &index, HOST(host), &PyList_Type, &inputs,
                          &outputs.function) ||
        !start(&request, index, &host.services, inputs)) {
        return NULL;
    }
    request.new_output = new_output;
    request.context = &outputs;
    release_python(&host);
    PyObject *outcome = finish(&host, v4d_run(&request));
    for (int position = 0; position < V4D_MAX_OUTPUTS; position++) {
        Py_XDECREF(outputs.capsules[position]);
    }
    return outcome;
}

/// Takes (index, inputs, function's name, each slot's name). The names are for error messages.
PyObject *v4d_python_check(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int index = 0;
    PyObject *inputs = NULL;
    const char *function = NULL;
    PyObject *names = NULL;
    v4d_request request;
    if (!PyArg_ParseTuple(arguments, "iO!sO!", &index, &PyList_Type, &inputs, &function,
                          &PyList_Type, &names) ||
        !start(&request, index, NULL, inputs)) {
        return NULL;
    }
    request.call.name = function;
    for (int slot = 1; request.names[slot]; slot++) {
        PyObject *name = PyList_GetItem(names, slot - 1);
        if (!name || !PyArg_Parse(name, "s", &request.names[slot])) {
            return NULL;
        }
    }
    return none_or_error(v4d_check(&request));
}
