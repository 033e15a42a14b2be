// The box operators. Each takes its struct of inputs as one tuple.
#include "python/binding.h"

/// PyArg_ParseTuple writes ints, which need not be the size of an enum or a bool.
typedef struct overlap_arguments {
    v4d_overlap_inputs inputs;
    int kind, aligned, mode;
} overlap_arguments;

#define OVERLAP_FORMAT "(iO&O&pi)"
#define OVERLAP(a)                                                                                 \
    &(a).kind, TENSOR((a).inputs.boxes1), TENSOR((a).inputs.boxes2), &(a).aligned, &(a).mode

static const v4d_overlap_inputs *overlap_inputs(overlap_arguments *a) {
    a->inputs.kind = (v4d_box_kind)a->kind;
    a->inputs.aligned = a->aligned;
    a->inputs.mode = (v4d_overlap_mode)a->mode;
    return &a->inputs;
}

static PyObject *box_overlap_forward(PyObject *Py_UNUSED(module), PyObject *arguments) {
    python_host host = {0};
    overlap_arguments in = {0};
    DLTensor *result;
    if (!PyArg_ParseTuple(arguments, "O&" OVERLAP_FORMAT "O&", HOST(host), OVERLAP(in),
                          TENSOR(result))) {
        return NULL;
    }
    release_python(&host);
    return finish(&host, v4d_box_overlap_forward(&host.services, overlap_inputs(&in), result));
}

static PyObject *box_overlap_with_slopes(PyObject *Py_UNUSED(module), PyObject *arguments) {
    python_host host = {0};
    overlap_arguments in = {0};
    DLTensor *result, *slopes1, *slopes2;
    if (!PyArg_ParseTuple(arguments, "O&" OVERLAP_FORMAT "O&O&O&", HOST(host), OVERLAP(in),
                          TENSOR(result), TENSOR(slopes1), TENSOR(slopes2))) {
        return NULL;
    }
    release_python(&host);
    return finish(&host, v4d_box_overlap_with_slopes(&host.services, overlap_inputs(&in), result,
                                                     slopes1, slopes2));
}

static PyObject *box_overlap_backward(PyObject *Py_UNUSED(module), PyObject *arguments) {
    python_host host = {0};
    overlap_arguments in = {0};
    DLTensor *grad_result, *grad1, *grad2;
    if (!PyArg_ParseTuple(arguments, "O&" OVERLAP_FORMAT "O&O&O&", HOST(host), OVERLAP(in),
                          TENSOR(grad_result), TENSOR(grad1), TENSOR(grad2))) {
        return NULL;
    }
    release_python(&host);
    return finish(&host, v4d_box_overlap_backward(&host.services, overlap_inputs(&in), grad_result,
                                                  grad1, grad2));
}

static PyObject *check_box_overlap(PyObject *Py_UNUSED(module), PyObject *arguments) {
    overlap_arguments in = {0};
    DLTensor *grad_result;
    if (!PyArg_ParseTuple(arguments, OVERLAP_FORMAT "O&", OVERLAP(in), TENSOR(grad_result))) {
        return NULL;
    }
    return none_or_error(v4d_check_box_overlap(overlap_inputs(&in), grad_result));
}

static PyObject *box_volume_iou_3d(PyObject *Py_UNUSED(module), PyObject *arguments) {
    python_host host = {0};
    DLTensor *boxes1, *boxes2, *volume, *iou;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&", HOST(host), TENSOR(boxes1), TENSOR(boxes2),
                          TENSOR(volume), TENSOR(iou))) {
        return NULL;
    }
    release_python(&host);
    return finish(&host, v4d_box_iou_3d(&host.services, boxes1, boxes2, volume, iou));
}

static PyObject *nms(PyObject *Py_UNUSED(module), PyObject *arguments) {
    python_host host = {0};
    int kind = 0;
    DLTensor *boxes, *scores, *labels, *keep;
    double threshold = 0;
    if (!PyArg_ParseTuple(arguments, "O&(iO&O&O&)dO&", HOST(host), &kind, TENSOR(boxes),
                          TENSOR(scores), TENSOR(labels), &threshold, TENSOR(keep))) {
        return NULL;
    }
    int64_t kept = 0;
    release_python(&host);
    v4d_status status =
        v4d_nms(&host.services, (v4d_box_kind)kind, boxes, scores, labels, threshold, keep, &kept);
    return resume_python(&host, status) ? PyLong_FromLongLong(kept) : NULL;
}

static PyObject *check_nms(PyObject *Py_UNUSED(module), PyObject *arguments) {
    int kind = 0;
    DLTensor *boxes, *scores, *labels;
    if (!PyArg_ParseTuple(arguments, "(iO&O&O&)", &kind, TENSOR(boxes), TENSOR(scores),
                          TENSOR(labels))) {
        return NULL;
    }
    return none_or_error(v4d_check_nms((v4d_box_kind)kind, boxes, scores, labels));
}

#define JOIN_FORMAT "(iO&O&O&O&d)"
#define JOIN(kind, in)                                                                             \
    &(kind), TENSOR((in).boxes1), TENSOR((in).boxes2), TENSOR((in).frames1), TENSOR((in).frames2), \
        &(in).min_iou

typedef struct reservation {
    PyObject *function, *capsules;
    python_host *host;
} reservation;

static bool reserve_pairs(void *context, int64_t count, DLTensor **pairs, DLTensor **iou) {
    reservation *r = context;
    PyEval_RestoreThread(r->host->released);
    r->capsules = PyObject_CallFunction(r->function, "L", (long long)count);
    bool reserved =
        r->capsules && PyArg_ParseTuple(r->capsules, "O&O&", TENSOR(*pairs), TENSOR(*iou));
    release_python(r->host);
    return reserved;
}

static PyObject *overlapping_pairs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    python_host host = {0};
    v4d_join_inputs inputs = {0};
    int kind = 0;
    reservation r = {.host = &host};
    if (!PyArg_ParseTuple(arguments, "O&" JOIN_FORMAT "O", HOST(host), JOIN(kind, inputs),
                          &r.function)) {
        return NULL;
    }
    inputs.kind = (v4d_box_kind)kind;
    release_python(&host);
    v4d_status status = v4d_overlapping_pairs(&host.services, &inputs, reserve_pairs, &r);
    PyObject *outcome = finish(&host, status);
    Py_XDECREF(r.capsules);
    return outcome;
}

static PyObject *check_overlapping_pairs(PyObject *Py_UNUSED(module), PyObject *arguments) {
    v4d_join_inputs inputs = {0};
    int kind = 0;
    if (!PyArg_ParseTuple(arguments, JOIN_FORMAT, JOIN(kind, inputs))) {
        return NULL;
    }
    inputs.kind = (v4d_box_kind)kind;
    return none_or_error(v4d_check_overlapping_pairs(&inputs));
}

#define CORNER_FORMAT "(O&O&O&i)"
#define CORNER_INPUTS(in, form)                                                                    \
    TENSOR((in).centers), TENSOR((in).sizes), TENSOR((in).rotation), &(form)

static PyObject *box_corners_forward(PyObject *Py_UNUSED(module), PyObject *arguments) {
    python_host host = {0};
    v4d_corner_inputs inputs = {0};
    int form = 0;
    DLTensor *corners;
    if (!PyArg_ParseTuple(arguments, "O&" CORNER_FORMAT "O&", HOST(host),
                          CORNER_INPUTS(inputs, form), TENSOR(corners))) {
        return NULL;
    }
    inputs.form = (v4d_rotation_form)form;
    release_python(&host);
    return finish(&host, v4d_box_corners_forward(&host.services, &inputs, corners));
}

static PyObject *box_corners_backward(PyObject *Py_UNUSED(module), PyObject *arguments) {
    python_host host = {0};
    v4d_corner_inputs inputs = {0};
    int form = 0;
    DLTensor *grad_corners, *grad_centers, *grad_sizes, *grad_rotation;
    if (!PyArg_ParseTuple(arguments, "O&" CORNER_FORMAT "O&O&O&O&", HOST(host),
                          CORNER_INPUTS(inputs, form), TENSOR(grad_corners), TENSOR(grad_centers),
                          TENSOR(grad_sizes), TENSOR(grad_rotation))) {
        return NULL;
    }
    inputs.form = (v4d_rotation_form)form;
    release_python(&host);
    return finish(&host, v4d_box_corners_backward(&host.services, &inputs, grad_corners,
                                                  grad_centers, grad_sizes, grad_rotation));
}

static PyObject *check_box_corners(PyObject *Py_UNUSED(module), PyObject *arguments) {
    v4d_corner_inputs inputs = {0};
    int form = 0;
    DLTensor *grad_corners;
    if (!PyArg_ParseTuple(arguments, CORNER_FORMAT "O&", CORNER_INPUTS(inputs, form),
                          TENSOR(grad_corners))) {
        return NULL;
    }
    inputs.form = (v4d_rotation_form)form;
    return none_or_error(v4d_check_box_corners(&inputs, grad_corners));
}

PyMethodDef v4d_box_methods[] = {
    {"box_overlap_forward", box_overlap_forward, METH_VARARGS, NULL},
    {"box_overlap_with_slopes", box_overlap_with_slopes, METH_VARARGS, NULL},
    {"box_overlap_backward", box_overlap_backward, METH_VARARGS, NULL},
    {"check_box_overlap", check_box_overlap, METH_VARARGS, NULL},
    {"box_volume_iou_3d", box_volume_iou_3d, METH_VARARGS, NULL},
    {"nms", nms, METH_VARARGS, NULL},
    {"check_nms", check_nms, METH_VARARGS, NULL},
    {"overlapping_pairs", overlapping_pairs, METH_VARARGS, NULL},
    {"check_overlapping_pairs", check_overlapping_pairs, METH_VARARGS, NULL},
    {"box_corners_forward", box_corners_forward, METH_VARARGS, NULL},
    {"box_corners_backward", box_corners_backward, METH_VARARGS, NULL},
    {"check_box_corners", check_box_corners, METH_VARARGS, NULL},
    {0},
};
