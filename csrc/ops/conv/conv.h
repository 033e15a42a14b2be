// Deformable convolution: what the kernels are given.
#pragma once

#include "runtime/instruction_set.h"

/// Pairs are (height, width).
typedef struct v4d_conv_problem {
    bool backward, needs_double;
    int64_t batch, channels, out_channels, groups, offset_groups;
    int64_t in_size[2], out_size[2], kernel[2], stride[2], padding[2], dilation[2];
    v4d_view input, offset, weight, bias, mask;
    v4d_view output; ///< in the backward pass, its gradient
    v4d_view grad_input, grad_offset, grad_weight, grad_bias, grad_mask;
    bool accumulate;
    double weight_scale;
} v4d_conv_problem;

/// The first works in single precision, and hands a problem that needs double to the second.
v4d_kernel V4D_EACH_ISA(conv), V4D_EACH_ISA(conv_double);
