// Deformable convolution: the description, and the functions of the C API.
#include "ops/conv/conv.h"

#include "ops/list.h"
#include "sampling/precision.h"

#include <inttypes.h>
#include <string.h>

enum { INPUT = 1, WEIGHT, BIAS, STRIDE, PADDING, DILATION, OFFSET, MASK, OUTPUT };
/// These follow from the shapes. Any that is not 0 is checked against them.
enum { KERNEL = OUTPUT + 1, GROUPS, OFFSET_GROUPS };
enum { WANTED = OFFSET_GROUPS + 1, ACCUMULATE, WEIGHT_SCALE };
enum { GRAD_OUTPUT = WEIGHT_SCALE + 1, GRAD_INPUT, GRAD_OFFSET, GRAD_WEIGHT, GRAD_BIAS, GRAD_MASK };
enum { FORWARD, BACKWARD };

#define INPUTS INPUT, OFFSET, WEIGHT, BIAS, MASK, STRIDE, PADDING, DILATION
#define GRADIENTS GRAD_INPUT, GRAD_OFFSET, GRAD_WEIGHT, GRAD_BIAS, GRAD_MASK

static const v4d_op ops[] = {
    // The inputs and attributes for ONNX are those of the standard DeformConv, so that a node can
    // move to our domain where a runtime lacks that operator.
    {.name = "deform_conv2d",
     .family = &v4d_conv_family,
     .inputs = {INPUTS},
     .outputs = {OUTPUT},
     .presets = {[STRIDE] = 1, [DILATION] = 1},
     .backward = &ops[BACKWARD],
     .onnx = {"DeformConv",
              {INPUT, WEIGHT, OFFSET, BIAS, MASK},
              {STRIDE, PADDING, DILATION, KERNEL, GROUPS, OFFSET_GROUPS}}},
    {.name = "deform_conv2d_backward",
     .family = &v4d_conv_family,
     .inputs = {GRAD_OUTPUT, WANTED, INPUTS},
     .outputs = {GRADIENTS}},

    // For the drop-in, which writes into its caller's tensors.
    {.name = "deform_conv2d_into",
     .family = &v4d_conv_family,
     .inputs = {OUTPUT, INPUTS, KERNEL, GROUPS, OFFSET_GROUPS}},
    {.name = "deform_conv2d_backward_into",
     .family = &v4d_conv_family,
     .inputs = {GRADIENTS, WEIGHT_SCALE, GRAD_OUTPUT, INPUTS, KERNEL, GROUPS, OFFSET_GROUPS},
     .presets = {[ACCUMULATE] = true}},
    {0},
};

static bool check_pair(v4d_request *request, const char *name, const int64_t *pair, int64_t least) {
    return (pair[0] >= least && pair[1] >= least && pair[0] <= INT32_MAX && pair[1] <= INT32_MAX) ||
           V4D_REFUSE(&request->call,
                      "%s must be from %" PRId64 " to 2^31 - 1, got (%" PRId64 ", %" PRId64 ")",
                      name, least, pair[0], pair[1]);
}

static bool check_divides_input(v4d_request *request, const char *name, int64_t groups) {
    const int64_t channels = V4D_SIZE(request, 'C');
    return (groups >= 1 && channels % groups == 0) ||
           V4D_REFUSE(&request->call,
                      "%s must divide the %" PRId64 " channels of input, got %" PRId64, name,
                      channels, groups);
}

/// Sets those of the weight's sizes that the call states.
static void check_input(v4d_request *request) {
    const int64_t groups = request->values[GROUPS].integer;
    const int64_t *kernel = request->values[KERNEL].pair;
    if (V4D_SIZE(request, 'C') == 0) {
        V4D_REFUSE(&request->call, "input must have at least 1 channel, got 0");
    }
    if (groups && check_divides_input(request, request->names[GROUPS], groups)) {
        V4D_SIZE(request, 'D') = V4D_SIZE(request, 'C') / groups;
    }
    if (check_pair(request, "the kernel size", kernel, 0)) {
        V4D_SIZE(request, 'R') = kernel[0] ? kernel[0] : V4D_UNKNOWN_SIZE;
        V4D_SIZE(request, 'S') = kernel[1] ? kernel[1] : V4D_UNKNOWN_SIZE;
    }
}

static void check_weight(v4d_request *request) {
    const v4d_value *values = request->values;
    const int64_t *shape = values[WEIGHT].tensor->shape;
    if (!check_divides_input(request, "weight's second size, the channels of a group,", shape[1]) ||
        !check_pair(request, "weight's kernel size", shape + 2, 1)) {
        return;
    }
    const int64_t groups = V4D_SIZE(request, 'C') / shape[1];
    if (shape[0] % groups != 0) {
        V4D_REFUSE(&request->call,
                   "%s must divide the %" PRId64 " out channels of %s, got %" PRId64,
                   request->names[GROUPS], shape[0], request->names[WEIGHT], groups);
    }
    // The drop-in's function for the weight's gradient has no weight, and passes that gradient
    // twice.
    request->unread[BIAS] = values[GRAD_OUTPUT].tensor != NULL;
    request->unread[WEIGHT] = values[GRAD_OUTPUT].tensor && !values[GRAD_INPUT].tensor &&
                              !values[GRAD_OFFSET].tensor && !values[GRAD_MASK].tensor;
}

/// Sets the output's height and width.
static void check_geometry(v4d_request *request) {
    const v4d_value *values = request->values;
    if (!check_pair(request, "stride", values[STRIDE].pair, 1) ||
        !check_pair(request, "padding", values[PADDING].pair, 0) ||
        !check_pair(request, "dilation", values[DILATION].pair, 1)) {
        return;
    }
    int64_t reach[2];
    int64_t padded[2];
    for (int axis = 0; axis < 2; axis++) {
        reach[axis] =
            values[DILATION].pair[axis] * (values[WEIGHT].tensor->shape[2 + axis] - 1) + 1;
        padded[axis] = values[INPUT].tensor->shape[2 + axis] + 2 * values[PADDING].pair[axis];
        V4D_SIZE(request, "YX"[axis]) =
            (padded[axis] - reach[axis]) / values[STRIDE].pair[axis] + 1;
    }
    if (padded[0] < reach[0] || padded[1] < reach[1]) {
        V4D_REFUSE(&request->call,
                   "input with its padding must be at least (%" PRId64 ", %" PRId64
                   "), the size of the dilated kernel, got (%" PRId64 ", %" PRId64 ")",
                   reach[0], reach[1], padded[0], padded[1]);
    }
}

/// Sets the mask's number of channels.
static void check_offset(v4d_request *request) {
    const int64_t stated = request->values[OFFSET_GROUPS].integer;
    const int64_t per_group = 2 * V4D_SIZE(request, 'R') * V4D_SIZE(request, 'S');
    const int64_t channels = V4D_SIZE(request, 'F');
    const char *name = stated ? request->names[OFFSET_GROUPS] : "the number of groups in offset";
    if (!stated && (channels == 0 || channels % per_group != 0)) {
        V4D_REFUSE(&request->call,
                   "offset must have %" PRId64 " channels for each offset group, got %" PRId64,
                   per_group, channels);
    }
    check_divides_input(request, name, stated ? stated : channels / per_group);
    if (stated && (channels % per_group != 0 || channels / per_group != stated)) {
        V4D_REFUSE(&request->call,
                   "offset must have %s * kernel points * 2 = %" PRId64 " * %" PRId64
                   " channels, got %" PRId64,
                   name, stated, per_group, channels);
    }
    V4D_SIZE(request, 'M') = channels / 2;
}

static bool needs_double(const v4d_conv_problem *p) {
    bool wide = p->input.dtype == V4D_FLOAT64 || p->offset.dtype == V4D_FLOAT64 ||
                p->weight.dtype == V4D_FLOAT64 || p->bias.dtype == V4D_FLOAT64 ||
                p->mask.dtype == V4D_FLOAT64 ||
                p->in_size[0] * p->in_size[1] > V4D_SINGLE_PIXEL_LIMIT;
    for (int axis = 0; axis < 2; axis++) {
        wide |= p->in_size[axis] + 2 * p->padding[axis] >= V4D_SINGLE_SIDE_LIMIT;
    }
    return wide;
}

static void run(v4d_request *request) {
    const v4d_value *values = request->values;
    const v4d_view *views = request->views;
    const bool backward = values[GRAD_OUTPUT].tensor != NULL;
    v4d_conv_problem problem = {
        .backward = backward,
        .batch = V4D_SIZE(request, 'B'),
        .channels = V4D_SIZE(request, 'C'),
        .out_channels = V4D_SIZE(request, 'O'),
        .groups = V4D_SIZE(request, 'C') / V4D_SIZE(request, 'D'),
        .offset_groups = V4D_SIZE(request, 'M') / (V4D_SIZE(request, 'R') * V4D_SIZE(request, 'S')),
        .in_size = {V4D_SIZE(request, 'H'), V4D_SIZE(request, 'W')},
        .out_size = {V4D_SIZE(request, 'Y'), V4D_SIZE(request, 'X')},
        .kernel = {V4D_SIZE(request, 'R'), V4D_SIZE(request, 'S')},
        .stride = {values[STRIDE].pair[0], values[STRIDE].pair[1]},
        .padding = {values[PADDING].pair[0], values[PADDING].pair[1]},
        .dilation = {values[DILATION].pair[0], values[DILATION].pair[1]},
        .input = views[INPUT],
        .offset = views[OFFSET],
        .weight = views[WEIGHT],
        .bias = views[BIAS],
        .mask = views[MASK],
        .output = views[backward ? GRAD_OUTPUT : OUTPUT],
        .grad_input = views[GRAD_INPUT],
        .grad_offset = views[GRAD_OFFSET],
        .grad_weight = views[GRAD_WEIGHT],
        .grad_bias = views[GRAD_BIAS],
        .grad_mask = views[GRAD_MASK],
        .accumulate = values[ACCUMULATE].integer,
        .weight_scale = values[ACCUMULATE].integer ? values[WEIGHT_SCALE].number : 1,
    };
    problem.needs_double = needs_double(&problem);
    request->kernel(&request->call, &problem);
}

#define GRADIENT_OF(slot, bit)                                                                     \
    V4D_GRADIENT_OF(slot), .any_strides = true, .optional = true, .wanted_by = WANTED,             \
        .wanted_bit = (bit)

const v4d_family v4d_conv_family = {
    .name = "conv",
    .arguments =
        {
            [INPUT] = {"input", .check = check_input,
                       .shape = {"B, C, H, W", "as (batch, channels, height, width)"}},
            [WEIGHT] =
                {"weight", .check = check_weight,
                 .shape = {"O, D, R, S",
                           "as (out channels, channels / groups, kernel height, kernel width)"}},
            [BIAS] = {"bias", .shape = {.sizes = "O"}, .optional = true},
            [STRIDE] = {"stride", V4D_PAIR, .onnx_name = "strides"},
            [PADDING] = {"padding", V4D_PAIR, .onnx_name = "pads", .onnx_repeats = true},
            [DILATION] = {"dilation", V4D_PAIR, check_geometry, .onnx_name = "dilations"},
            [OFFSET] = {"offset", .check = check_offset,
                        .shape = {"B, F, Y, X", "as (batch, offset groups * kernel points * 2, "
                                                "out height, out width)"}},
            [MASK] =
                {"mask", .optional = true,
                 .shape = {"B, M, Y, X",
                           "as (batch, offset groups * kernel points, out height, out width)"}},
            [OUTPUT] = {"output", .dtypes = V4D_SAME_DTYPE, .like = INPUT, .written = true,
                        .any_strides = true,
                        .shape = {"B, O, Y, X", "as (batch, out channels, out height, out width)"}},
            [KERNEL] = {"kernel", V4D_PAIR, .onnx_name = "kernel_shape"},
            [GROUPS] = {"groups", V4D_INT, .onnx_name = "group"},
            [OFFSET_GROUPS] = {"offset_groups", V4D_INT, .onnx_name = "offset_group"},
            [WANTED] = {"wanted", V4D_FLAGS, .length = 5},
            [ACCUMULATE] = {"accumulate", .kind = V4D_BOOL},
            [WEIGHT_SCALE] = {"weight_scale", .kind = V4D_FLOAT},
            [GRAD_OUTPUT] = {"grad_output", .like = OUTPUT},
            [GRAD_INPUT] = {"grad_input", GRADIENT_OF(INPUT, 0)},
            [GRAD_OFFSET] = {"grad_offset", GRADIENT_OF(OFFSET, 1)},
            [GRAD_WEIGHT] = {"grad_weight", GRADIENT_OF(WEIGHT, 2)},
            [GRAD_BIAS] = {"grad_bias", GRADIENT_OF(BIAS, 3)},
            [GRAD_MASK] = {"grad_mask", GRADIENT_OF(MASK, 4)},
        },
    .ops = ops,
    .run = run,
    .cpu = {V4D_EACH_ISA(conv)},
    .cuda = true,
};

/// `result` is the output, or with `gradients` the output's gradient.
static void start(v4d_request *request, const v4d_host *host, const v4d_conv_inputs *in,
                  const DLTensor *result, const v4d_conv_gradients *gradients) {
    v4d_start(request, &ops[gradients ? BACKWARD : FORWARD], host);
    v4d_value *values = request->values;
    values[gradients ? GRAD_OUTPUT : OUTPUT].tensor = result;
    if (v4d_is_given(request, "inputs", in)) {
        values[INPUT].tensor = in->input;
        values[OFFSET].tensor = in->offset;
        values[WEIGHT].tensor = in->weight;
        values[BIAS].tensor = in->bias;
        values[MASK].tensor = in->mask;
        memcpy(values[STRIDE].pair, in->stride, sizeof in->stride);
        memcpy(values[PADDING].pair, in->padding, sizeof in->padding);
        memcpy(values[DILATION].pair, in->dilation, sizeof in->dilation);
        memcpy(values[KERNEL].pair, in->kernel, sizeof in->kernel);
        values[GROUPS].integer = in->groups;
        values[OFFSET_GROUPS].integer = in->offset_groups;
    }
    if (gradients) {
        values[GRAD_INPUT].tensor = gradients->input;
        values[GRAD_OFFSET].tensor = gradients->offset;
        values[GRAD_WEIGHT].tensor = gradients->weight;
        values[GRAD_BIAS].tensor = gradients->bias;
        values[GRAD_MASK].tensor = gradients->mask;
        values[ACCUMULATE].integer = gradients->accumulate;
        values[WEIGHT_SCALE].number = gradients->weight_scale;
    }
}

v4d_status v4d_deform_conv2d_forward(const v4d_host *host, const v4d_conv_inputs *inputs,
                                     DLTensor *output) {
    v4d_request request;
    start(&request, host, inputs, output, NULL);
    return v4d_run(&request);
}

v4d_status v4d_deform_conv2d_backward(const v4d_host *host, const v4d_conv_inputs *inputs,
                                      const DLTensor *grad_output,
                                      const v4d_conv_gradients *gradients) {
    v4d_request request;
    start(&request, host, inputs, grad_output, gradients);
    v4d_is_given(&request, "gradients", gradients);
    return v4d_run(&request);
}

v4d_status v4d_check_deform_conv2d(const v4d_conv_inputs *inputs, const DLTensor *result,
                                   const v4d_conv_gradients *gradients) {
    v4d_request request;
    start(&request, NULL, inputs, result, gradients);
    return v4d_check(&request);
}
