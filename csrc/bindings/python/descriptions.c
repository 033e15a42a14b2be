// Hands the operators' descriptions to Python, as tuples in the order of descriptions.py.
#include "bindings/python/binding.h"

static const char *const kinds[] = {
    [V4D_TENSOR] = "tensor", [V4D_BOOL] = "bool", [V4D_INT] = "int",     [V4D_ENUM] = "enum",
    [V4D_FLOAT] = "float",   [V4D_PAIR] = "pair", [V4D_FLAGS] = "flags",
};

static const char *const output_dtypes[] = {[V4D_INDICES] = "int64",
                                            [V4D_INT32_INDICES] = "int32",
                                            [V4D_WIDEST_FLOAT] = "widest",
                                            [V4D_SAME_DTYPE] = "same"};

/// Steals both references. Returns NULL if either is NULL, so one check at the end is enough.
static PyObject *append(PyObject *list, PyObject *item) {
    if (!list || !item || PyList_Append(list, item) < 0) {
        Py_CLEAR(list);
    }
    Py_XDECREF(item);
    return list;
}

static PyObject *describe_argument(const v4d_family *family, const v4d_argument *a) {
    PyObject *choices = PyList_New(0);
    for (const char *const *choice = a->choices; choice && *choice; choice++) {
        choices = append(choices, PyUnicode_FromString(*choice));
    }
    PyObject *shapes = PyList_New(0);
    const int variants = a->shape_by ? v4d_count_choices(&family->arguments[a->shape_by]) : 0;
    for (int index = 0; index < variants; index++) {
        shapes = append(shapes, PyUnicode_FromString(a->shapes[index].sizes));
    }
    return Py_BuildValue("(sszzNiiiiiiiiNszi)", a->name, kinds[a->kind], output_dtypes[a->dtypes],
                         a->shape.sizes, shapes, a->shape_by, a->like, a->optional, a->written,
                         a->any_strides, a->may_stay_on_cpu, a->wanted_by, a->wanted_bit, choices,
                         a->symbols ? a->symbols : "", a->onnx_name ? a->onnx_name : a->name,
                         a->onnx_repeats);
}

/// Lists of slots become bytes.
static PyObject *describe_op(const v4d_op *op) {
    PyObject *arguments = PyList_New(0);
    PyObject *presets = PyList_New(0);
    for (int slot = 1; op->family->arguments[slot].name; slot++) {
        arguments = append(arguments, describe_argument(op->family, &op->family->arguments[slot]));
        presets = append(presets, PyLong_FromLong(op->presets[slot]));
    }
    return Py_BuildValue("(ssNyyNzzyyzsii)", op->name, v4d_schema_of(op).text, arguments,
                         op->inputs, op->outputs, presets, op->backward ? op->backward->name : NULL,
                         op->onnx.name, op->onnx.inputs, op->onnx.attributes,
                         op->exports_as ? op->exports_as->name : NULL, op->family->name,
                         op->family->cuda, op->takes_batches);
}

PyObject *v4d_python_descriptions(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(none)) {
    PyObject *list = PyList_New(0);
    for (int index = 0; v4d_op_at(index); index++) {
        list = append(list, describe_op(v4d_op_at(index)));
    }
    return list;
}
