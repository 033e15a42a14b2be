#include "onnxruntime/operators.h"

static void attention(node_run *run) {
    const v4d_attention_inputs inputs = {.value = v4d_ort_input(run, 0),
                                         .spatial_shapes = v4d_ort_input(run, 1),
                                         .sampling_locations = v4d_ort_input(run, 2),
                                         .attention_weights = v4d_ort_input(run, 3),
                                         .level_start_index = v4d_ort_input(run, 4)};
    if (!v4d_ort_succeeded(&run->node, v4d_check_ms_deform_attn(&inputs, NULL))) {
        return;
    }
    const int64_t *value = inputs.value->shape;
    const int64_t shape[] = {value[0], inputs.sampling_locations->shape[1], value[2] * value[3]};
    DLTensor *output = v4d_ort_output(run, 0, 3, shape);
    if (output) {
        v4d_ort_succeeded(&run->node, v4d_ms_deform_attn_forward(&run->host, &inputs, output));
    }
}

/// The attributes and inputs are the standard DeformConv's, so a node can change domains.
static void read_geometry(node *n) {
    int64_t pads[4] = {0};
    n->conv = (v4d_conv_inputs){.stride = {1, 1},
                                .dilation = {1, 1},
                                .groups = v4d_ort_integer(n, "group"),
                                .offset_groups = v4d_ort_integer(n, "offset_group")};
    v4d_ort_integers(n, "strides", n->conv.stride, 2);
    v4d_ort_integers(n, "dilations", n->conv.dilation, 2);
    v4d_ort_integers(n, "kernel_shape", n->conv.kernel, 2);
    v4d_ort_integers(n, "pads", pads, 4);
    for (int axis = 0; axis < 2; axis++) {
        n->conv.padding[axis] = pads[axis];
        if (pads[axis] != pads[axis + 2]) {
            v4d_ort_fail(n, ORT_INVALID_ARGUMENT, "pads must be the same at both ends of an axis");
        }
    }
}

static void conv(node_run *run) {
    v4d_conv_inputs inputs = run->node.conv;
    inputs.input = v4d_ort_input(run, 0);
    inputs.weight = v4d_ort_input(run, 1);
    inputs.offset = v4d_ort_input(run, 2);
    inputs.bias = v4d_ort_input(run, 3);
    inputs.mask = v4d_ort_input(run, 4);
    if (!v4d_ort_succeeded(&run->node, v4d_check_deform_conv2d(&inputs, NULL, NULL))) {
        return;
    }
    const int64_t shape[] = {inputs.input->shape[0], inputs.weight->shape[0],
                             inputs.offset->shape[2], inputs.offset->shape[3]};
    DLTensor *output = v4d_ort_output(run, 0, 4, shape);
    if (output) {
        v4d_ort_succeeded(&run->node, v4d_deform_conv2d_forward(&run->host, &inputs, output));
    }
}

const node_kind v4d_sampling_nodes[] = {
    {"MultiScaleDeformableAttention", .required_inputs = 4, .inputs = 5, .outputs = 1,
     .run = attention},
    {"DeformConv", .required_inputs = 3, .inputs = 5, .outputs = 1,
     .read_attributes = read_geometry, .run = conv},
    {0},
};
