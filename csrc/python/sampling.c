// Attention and convolution.
#include "python/binding.h"

#define ATTENTION_INPUTS(in)                                                                       \
    TENSOR((in).value), TENSOR((in).spatial_shapes), TENSOR((in).level_start_index),               \
        TENSOR((in).sampling_locations), TENSOR((in).attention_weights)

static PyObject *ms_deform_attn_forward(PyObject *Py_UNUSED(module), PyObject *arguments) {
    python_host host = {0};
    v4d_attention_inputs inputs = {0};
    DLTensor *output;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&O&O&", HOST(host), ATTENTION_INPUTS(inputs),
                          TENSOR(output))) {
        return NULL;
    }
    release_python(&host);
    return finish(&host, v4d_ms_deform_attn_forward(&host.services, &inputs, output));
}

static PyObject *ms_deform_attn_backward(PyObject *Py_UNUSED(module), PyObject *arguments) {
    python_host host = {0};
    v4d_attention_inputs inputs = {0};
    DLTensor *grad_output, *grad_value, *grad_locations, *grad_weights;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&O&O&O&O&O&", HOST(host), ATTENTION_INPUTS(inputs),
                          TENSOR(grad_output), TENSOR(grad_value), TENSOR(grad_locations),
                          TENSOR(grad_weights))) {
        return NULL;
    }
    release_python(&host);
    return finish(&host, v4d_ms_deform_attn_backward(&host.services, &inputs, grad_output,
                                                     grad_value, grad_locations, grad_weights));
}

// ((input, offset, weight, bias, mask), stride, padding, dilation, kernel, groups, offset_groups)
#define CONV_FORMAT "((O&O&O&O&O&)(LL)(LL)(LL)(LL)LL)"
#define CONV_TENSORS(from)                                                                         \
    TENSOR((from).input), TENSOR((from).offset), TENSOR((from).weight), TENSOR((from).bias),       \
        TENSOR((from).mask)
#define PAIR(pair) &(pair)[0], &(pair)[1]
#define CONV_INPUTS(in)                                                                            \
    CONV_TENSORS(in), PAIR((in).stride), PAIR((in).padding), PAIR((in).dilation),                  \
        PAIR((in).kernel), &(in).groups, &(in).offset_groups

static PyObject *deform_conv2d_forward(PyObject *Py_UNUSED(module), PyObject *arguments) {
    python_host host = {0};
    v4d_conv_inputs inputs = {0};
    DLTensor *output;
    if (!PyArg_ParseTuple(arguments, "O&" CONV_FORMAT "O&", HOST(host), CONV_INPUTS(inputs),
                          TENSOR(output))) {
        return NULL;
    }
    release_python(&host);
    return finish(&host, v4d_deform_conv2d_forward(&host.services, &inputs, output));
}

static PyObject *deform_conv2d_backward(PyObject *Py_UNUSED(module), PyObject *arguments) {
    python_host host = {0};
    v4d_conv_inputs inputs = {0};
    v4d_conv_gradients gradients = {0};
    DLTensor *grad_output;
    int accumulate = 0;
    if (!PyArg_ParseTuple(arguments, "O&" CONV_FORMAT "O&(O&O&O&O&O&)pd", HOST(host),
                          CONV_INPUTS(inputs), TENSOR(grad_output), CONV_TENSORS(gradients),
                          &accumulate, &gradients.weight_scale)) {
        return NULL;
    }
    gradients.accumulate = accumulate;
    release_python(&host);
    return finish(&host,
                  v4d_deform_conv2d_backward(&host.services, &inputs, grad_output, &gradients));
}

static PyObject *check_deform_conv2d(PyObject *Py_UNUSED(module), PyObject *arguments) {
    v4d_conv_inputs inputs = {0};
    v4d_conv_gradients gradients = {0};
    DLTensor *result;
    if (!PyArg_ParseTuple(arguments, CONV_FORMAT "O&|(O&O&O&O&O&)", CONV_INPUTS(inputs),
                          TENSOR(result), CONV_TENSORS(gradients))) {
        return NULL;
    }
    bool backward = PyTuple_Size(arguments) > 2;
    return none_or_error(v4d_check_deform_conv2d(&inputs, result, backward ? &gradients : NULL));
}

static PyObject *check_ms_deform_attn(PyObject *Py_UNUSED(module), PyObject *arguments) {
    v4d_attention_inputs inputs = {0};
    DLTensor *grad_output;
    if (!PyArg_ParseTuple(arguments, "O&O&O&O&O&O&", ATTENTION_INPUTS(inputs),
                          TENSOR(grad_output))) {
        return NULL;
    }
    return none_or_error(v4d_check_ms_deform_attn(&inputs, grad_output));
}

PyMethodDef v4d_sampling_methods[] = {
    {"ms_deform_attn_forward", ms_deform_attn_forward, METH_VARARGS, NULL},
    {"ms_deform_attn_backward", ms_deform_attn_backward, METH_VARARGS, NULL},
    {"deform_conv2d_forward", deform_conv2d_forward, METH_VARARGS, NULL},
    {"deform_conv2d_backward", deform_conv2d_backward, METH_VARARGS, NULL},
    {"check_deform_conv2d", check_deform_conv2d, METH_VARARGS, NULL},
    {"check_ms_deform_attn", check_ms_deform_attn, METH_VARARGS, NULL},
    {0},
};
