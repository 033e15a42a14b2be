// vis4d_ops._native: the C API for Python, over DLPack capsules. It uses only the limited API and
// knows nothing of torch, so one build serves every Python and torch release.
#include "bindings/python/binding.h"

static PyObject *get_info(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    v4d_info info;
    v4d_status status = v4d_get_info(&info);
    if (status.code != V4D_OK) {
        return none_or_error(status);
    }
    return Py_BuildValue("{ssssss}", "version", info.version, "instruction_set",
                         info.instruction_set, "instruction_sets", info.instruction_sets);
}

static PyObject *free_idle_memory(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(arguments)) {
    v4d_free_idle_memory();
    Py_RETURN_NONE;
}

static PyObject *run_ceiling(PyObject *Py_UNUSED(module), PyObject *arguments) {
    python_host host = {0};
    int ceiling = 0;
    long long amount = 0;
    void *memory = NULL;
    if (!PyArg_ParseTuple(arguments, "O&iLO&", HOST(host), &ceiling, &amount, POINTER(memory))) {
        return NULL;
    }
    release_python(&host);
    return finish(&host, v4d_run_ceiling(&host.services, (v4d_ceiling)ceiling, amount, memory));
}

static int fill_module(PyObject *module) {
    if (PyModule_AddFunctions(module, v4d_capsule_methods) < 0 ||
        PyModule_AddFunctions(module, v4d_thread_methods) < 0) {
        return -1;
    }
    return PyModule_AddStringConstant(module, "version", V4D_VERSION);
}

static PyMethodDef methods[] = {
    {"descriptions", v4d_python_descriptions, METH_NOARGS, NULL},
    {"run", v4d_python_run, METH_VARARGS, NULL},
    {"check", v4d_python_check, METH_VARARGS, NULL},
    {"free_idle_memory", free_idle_memory, METH_NOARGS, NULL},
    {"run_ceiling", run_ceiling, METH_VARARGS, NULL},
    {"info", get_info, METH_NOARGS, NULL},
    {0},
};

static PyModuleDef_Slot slots[] = {{Py_mod_exec, __extension__(void *) fill_module}, {0}};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "vis4d_ops._native",
    .m_methods = methods,
    .m_slots = slots,
};

PyMODINIT_FUNC PyInit__native(void) { // NOLINT(misc-use-internal-linkage): Python looks it up.
    return PyModuleDef_Init(&definition);
}
