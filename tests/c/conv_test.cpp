#include "conv_case.h"

#include <algorithm>
#include <cmath>

namespace {

struct Expected {
    std::vector<double> output, input, offset, weight, bias, mask;
};

/// One element of the mask, for one channel of its offset group. Sums tent functions.
template <typename T> void add_sample(Conv<T> &c, int64_t sample, int64_t member, Expected &e) {
    const int64_t area = c.rows * c.columns;
    const int64_t pixel = sample % area;
    const int64_t point = sample / area % c.points;
    const int64_t plane = sample / area / c.points * (c.n.channels / c.n.offset_groups) + member;
    const int64_t channel = plane % c.n.channels;
    const int64_t group_inputs = c.n.channels / c.n.groups;
    const int64_t group_outputs = c.n.outputs / c.n.groups;
    const int64_t dy_at = 2 * (sample - pixel) + pixel;
    const int64_t top = pixel / c.columns - 1 + point / 3 * 2;
    const double y = double(top) + c.offset[dy_at];
    const double x = double(pixel % c.columns * 2 - 2 + point % 3) + c.offset[dy_at + area];
    for (int64_t row = 0; row < c.n.height; row++) {
        const double tent_y = 1 - std::abs(y - double(row));
        for (int64_t column = 0; tent_y > 0 && column < c.n.width; column++) {
            const double tent_x = 1 - std::abs(x - double(column));
            const int64_t at = (plane * c.n.height + row) * c.n.width + column;
            for (int64_t k = 0; tent_x > 0 && k < group_outputs; k++) {
                const int64_t out = channel / group_inputs * group_outputs + k;
                const int64_t w = (out * group_inputs + channel % group_inputs) * c.points + point;
                const int64_t o = (plane / c.n.channels * c.n.outputs + out) * area + pixel;
                const double share = tent_x * tent_y * c.mask[sample];
                const double all = double{c.grad_output[o]} * c.weight[w] * c.input[at];
                e.output[o] += share * c.weight[w] * c.input[at];
                e.input[at] += share * c.weight[w] * c.grad_output[o];
                e.weight[w] += share * c.input[at] * c.grad_output[o];
                e.mask[sample] += tent_x * tent_y * all;
                e.offset[dy_at] -= std::copysign(tent_x, y - double(row)) * c.mask[sample] * all;
                e.offset[dy_at + area] -=
                    std::copysign(tent_y, x - double(column)) * c.mask[sample] * all;
            }
        }
    }
}

template <typename T> Expected work_out(Conv<T> &c) {
    Expected e{c.output.zeros(), c.input.zeros(), c.offset.zeros(),
               c.weight.zeros(), c.bias.zeros(),  c.mask.zeros()};
    for (int64_t at = 0; at < static_cast<int64_t>(e.output.size()); at++) {
        const int64_t channel = at / (c.rows * c.columns) % c.n.outputs;
        e.output[at] = c.bias[channel];
        e.bias[channel] += c.grad_output[at];
    }
    for (int64_t sample = 0; sample < static_cast<int64_t>(e.mask.size()); sample++) {
        for (int64_t member = 0; member < c.n.channels / c.n.offset_groups; member++) {
            add_sample(c, sample, member, e);
        }
    }
    return e;
}

/// Moves a tensor's channels innermost in memory, or back.
template <typename T> void switch_layout(Tensor<T> &tensor) {
    const int64_t channels = tensor.shape[1];
    const int64_t area = tensor.shape[2] * tensor.shape[3];
    const bool back = !tensor.strides.empty();
    Tensor<T> old = tensor;
    for (int64_t at = 0; at < static_cast<int64_t>(old.values.size()); at++) {
        const int64_t last =
            (at / area / channels * area + at % area) * channels + at / area % channels;
        tensor[back ? at : last] = old[back ? last : at];
    }
    tensor.strides =
        back ? std::vector<int64_t>{}
             : std::vector<int64_t>{area * channels, 1, tensor.shape[3] * channels, channels};
}

template <typename T> void expect_right(Conv<T> c, bool channels_last = false) {
    SCOPED_TRACE(testing::Message() << c.n.batch << " x " << c.n.channels << " x " << c.n.height
                                    << " x " << c.n.width << " to " << c.n.outputs << " in "
                                    << c.n.groups << " and " << c.n.offset_groups << " groups");
    const Expected e = work_out(c);
    const auto switch_all = [&] {
        for (Tensor<T> *tensor :
             {&c.input, &c.offset, &c.weight, &c.mask, &c.grad_output, &c.output, &c.grad_input,
              &c.grad_offset, &c.grad_weight, &c.grad_mask}) {
            if (channels_last) {
                switch_layout(*tensor);
            }
        }
    };
    switch_all();
    ASSERT_OK(c.forward(Host().get()));
    ASSERT_OK(c.backward(Host().get()));
    switch_all();
    expect_close(c.output, e.output);
    expect_close(c.grad_input, e.input);
    expect_close(c.grad_offset, e.offset);
    expect_close(c.grad_weight, e.weight);
    expect_close(c.grad_bias, e.bias);
    expect_close(c.grad_mask, e.mask);
}

TEST(Conv, IsRightAtEveryChannelCount) {
    for (int64_t count = 1; count <= 70; count++) {
        expect_right(Conv<float>({1, count, 3, 3, 4}), count % 16 == 0 || count % 3 == 0);
        expect_right(Conv<float>({1, 3, count, 3, 4}), count % 3 == 0);
        expect_right(Conv<double>({2, count, 71 - count, 2, 1}), count % 8 == 0);
    }
}

TEST(Conv, IsRightAtEveryPixelCount) {
    for (int64_t width = 1; width <= 280; width += 2) {
        expect_right(Conv<float>({1, 2, 2, 1, width}));
        expect_right(Conv<double>({width % 5, 2, 2, 2, width % 37}), true);
    }
}

TEST(Conv, IsRightAcrossBandsAndSlabs) {
    expect_right(Conv<float>({2, 3, 2, 70, 70}));
    expect_right(Conv<double>({70, 8, 1, 10, 13}), true);
}

TEST(Conv, GroupsAndOffsetGroupsNeedNotLineUp) {
    for (const int64_t groups : {1, 2, 3, 8, 32, 96}) {
        for (const int64_t offset_groups : {1, 2, 3, 6, 96}) {
            expect_right(
                Conv<float>({2, 96, groups * (1 + offset_groups % 5), 3, 5, groups, offset_groups}),
                groups % 3 == 2);
        }
    }
}

TEST(Conv, WildOffsetsGiveZero) {
    const std::vector<float> wild = {NAN,    INFINITY, -INFINITY, 3e38F,
                                     -3e38F, 5e9F,     -4.2e6F,   8.4e6F};
    Conv<float> c({1, 16, 2, 9, 9});
    for (size_t at = 0; at < c.offset.values.size(); at += 3) {
        c.offset.values[at] = wild[at % wild.size()];
    }
    expect_right(c);
}

TEST(Conv, ScratchStaysWithinTwiceTheInputsAndOutputs) {
    for (const int64_t channels : {3, 64}) {
        Conv<float> c({1, channels, channels, 130, 130});
        size_t bytes = 0;
        for (const Tensor<float> *t : {&c.input, &c.offset, &c.weight, &c.mask, &c.output}) {
            bytes += t->values.size() * sizeof(float);
        }
        Host forward{2};
        Host backward{2};
        ASSERT_OK(c.forward(forward.get()));
        ASSERT_OK(c.backward(backward.get()));
        EXPECT_LE(forward.bytes, 2 * bytes);
        // Backward's outputs are a gradient for each input.
        const size_t gradient_bytes = bytes - c.output.values.size() * sizeof(float);
        EXPECT_LE(backward.bytes, 2 * (bytes + gradient_bytes));
    }
}

TEST(Conv, AShortLastBlockTakesOnlyItsOwnScratch) {
    Host two_blocks;
    Host one_and_a_half;
    ASSERT_OK(Conv<float>({1, 64, 1, 100, 100}).forward(two_blocks.get()));
    ASSERT_OK(Conv<float>({1, 48, 1, 100, 100}).forward(one_and_a_half.get()));
    EXPECT_EQ(two_blocks.bytes - one_and_a_half.bytes, sizeof(float) * 16 * 100 * 100);
}

} // namespace
