// However the work is cut up, for many threads or for a long set of boxes, the results are the
// same.
#include "attention_case.h"
#include "conv_case.h"

#include <algorithm>
#include <functional>

namespace {

/// Returns the most workers that a step had.
int expect_same_bits(const std::function<Outcome(const v4d_host *)> &run) {
    const Outcome serial = run(nullptr);
    EXPECT_EQ(serial.status.code, V4D_OK) << serial.status.message;
    int most_workers = 0;
    for (const int threads : {5, 64}) {
        Host host{threads};
        EXPECT_EQ(run(host.get()).results, serial.results) << threads << " threads";
        most_workers = host.most_workers;
    }
    return most_workers;
}

template <typename T> Outcome gradients_of(Attention<T> a, const v4d_host *host) {
    return outcome_of(a.backward(host), a.grad_value, a.grad_locations, a.grad_weights);
}

TEST(ManyThreads, AttentionBackwardOccupies64WithOneImage) {
    Attention<float> a({1, 700, 8, 32, 4});
    a.starts.values = {0, 35, 41};
    EXPECT_EQ(expect_same_bits([&](const v4d_host *host) { return gradients_of(a, host); }), 64);
}

TEST(ManyThreads, AttentionBackwardTakesAnyLevelsAndChannels) {
    // In order, out of order, and on top of one another.
    for (const std::vector<int32_t> &starts :
         {std::vector<int32_t>{0, 35, 41}, {7, 0, 6}, {0, 3, 4}}) {
        for (const int64_t channels : {3, 37}) {
            Attention<double> a({1, 700, 1, channels, 4});
            a.starts.values = starts;
            EXPECT_GT(expect_same_bits([&](const v4d_host *host) { return gradients_of(a, host); }),
                      2);
        }
    }
}

TEST(ManyThreads, AttentionBackwardSumsFewSamplesInPlace) {
    Attention<float> a({1, 700, 1, 32, 4});
    a.shapes.values = {60, 60, 30, 30, 1, 1};
    a.starts.values = {0, 3600, 4500};
    a.value = Random(1).tensor<float>({1, 4501, 1, 32}, -1, 1);
    a.grad_value = Tensor<float>(a.value.shape);
    EXPECT_GT(expect_same_bits([&](const v4d_host *host) { return gradients_of(a, host); }), 2);
}

TEST(ManyThreads, ConvBackwardOccupies64WithOneImage) {
    const Conv<float> whole({1, 160, 24, 33, 62});
    const auto run = [&](const v4d_host *host) {
        Conv<float> c = whole;
        return outcome_of(c.backward(host), c.grad_input, c.grad_offset, c.grad_weight, c.grad_bias,
                          c.grad_mask);
    };
    EXPECT_EQ(expect_same_bits(run), 64);
}

// A point's product is then a single chain of sums, which a compiler may choose not to fuse.
TEST(ManyThreads, ConvBackwardOfOneChannel) {
    const Conv<float> whole({1, 1, 3, 64, 126});
    const auto run = [&](const v4d_host *host) {
        Conv<float> c = whole;
        return outcome_of(c.backward(host), c.grad_input, c.grad_offset, c.grad_weight);
    };
    EXPECT_GT(expect_same_bits(run), 2);
}

TEST(ManyThreads, ConvBackwardGivesEachGradientAlone) {
    const Conv<double> whole({1, 38, 6, 33, 62, 2, 2});
    for (int wanted = 0; wanted < 5; wanted++) {
        const auto run = [&](const v4d_host *host) {
            Conv<double> c = whole;
            const auto only = [&](int index, Tensor<double> &gradient) {
                return index == wanted ? gradient.dl() : nullptr;
            };
            const v4d_conv_inputs in = c.inputs();
            const v4d_conv_gradients gradients = {only(0, c.grad_input),
                                                  only(1, c.grad_offset),
                                                  only(2, c.grad_weight),
                                                  only(3, c.grad_bias),
                                                  only(4, c.grad_mask),
                                                  false,
                                                  0};
            return outcome_of(v4d_deform_conv2d_backward(host, &in, c.grad_output.dl(), &gradients),
                              c.grad_input, c.grad_offset, c.grad_weight, c.grad_bias, c.grad_mask);
        };
        EXPECT_GT(expect_same_bits(run), 4);
    }
}

constexpr int64_t short_set = 3, long_set = 8300, piece = 4150;

Outcome matrix_of(v4d_box_kind kind, Tensor<double> a, Tensor<double> b, const v4d_host *host) {
    Tensor<double> iou({a.shape[0], b.shape[0]});
    const v4d_overlap_inputs inputs{kind, a.dl(), b.dl(), false, V4D_IOU};
    return outcome_of(v4d_box_overlap_forward(host, &inputs, iou.dl()), iou);
}

Tensor<double> piece_of(const Tensor<double> &boxes, int64_t first) {
    std::vector<int64_t> shape = boxes.shape;
    shape[0] = piece;
    const auto begin =
        boxes.values.begin() + first * static_cast<int64_t>(boxes.values.size()) / long_set;
    return Tensor<double>(shape, {begin, boxes.values.end()});
}

/// A piece is too short to be streamed.
void expect_same_as_pieces(v4d_box_kind kind, const Tensor<double> &few,
                           const Tensor<double> &many) {
    const std::vector<double> wide = matrix_of(kind, few, many, nullptr).results;
    const std::vector<double> tall = matrix_of(kind, many, few, nullptr).results;
    for (int64_t first = 0; first < long_set; first += piece) {
        const std::vector<double> expected =
            matrix_of(kind, piece_of(many, first), few, nullptr).results;
        EXPECT_GT(*std::max_element(expected.begin(), expected.end()), 0.3);
        for (size_t at = 0; at < expected.size(); at++) {
            const size_t box = static_cast<size_t>(first) + at / short_set;
            ASSERT_NEAR(tall[box * short_set + at % short_set], expected[at], 1e-12);
            ASSERT_NEAR(wide[at % short_set * long_set + box], expected[at], 1e-12);
        }
    }
    expect_same_bits([&](const v4d_host *host) { return matrix_of(kind, few, many, host); });
    expect_same_bits([&](const v4d_host *host) { return matrix_of(kind, many, few, host); });
}

TEST(LongSet, RotatedBoxesMatchShortSets) {
    for (const double field : {1.0, 10.0}) {
        expect_same_as_pieces(V4D_ROTATED_BOXES, Random(1).rectangles<double>(short_set, field),
                              Random(2).rectangles<double>(long_set, field));
    }
}

TEST(LongSet, SolidsInAnyCornerOrderMatchShortSets) {
    Tensor<double> many = solids(long_set, 2);
    for (int64_t box = 0; box < long_set; box += 3) {
        std::swap_ranges(&many[24 * box], &many[24 * box + 3], &many[24 * box + 3 + 3 * (box % 7)]);
    }
    expect_same_as_pieces(V4D_3D_BOXES, solids(short_set, 1), many);
}

TEST(LongSet, TakesNoScratch) {
    Host shorter;
    Host longer;
    const Tensor<double> few = Random(1).rectangles<double>(short_set, 9);
    ASSERT_OK(matrix_of(V4D_ROTATED_BOXES, few, few, shorter.get()).status);
    ASSERT_OK(
        matrix_of(V4D_ROTATED_BOXES, few, Random(2).rectangles<double>(long_set, 9), longer.get())
            .status);
    EXPECT_LT(longer.bytes, shorter.bytes);
}

} // namespace
