// A random deformable convolution with room for its results.
#ifndef V4D_TESTS_CONV_CASE_H
#define V4D_TESTS_CONV_CASE_H

#include "support.h"

struct ConvSizes {
    int64_t batch, channels, outputs, height, width, groups = 1, offset_groups = 1;
};

/// A 2x3 kernel with stride (1, 2), padding (1, 2) and dilation (2, 1).
template <typename T> struct Conv {
    static constexpr int64_t points = 6;
    ConvSizes n;
    int64_t rows = n.height, columns = (n.width + 1) / 2 + 1;
    Random random{9};
    Tensor<T> input = random.tensor<T>({n.batch, n.channels, n.height, n.width}, -1, 1);
    Tensor<T> offset =
        random.tensor<T>({n.batch, n.offset_groups * points * 2, rows, columns}, -3, 3);
    Tensor<T> weight = random.tensor<T>({n.outputs, n.channels / n.groups, 2, 3}, -1, 1);
    Tensor<T> bias = random.tensor<T>({n.outputs}, -1, 1);
    Tensor<T> mask = random.tensor<T>({n.batch, n.offset_groups *points, rows, columns}, -1, 1);
    Tensor<T> grad_output = random.tensor<T>({n.batch, n.outputs, rows, columns}, -1, 1);
    Tensor<T> output{grad_output.shape}, grad_input{input.shape}, grad_offset{offset.shape};
    Tensor<T> grad_weight{weight.shape}, grad_bias{bias.shape}, grad_mask{mask.shape};

    explicit Conv(ConvSizes sizes) : n(sizes) {}

    v4d_conv_inputs inputs() {
        return {input.dl(), offset.dl(), weight.dl(), bias.dl(), mask.dl(), {1, 2},
                {1, 2},     {2, 1},      {0, 0},      0,         0};
    }

    v4d_status forward(const v4d_host *host) {
        const v4d_conv_inputs in = inputs();
        return v4d_deform_conv2d_forward(host, &in, output.dl());
    }

    v4d_status backward(const v4d_host *host) {
        const v4d_conv_inputs in = inputs();
        const v4d_conv_gradients gradients = {grad_input.dl(),
                                              grad_offset.dl(),
                                              grad_weight.dl(),
                                              grad_bias.dl(),
                                              grad_mask.dl(),
                                              false,
                                              0};
        return v4d_deform_conv2d_backward(host, &in, grad_output.dl(), &gradients);
    }
};

#endif
