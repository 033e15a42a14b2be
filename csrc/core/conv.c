// Deformable convolution's entry points.
#include "core/checks.h"
#include "core/kernels.h"

#include <inttypes.h>

static const char *const call_name = "deform_conv2d";

static bool check_pair(v4d_call *call, const char *name, const int64_t pair[2], int64_t least) {
    bool fits =
        pair[0] >= least && pair[1] >= least && pair[0] <= INT32_MAX && pair[1] <= INT32_MAX;
    return fits ||
           v4d_fail(call, V4D_INVALID_ARGUMENT,
                    "%s must be from %" PRId64 " to 2^31 - 1, got (%" PRId64 ", %" PRId64 ")", name,
                    least, pair[0], pair[1]);
}

static bool check_divides(v4d_call *call, const char *name, int64_t groups, const char *what,
                          int64_t channels) {
    return (groups >= 1 && channels % groups == 0) ||
           v4d_fail(call, V4D_INVALID_ARGUMENT, "%s must divide the %" PRId64 " %s, got %" PRId64,
                    name, channels, what, groups);
}

static bool check_weight(v4d_call *call, const v4d_conv_inputs *in, v4d_conv_problem *problem) {
    v4d_shape weight = {4,
                        {V4D_ANY, V4D_ANY, V4D_ANY, V4D_ANY},
                        "OCHW",
                        "as (out channels, channels / groups, kernel height, kernel width)"};
    if (!v4d_check_floats(call, "weight", in->weight, weight)) {
        return false;
    }
    const int64_t *shape = in->weight->shape;
    problem->out_channels = shape[0];
    problem->groups = in->groups;
    if (in->groups == 0) {
        if (!check_divides(call, "weight's second size, the channels of a group,", shape[1],
                           "channels of input", problem->channels)) {
            return false;
        }
        problem->groups = problem->channels / shape[1];
    }
    for (int axis = 0; axis < 2; axis++) {
        problem->kernel[axis] = in->kernel[axis] ? in->kernel[axis] : shape[2 + axis];
    }
    if (!check_pair(call, "weight's kernel size", problem->kernel, 1) ||
        !check_divides(call, "groups", problem->groups, "channels of input", problem->channels) ||
        !check_divides(call, "groups", problem->groups, "out channels of weight", shape[0])) {
        return false;
    }
    v4d_shape exact = {
        4,
        {shape[0], problem->channels / problem->groups, problem->kernel[0], problem->kernel[1]},
        NULL,
        weight.meaning};
    v4d_shape bias = {1, {shape[0]}, NULL, "to match weight"};
    return v4d_check_floats(call, "weight", in->weight, exact) &&
           (!in->bias || v4d_check_floats(call, "bias", in->bias, bias));
}

static bool check_geometry(v4d_call *call, const v4d_conv_inputs *in, v4d_conv_problem *problem) {
    if (!check_pair(call, "stride", in->stride, 1) ||
        !check_pair(call, "padding", in->padding, 0) ||
        !check_pair(call, "dilation", in->dilation, 1)) {
        return false;
    }
    int64_t reach[2];
    int64_t padded[2];
    for (int axis = 0; axis < 2; axis++) {
        problem->in_size[axis] = in->input->shape[2 + axis];
        problem->stride[axis] = in->stride[axis];
        problem->padding[axis] = in->padding[axis];
        problem->dilation[axis] = in->dilation[axis];
        reach[axis] = in->dilation[axis] * (problem->kernel[axis] - 1) + 1;
        padded[axis] = problem->in_size[axis] + 2 * in->padding[axis];
        problem->out_size[axis] = (padded[axis] - reach[axis]) / in->stride[axis] + 1;
    }
    return (padded[0] >= reach[0] && padded[1] >= reach[1]) ||
           v4d_fail(call, V4D_INVALID_ARGUMENT,
                    "input with its padding must be at least (%" PRId64 ", %" PRId64
                    "), the size of the dilated kernel, got (%" PRId64 ", %" PRId64 ")",
                    reach[0], reach[1], padded[0], padded[1]);
}

static v4d_shape on_output_grid(const v4d_conv_problem *problem, int64_t channels,
                                const char *meaning) {
    return (v4d_shape){
        4, {problem->batch, channels, problem->out_size[0], problem->out_size[1]}, "C", meaning};
}

static v4d_shape output_shape(const v4d_conv_problem *problem) {
    return on_output_grid(problem, problem->out_channels,
                          "as (batch, out channels, out height, out width)");
}

static bool check_offset_and_mask(v4d_call *call, const v4d_conv_inputs *in,
                                  v4d_conv_problem *problem) {
    const char *offset = "as (batch, offset groups * kernel points * 2, out height, out width)";
    const char *mask = "as (batch, offset groups * kernel points, out height, out width)";
    if (!v4d_check_floats(call, "offset", in->offset, on_output_grid(problem, V4D_ANY, offset))) {
        return false;
    }
    const int64_t per_group = 2 * problem->kernel[0] * problem->kernel[1];
    const int64_t planes = in->offset->shape[1];
    problem->offset_groups = in->offset_groups ? in->offset_groups : planes / per_group;
    if (!in->offset_groups && (planes == 0 || planes % per_group != 0)) {
        return v4d_fail(call, V4D_INVALID_ARGUMENT,
                        "offset must have %" PRId64 " channels for each offset group, got %" PRId64,
                        per_group, planes);
    }
    const char *name = in->offset_groups ? "offset_groups" : "the number of groups in offset";
    if (!check_divides(call, name, problem->offset_groups, "channels of input",
                       problem->channels)) {
        return false;
    }
    if (planes % per_group != 0 || planes / per_group != problem->offset_groups) {
        return v4d_fail(call, V4D_INVALID_ARGUMENT,
                        "offset must have offset_groups * kernel points * 2 = %" PRId64
                        " * %" PRId64 " channels, got %" PRId64,
                        problem->offset_groups, per_group, planes);
    }
    return !in->mask ||
           v4d_check_floats(call, "mask", in->mask, on_output_grid(problem, planes / 2, mask));
}

static bool check_inputs(v4d_call *call, const v4d_conv_inputs *in, v4d_conv_problem *problem) {
    if (!v4d_check_given(call, "inputs", in)) {
        return false;
    }
    v4d_shape input = {
        4, {V4D_ANY, V4D_ANY, V4D_ANY, V4D_ANY}, "BCHW", "as (batch, channels, height, width)"};
    if (!v4d_check_floats(call, "input", in->input, input)) {
        return false;
    }
    problem->batch = in->input->shape[0];
    problem->channels = in->input->shape[1];
    if (problem->channels == 0) {
        return v4d_fail(call, V4D_INVALID_ARGUMENT, "input must have at least 1 channel, got 0");
    }
    return check_weight(call, in, problem) && check_geometry(call, in, problem) &&
           check_offset_and_mask(call, in, problem);
}

/// An input, with its gradient if that is asked for.
typedef struct argument {
    const char *name, *grad_name;
    const DLTensor *tensor, *grad;
    v4d_view *view, *grad_view;
    bool read; ///< whether the call uses its values
} argument;

enum { ARGUMENTS = 5 };

typedef struct argument_list {
    argument at[ARGUMENTS];
} argument_list;

static argument_list list_arguments(const v4d_conv_inputs *in, const v4d_conv_gradients *gradients,
                                    v4d_conv_problem *p) {
    v4d_conv_gradients grad = gradients ? *gradients : (v4d_conv_gradients){0};
    // The legacy function for the weight's gradient has no weight, and passes that gradient twice.
    const bool reads_weight = !gradients || grad.input || grad.offset || grad.mask;
    return (argument_list){{
        {"input", "grad_input", in->input, grad.input, &p->input, &p->grad_input, true},
        {"offset", "grad_offset", in->offset, grad.offset, &p->offset, &p->grad_offset, true},
        {"weight", "grad_weight", in->weight, grad.weight, &p->weight, &p->grad_weight,
         reads_weight},
        {"bias", "grad_bias", in->bias, grad.bias, &p->bias, &p->grad_bias, !gradients},
        {"mask", "grad_mask", in->mask, grad.mask, &p->mask, &p->grad_mask, true},
    }};
}

static bool check_gradient(v4d_call *call, argument a) {
    if (a.grad && !a.tensor) {
        return v4d_fail(call, V4D_INVALID_ARGUMENT, "%s must be left out if %s is, got a tensor",
                        a.grad_name, a.name);
    }
    return !a.grad || v4d_check_exactly(call, a.grad_name, a.grad, v4d_shape_of(a.tensor),
                                        v4d_dtype_of(a.tensor));
}

/// `result` is the output, or with `gradients` the output's gradient.
static bool check_call(v4d_call *call, const v4d_conv_inputs *in, const DLTensor *result,
                       const v4d_conv_gradients *gradients, v4d_conv_problem *problem) {
    if (!check_inputs(call, in, problem)) {
        return false;
    }
    if (!gradients) {
        return v4d_check_exactly(call, "output", result, output_shape(problem),
                                 v4d_dtype_of(in->input));
    }
    bool fits = v4d_check_floats(call, "grad_output", result, output_shape(problem));
    argument_list arguments = list_arguments(in, gradients, problem);
    for (int i = 0; fits && i < ARGUMENTS; i++) {
        fits = check_gradient(call, arguments.at[i]);
    }
    return fits;
}

static bool view_arguments(v4d_call *call, const v4d_conv_inputs *in,
                           const v4d_conv_gradients *gradients, v4d_conv_problem *problem) {
    argument_list arguments = list_arguments(in, gradients, problem);
    for (const argument *a = arguments.at; a < arguments.at + ARGUMENTS; a++) {
        if ((a->tensor &&
             !(a->read ? v4d_view_input : v4d_view_unread)(call, a->name, a->tensor, a->view)) ||
            (a->grad && !v4d_view_strided_output(call, a->grad_name, a->grad, a->grad_view))) {
            return false;
        }
    }
    return true;
}

static v4d_precision precision_for(const v4d_conv_problem *p) {
    bool wide = p->input.dtype == V4D_FLOAT64 || p->offset.dtype == V4D_FLOAT64 ||
                p->weight.dtype == V4D_FLOAT64 || p->bias.dtype == V4D_FLOAT64 ||
                p->mask.dtype == V4D_FLOAT64 ||
                p->in_size[0] * p->in_size[1] > V4D_SINGLE_PIXEL_LIMIT;
    for (int axis = 0; axis < 2; axis++) {
        wide |= p->in_size[axis] + 2 * p->padding[axis] >= V4D_SINGLE_SIDE_LIMIT;
    }
    return wide ? V4D_DOUBLE : V4D_SINGLE;
}

v4d_status v4d_deform_conv2d_forward(const v4d_host *host, const v4d_conv_inputs *inputs,
                                     DLTensor *output) {
    v4d_call call = v4d_begin(call_name, host);
    const v4d_kernels *kernels = v4d_select_kernels(&call);
    v4d_conv_problem problem = {0};
    if (kernels && check_call(&call, inputs, output, NULL, &problem) &&
        view_arguments(&call, inputs, NULL, &problem) &&
        v4d_view_strided_output(&call, "output", output, &problem.output)) {
        kernels->conv_forward[precision_for(&problem)](&call, &problem);
    }
    return v4d_end(&call);
}

v4d_status v4d_deform_conv2d_backward(const v4d_host *host, const v4d_conv_inputs *inputs,
                                      const DLTensor *grad_output,
                                      const v4d_conv_gradients *gradients) {
    v4d_call call = v4d_begin(call_name, host);
    const v4d_kernels *kernels = v4d_select_kernels(&call);
    v4d_conv_problem problem = {0};
    if (v4d_check_given(&call, "gradients", gradients) && kernels &&
        check_call(&call, inputs, grad_output, gradients, &problem) &&
        view_arguments(&call, inputs, gradients, &problem) &&
        v4d_view_input(&call, "grad_output", grad_output, &problem.output)) {
        problem.accumulate = gradients->accumulate;
        problem.weight_scale = gradients->accumulate ? gradients->weight_scale : 1;
        kernels->conv_backward[precision_for(&problem)](&call, &problem);
    }
    return v4d_end(&call);
}

static bool note_if_placed(v4d_call *call, const char *name, const DLTensor *tensor, bool written) {
    return !tensor || !tensor->data || v4d_note_argument(call, name, tensor, written);
}

static bool check_memory(v4d_call *call, const v4d_conv_inputs *in, const DLTensor *result,
                         const v4d_conv_gradients *gradients, v4d_conv_problem *problem) {
    argument_list arguments = list_arguments(in, gradients, problem);
    for (const argument *a = arguments.at; a < arguments.at + ARGUMENTS; a++) {
        if ((a->read && !note_if_placed(call, a->name, a->tensor, false)) ||
            !note_if_placed(call, a->grad_name, a->grad, true)) {
            return false;
        }
    }
    return note_if_placed(call, gradients ? "grad_output" : "output", result, !gradients);
}

v4d_status v4d_check_deform_conv2d(const v4d_conv_inputs *inputs, const DLTensor *result,
                                   const v4d_conv_gradients *gradients) {
    v4d_call call = v4d_begin(call_name, NULL);
    v4d_conv_problem problem = {0};
    if (!result && !gradients) {
        check_inputs(&call, inputs, &problem);
    } else if (check_call(&call, inputs, result, gradients, &problem)) {
        check_memory(&call, inputs, result, gradients, &problem);
    }
    return v4d_end(&call);
}
