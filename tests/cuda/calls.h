// Each operator as a call that can be made on either device.
#ifndef V4D_TESTS_CUDA_CALLS_H
#define V4D_TESTS_CUDA_CALLS_H

#include "attention_case.h"
#include "conv_case.h"
#include "gpu.h"

#include <optional>

inline v4d_box_kind kind_of(const Tensor<double> &boxes) {
    return boxes.shape.size() == 2 ? V4D_ROTATED_BOXES : V4D_3D_BOXES;
}

struct BoxPairs {
    Tensor<double> a, b;
    bool aligned = false;
    v4d_overlap_mode mode = V4D_IOU;
    /// With this, the boxes are rows, and may have leading axes.
    std::optional<v4d_box_kind> kind = std::nullopt;

    [[nodiscard]] std::vector<int64_t> shape() const {
        std::vector<int64_t> sizes(a.shape.begin(), kind ? a.shape.end() - 1 : a.shape.begin() + 1);
        if (!aligned) {
            sizes.push_back(b.shape[sizes.size() - 1]);
        }
        return sizes;
    }

    v4d_overlap_inputs inputs() {
        return {kind.value_or(kind_of(a)), a.dl(), b.dl(), aligned, mode};
    }
};

inline Call forward_of(BoxPairs pairs) {
    return [pairs](const v4d_host *host) mutable {
        Tensor<double> result(pairs.shape());
        const v4d_overlap_inputs in = pairs.inputs();
        return outcome_of(v4d_box_overlap_forward(host, &in, result.dl()), result);
    };
}

inline Call backward_of(BoxPairs pairs) {
    return [pairs](const v4d_host *host) mutable {
        Tensor<double> slopes = Random(3).tensor<double>(pairs.shape(), -1, 1);
        Tensor<double> grad_a(pairs.a.shape), grad_b(pairs.b.shape);
        const v4d_overlap_inputs in = pairs.inputs();
        return outcome_of(
            v4d_box_overlap_backward(host, &in, slopes.dl(), grad_a.dl(), grad_b.dl()), grad_a,
            grad_b);
    };
}

/// Scores tie often. With a `kind`, the suppressors are found too.
inline Call nms_of(Tensor<double> boxes, double threshold, int classes = 0,
                   std::optional<v4d_box_kind> kind = std::nullopt) {
    return [=](const v4d_host *host) mutable {
        Tensor<float> scores = Random(2).tensor<float>({boxes.shape[0]}, -300, 300);
        for (float &score : scores.values) {
            score = score > 295 ? NAN : std::round(score);
        }
        Tensor<int16_t> labels = Random(4).tensor<int16_t>(scores.shape, 0, classes);
        Tensor<int64_t> keep(scores.shape), kept({1});
        const DLTensor *ids = classes ? labels.dl() : nullptr;
        Tensor<int64_t> suppressors(scores.shape);
        const v4d_status status =
            kind ? v4d_nms_with_suppressors(host, *kind, boxes.dl(), scores.dl(), ids, threshold,
                                            keep.dl(), kept.values.data(), suppressors.dl())
                 : v4d_nms(host, kind_of(boxes), boxes.dl(), scores.dl(), ids, threshold, keep.dl(),
                           kept.values.data());
        return outcome_of(status, keep, kept, suppressors);
    };
}

template <typename T> Call forward_of(const Attention<T> &given) {
    return [given](const v4d_host *host) {
        Attention<T> a = given;
        return outcome_of(a.forward(host), a.output);
    };
}

template <typename T> Call backward_of(const Attention<T> &given) {
    return [given](const v4d_host *host) {
        Attention<T> a = given;
        return outcome_of(a.backward(host), a.grad_value, a.grad_locations, a.grad_weights);
    };
}

template <typename T> Call forward_of(const Conv<T> &given) {
    return [given](const v4d_host *host) {
        Conv<T> c = given;
        return outcome_of(c.forward(host), c.output);
    };
}

template <typename T> Call backward_of(const Conv<T> &given) {
    return [given](const v4d_host *host) {
        Conv<T> c = given;
        return outcome_of(c.backward(host), c.grad_input, c.grad_offset, c.grad_weight, c.grad_bias,
                          c.grad_mask);
    };
}

#endif
