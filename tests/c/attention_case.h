// A random attention problem with room for its results.
#ifndef V4D_TESTS_ATTENTION_CASE_H
#define V4D_TESTS_ATTENTION_CASE_H

#include "support.h"

struct Sizes {
    int64_t batch, queries, heads, channels, points;
};

template <typename T> struct Attention {
    static constexpr int64_t levels = 3, pixels = 5 * 7 + 3 * 2 + 1;
    Sizes n;
    Random random{7};
    Tensor<int64_t> shapes{{levels, 2}, {5, 7, 3, 2, 1, 1}};
    Tensor<int32_t> starts{{levels}, {7, 0, 6}};
    Tensor<T> value = random.tensor<T>({n.batch, pixels, n.heads, n.channels}, -1, 1);
    Tensor<T> locations =
        random.tensor<T>({n.batch, n.queries, n.heads, levels, n.points, 2}, -0.3, 1.3);
    Tensor<T> weights = random.tensor<T>({n.batch, n.queries, n.heads, levels, n.points}, -1, 1);
    Tensor<T> grad_output = random.tensor<T>({n.batch, n.queries, n.heads *n.channels}, -1, 1);
    Tensor<T> output{grad_output.shape};
    Tensor<T> grad_value{value.shape}, grad_locations{locations.shape}, grad_weights{weights.shape};

    explicit Attention(Sizes sizes) : n(sizes) {}

    v4d_attention_inputs inputs() {
        return {value.dl(), shapes.dl(), starts.dl(), locations.dl(), weights.dl()};
    }

    v4d_status forward(const v4d_host *host) {
        const v4d_attention_inputs in = inputs();
        return v4d_ms_deform_attn_forward(host, &in, output.dl());
    }

    v4d_status backward(const v4d_host *host) {
        const v4d_attention_inputs in = inputs();
        return v4d_ms_deform_attn_backward(host, &in, grad_output.dl(), grad_value.dl(),
                                           grad_locations.dl(), grad_weights.dl());
    }
};

#endif
