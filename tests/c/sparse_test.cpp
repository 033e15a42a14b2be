#include "support.h"

#include <cmath>

namespace {

constexpr int64_t HEIGHT = 24, WIDTH = 53, TAPS = 9;

/// A submanifold layer of 3x3 taps, on every cell of a map but those of some diagonals.
struct Layer {
    Tensor<int32_t> sites{{0, 3}}, pairs{{0, 2}};
    Tensor<int64_t> counts{std::vector<int64_t>{TAPS}};
    std::vector<int64_t> row_of = std::vector<int64_t>(HEIGHT * WIDTH, -1);

    Layer() {
        std::vector<int32_t> cells;
        for (int32_t cell = HEIGHT * WIDTH - 1; cell >= 0; cell--) {
            if (cell % 7 != 0) {
                row_of[static_cast<size_t>(cell)] = static_cast<int64_t>(cells.size());
                cells.push_back(cell);
            }
        }
        sites = Tensor<int32_t>({static_cast<int64_t>(cells.size()), 3});
        for (int64_t row = 0; row < sites.shape[0]; row++) {
            sites[3 * row] = 0;
            sites[3 * row + 1] = static_cast<int32_t>(cells[static_cast<size_t>(row)] / WIDTH);
            sites[3 * row + 2] = static_cast<int32_t>(cells[static_cast<size_t>(row)] % WIDTH);
        }
        const auto reserve = [](void *context, int64_t rows, DLTensor **outputs) {
            Layer &layer = *static_cast<Layer *>(context);
            layer.pairs = Tensor<int32_t>({rows, 2});
            outputs[0] = layer.pairs.dl();
            outputs[1] = layer.counts.dl();
            return true;
        };
        const v4d_site_inputs inputs{sites.dl(), 1,         {1, HEIGHT, WIDTH}, {1, 3, 3},
                                     {1, 1, 1},  {0, 1, 1}, {1, 1, 1}};
        EXPECT_EQ(v4d_sparse_pairs(nullptr, &inputs, inputs.indices, reserve, this).code, V4D_OK);
    }

    int64_t neighbor(int64_t row, int64_t tap) {
        const int64_t y = sites[3 * row + 1] + tap / 3 - 1, x = sites[3 * row + 2] + tap % 3 - 1;
        const bool inside = y >= 0 && y < HEIGHT && x >= 0 && x < WIDTH;
        return inside ? row_of[static_cast<size_t>(y * WIDTH + x)] : -1;
    }
};

template <typename T> void expect_near(Tensor<T> &result, const std::vector<double> &truth) {
    for (size_t i = 0; i < truth.size(); i++) {
        ASSERT_NEAR(result[static_cast<int64_t>(i)], truth[i], sizeof(T) == 4 ? 2e-4 : 1e-11);
    }
}

template <typename T> void compare_with_loops(Layer &layer, int64_t channels, int64_t outs) {
    const int64_t count = layer.sites.shape[0];
    Tensor<T> features = Random(1).tensor<T>({count, channels}, -1, 1), by_features(features.shape);
    Tensor<T> weight = Random(2).tensor<T>({outs, TAPS, channels}, -1, 1), by_weight(weight.shape);
    Tensor<T> slopes = Random(3).tensor<T>({count, outs}, -1, 1), output(slopes.shape);
    const v4d_sparse_conv_inputs inputs{features.dl(),    weight.dl(),       nullptr,
                                        layer.pairs.dl(), layer.counts.dl(), layer.sites.dl()};
    ASSERT_EQ(v4d_sparse_conv_forward(nullptr, &inputs, output.dl()).code, V4D_OK);
    ASSERT_EQ(v4d_sparse_conv_backward(nullptr, &inputs, slopes.dl(), by_features.dl(),
                                       by_weight.dl(), nullptr)
                  .code,
              V4D_OK);
    std::vector<double> sums(static_cast<size_t>(count * outs));
    std::vector<double> feature_sums(static_cast<size_t>(count * channels));
    std::vector<double> weight_sums(static_cast<size_t>(outs * TAPS * channels));
    for (int64_t out = 0; out < count * outs; out++) {
        for (int64_t tap = 0; tap < TAPS; tap++) {
            const int64_t input = layer.neighbor(out / outs, tap);
            for (int64_t channel = 0; input >= 0 && channel < channels; channel++) {
                const int64_t from = input * channels + channel;
                const int64_t by = (out % outs * TAPS + tap) * channels + channel;
                sums[static_cast<size_t>(out)] += double{features[from]} * weight[by];
                feature_sums[static_cast<size_t>(from)] += double{slopes[out]} * weight[by];
                weight_sums[static_cast<size_t>(by)] += double{slopes[out]} * features[from];
            }
        }
    }
    expect_near(output, sums);
    expect_near(by_features, feature_sums);
    expect_near(by_weight, weight_sums);
}

TEST(SparseConv, MatchesLoopsAtEveryKindOfTail) {
    Layer layer;
    for (const auto &[channels, outs] : {std::pair{1, 113}, {113, 1}, {16, 14}, {5, 33}}) {
        compare_with_loops<float>(layer, channels, outs);
    }
    compare_with_loops<double>(layer, 9, 11);
}

} // namespace
