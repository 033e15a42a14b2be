#include "attention_case.h"

#include <cmath>

namespace {

struct Expected {
    std::vector<double> output, grad_value, grad_locations, grad_weights;
};

/// Sums tent functions over the level's pixels, with no floor and no taps.
template <typename T> void add_sample(Attention<T> &a, int64_t sample, Expected &e) {
    const int64_t level = sample / a.n.points % a.levels;
    const int64_t item = sample / a.n.points / a.levels;
    const int64_t image = item / a.n.heads / a.n.queries;
    const int64_t height = a.shapes[2 * level];
    const int64_t width = a.shapes[2 * level + 1];
    const double weight = a.weights[sample];
    for (int64_t pixel = 0; pixel < height * width; pixel++) {
        const int64_t row = pixel / width;
        const double dx = a.locations[2 * sample] * double(width) - 0.5 - double(pixel % width);
        const double dy = a.locations[2 * sample + 1] * double(height) - 0.5 - double(row);
        const double tent_x = 1 - std::abs(dx);
        const double tent_y = 1 - std::abs(dy);
        for (int64_t c = 0; c < a.n.channels && tent_x > 0 && tent_y > 0; c++) {
            const int64_t in_level = image * a.pixels + a.starts[level] + pixel;
            const int64_t at = (in_level * a.n.heads + item % a.n.heads) * a.n.channels + c;
            const double grad = a.grad_output[item * a.n.channels + c];
            const double both = weight * grad * a.value[at];
            e.output[item * a.n.channels + c] += weight * tent_x * tent_y * a.value[at];
            e.grad_value[at] += weight * tent_x * tent_y * grad;
            e.grad_weights[sample] += tent_x * tent_y * grad * a.value[at];
            e.grad_locations[2 * sample] -= std::copysign(tent_y, dx) * both * double(width);
            e.grad_locations[2 * sample + 1] -= std::copysign(tent_x, dy) * both * double(height);
        }
    }
}

template <typename T> void expect_right(Attention<T> a) {
    SCOPED_TRACE(testing::Message() << a.n.queries << " queries, " << a.n.channels << " channels, "
                                    << a.n.points << " points");
    ASSERT_OK(a.forward(Host().get()));
    ASSERT_OK(a.backward(Host().get()));
    Expected e{a.output.zeros(), a.value.zeros(), a.locations.zeros(), a.weights.zeros()};
    for (size_t sample = 0; sample < a.weights.values.size(); sample++) {
        add_sample(a, static_cast<int64_t>(sample), e);
    }
    expect_close(a.output, e.output);
    expect_close(a.grad_value, e.grad_value);
    expect_close(a.grad_locations, e.grad_locations);
    expect_close(a.grad_weights, e.grad_weights);
}

TEST(Attention, IsRightAtEveryChannelCount) {
    for (int64_t channels = 1; channels <= 146; channels++) {
        // Few queries read or gather the rows where they are; many pack them first.
        for (const int64_t queries : {1, 15}) {
            expect_right(Attention<float>({1, queries, 2, channels, 2}));
            expect_right(Attention<double>({1, queries, 2, channels % 75, 2}));
        }
    }
}

TEST(Attention, IsRightAtEveryPointCount) {
    for (int64_t points = 1; points <= 45; points++) {
        expect_right(Attention<float>({2, 5, 3, 16, points}));
        expect_right(Attention<double>({1, 23, 1, 3, points}));
    }
}

TEST(Attention, TakesEmptyInputs) {
    for (const Sizes sizes : {Sizes{0, 2, 2, 2, 2}, Sizes{2, 0, 2, 2, 2}, Sizes{2, 2, 0, 2, 2},
                              Sizes{2, 2, 2, 0, 2}, Sizes{2, 2, 2, 2, 0}}) {
        expect_right(Attention<float>(sizes));
    }
}

TEST(Attention, WildLocationsGiveZero) {
    const std::vector<float> wild = {NAN, INFINITY, -INFINITY, 3e38F, -3e38F, 5e9F, -6e5F, 4.8F};
    Attention<float> a({1, 40, 2, 16, 4});
    for (size_t sample = 0; sample < a.weights.values.size(); sample++) {
        a.locations.values[2 * sample + sample / wild.size() % 2] = wild[sample % wild.size()];
    }
    expect_right(a);
}

TEST(Attention, LevelsMayShareTheirPixels) {
    Attention<float> a({1, 30, 2, 16, 3});
    a.starts.values = {1, 1, 2};
    expect_right(a);
}

/// Samples each of the 65,536 values of a 16-bit float at its pixel's centre.
std::vector<uint16_t> scale_every_half(uint8_t code, int64_t channels, float weight) {
    Tensor<uint16_t> value({65536 / channels, 1, 1, channels});
    for (int64_t bits = 0; bits < 65536; bits++) {
        value[bits] = static_cast<uint16_t>(bits);
    }
    Tensor<uint16_t> output({value.shape[0], 1, channels});
    value.code = output.code = code;
    Tensor<int64_t> shapes({1, 2}, {1, 1});
    Tensor<float> locations = Random(0).tensor<float>({value.shape[0], 1, 1, 1, 1, 2}, 0.5, 0.5);
    Tensor<float> weights = Random(0).tensor<float>({value.shape[0], 1, 1, 1, 1}, weight, weight);
    const v4d_attention_inputs in = {value.dl(), shapes.dl(), nullptr, locations.dl(),
                                     weights.dl()};
    EXPECT_EQ(v4d_ms_deform_attn_forward(nullptr, &in, output.dl()).code, V4D_OK);
    return output.values;
}

TEST(Attention, HalfPrecisionPassesThroughAndRoundsToEven) {
    for (const auto &[code, mantissa_bits] : {std::pair{kDLFloat, 10}, std::pair{kDLBfloat, 7}}) {
        const unsigned one = 1U << mantissa_bits;
        const unsigned infinity = 0x8000 - one;
        // One channel is converted by the scalar code, and 16 by the vector code.
        for (const int64_t channels : {1, 16}) {
            const std::vector<uint16_t> same = scale_every_half(code, channels, 1);
            const std::vector<uint16_t> halved = scale_every_half(code, channels, 0.5);
            const std::vector<uint16_t> doubled = scale_every_half(code, channels, 2);
            for (unsigned bits = 1; bits <= infinity; bits++) {
                ASSERT_EQ(same[bits], bits);
                ASSERT_EQ(same[bits | 0x8000], bits | 0x8000);
                ASSERT_EQ(doubled[bits], bits < one ? 2 * bits : std::min(bits + one, infinity));
                ASSERT_TRUE(bits >= 2 * one || halved[bits] == (bits + (bits >> 1 & 1)) / 2);
            }
            for (unsigned nan = infinity + 1; nan < 0x8000; nan++) {
                ASSERT_EQ(same[nan], code == kDLFloat ? nan | 0x200 : 0x7FC0);
            }
        }
    }
}

} // namespace
