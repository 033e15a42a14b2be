// Sparse convolution over given pairs of sites: what the kernels are given.
#pragma once

#include "runtime/instruction_set.h"

typedef struct v4d_sparse_conv_problem {
    v4d_view features; ///< (inputs, channels)
    v4d_view weight;   ///< (out channels, taps, channels)
    v4d_view bias;
    /// Rows of an input and an output. The first counts[0] are those of the first tap, and so on.
    v4d_view pairs, counts;
    /// The output (outputs, out channels), or in the backward pass its gradient.
    v4d_view output;
    bool backward, needs_double;
    v4d_view grad_features, grad_weight, grad_bias;
} v4d_sparse_conv_problem;

v4d_kernel V4D_EACH_ISA(sparse_conv), V4D_EACH_ISA(sparse_conv_double);
