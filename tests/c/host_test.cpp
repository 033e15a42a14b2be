// What every operator owes its host: its threads, its memory, and nothing written on failure.
#include "attention_case.h"
#include "conv_case.h"
#include "join_case.h"

#include <array>
#include <cmath>
#include <string>

namespace {

// `size` scales the boxes in each set, the queries or the batch.

Outcome rotated(const v4d_host *host, int64_t size) {
    Tensor<double> boxes = Random(1).rectangles<double>(150 * size, 6);
    Tensor<double> iou({150 * size, 150 * size});
    return outcome_of(v4d_box_iou_rotated(host, boxes.dl(), boxes.dl(), iou.dl()), iou);
}

Outcome solid(const v4d_host *host, int64_t size) {
    Tensor<double> boxes = Random(1).tensor<double>({30 * size, 8, 3}, -1, 1);
    // All but every tenth become parallelepipeds, spanned by their corners 0, 1, 2 and 4.
    for (int64_t at = 0; at < 30 * size * 24; at++) {
        const int64_t corner = at % 24 / 3;
        const int64_t lowest = corner & -corner;
        if (at / 24 % 10 != 0 && corner != lowest) {
            const int64_t origin = at - 3 * corner;
            boxes[at] = boxes[at - 3 * lowest] + boxes[origin + 3 * lowest] - boxes[origin];
        }
    }
    Tensor<double> iou({30 * size, 30 * size});
    Tensor<double> volume(iou.shape);
    return outcome_of(v4d_box_iou_3d(host, boxes.dl(), boxes.dl(), volume.dl(), iou.dl()), volume,
                      iou);
}

Outcome nms(const v4d_host *host, int64_t size) {
    Tensor<float> boxes = Random(1).rectangles<float>(3000 * size, 50);
    Tensor<float> scores = Random(2).tensor<float>({3000 * size}, 0, 1);
    Tensor<int64_t> keep(scores.shape);
    int64_t kept = 0;
    return outcome_of(v4d_nms_rotated(host, boxes.dl(), scores.dl(), 0.3, keep.dl(), &kept), keep);
}

Outcome pairwise_backward(const v4d_host *host, int64_t size) {
    Tensor<double> a = Random(1).rectangles<double>(3000, 30);
    Tensor<double> b = Random(2).rectangles<double>(200 * size, 30);
    Tensor<double> slopes = Random(3).tensor<double>({3000, 200 * size}, -1, 1);
    Tensor<double> grad_a(a.shape), grad_b(b.shape);
    const v4d_overlap_inputs inputs{V4D_ROTATED_BOXES, a.dl(), b.dl(), false, V4D_IOU};
    return outcome_of(
        v4d_box_overlap_backward(host, &inputs, slopes.dl(), grad_a.dl(), grad_b.dl()), grad_a,
        grad_b);
}

// The field grows with the boxes, so the pairs do as they do. The room for those goes by doublings.
Outcome join(const v4d_host *host, int64_t size) {
    const double field = 40 * std::sqrt(static_cast<double>(size));
    Tensor<double> boxes = Random(1).rectangles<double>(1500 * size, field);
    Pairs pairs;
    const v4d_status status =
        pairs.find(host, {V4D_ROTATED_BOXES, boxes.dl(), boxes.dl(), nullptr, nullptr, 0});
    return outcome_of(status, pairs.indices, pairs.iou);
}

Outcome attention_forward(const v4d_host *host, int64_t size) {
    Attention<float> a({1, 400 * size, 3, 20, 4});
    return outcome_of(a.forward(host), a.output);
}

Outcome attention_backward(const v4d_host *host, int64_t size) {
    Attention<float> a({1, 400 * size, 3, 20, 4});
    return outcome_of(a.backward(host), a.grad_value, a.grad_locations, a.grad_weights);
}

Outcome conv_forward(const v4d_host *host, int64_t size) {
    Conv<float> c({2 * size, 40, 6, 60, 60, 2});
    return outcome_of(c.forward(host), c.output);
}

Outcome conv_backward(const v4d_host *host, int64_t size) {
    Conv<float> c({2 * size, 40, 6, 60, 60, 2});
    return outcome_of(c.backward(host), c.grad_input, c.grad_offset, c.grad_weight, c.grad_bias,
                      c.grad_mask);
}

struct Operator {
    const char *name;
    Outcome (*run)(const v4d_host *, int64_t);
    /// Of the scratch memory, when the size is three times as large.
    size_t most_growth;
};

class EveryOperator : public testing::TestWithParam<Operator> {};

INSTANTIATE_TEST_SUITE_P(Host, EveryOperator,
                         testing::Values(Operator{"rotated", rotated, 3},
                                         Operator{"solid", solid, 3}, Operator{"nms", nms, 3},
                                         Operator{"pairwise_backward", pairwise_backward, 3},
                                         Operator{"join", join, 6},
                                         Operator{"attention_forward", attention_forward, 1},
                                         Operator{"attention_backward", attention_backward, 1},
                                         Operator{"conv_forward", conv_forward, 1},
                                         Operator{"conv_backward", conv_backward, 1}),
                         [](const auto &each) { return std::string(each.param.name); });

TEST_P(EveryOperator, GivesTheSameBitsOnAnyThreads) {
    const Outcome serial = GetParam().run(nullptr, 1);
    ASSERT_OK(serial.status);
    for (const int threads : {2, 3, 17}) {
        Host host{threads};
        EXPECT_EQ(GetParam().run(host.get(), 1).results, serial.results);
        EXPECT_GT(host.most_workers, 1);
        EXPECT_LE(host.most_workers, threads);
        v4d_host defaults{};
        defaults.threads = threads;
        EXPECT_EQ(GetParam().run(&defaults, 1).results, serial.results);
    }
}

TEST_P(EveryOperator, CallsAtOnceShareTheIdleMemorySafely) {
    const std::vector<double> expected = GetParam().run(Host().get(), 1).results;
    std::array<std::thread, 3> callers;
    for (std::thread &caller : callers) {
        caller = std::thread([&] {
            EXPECT_EQ(GetParam().run(nullptr, 1).results, expected);
            EXPECT_EQ(GetParam().run(nullptr, 1).results, expected);
            v4d_free_idle_memory();
        });
    }
    for (std::thread &caller : callers) {
        caller.join();
    }
}

TEST_P(EveryOperator, FailsCleanlyAtEachAllocation) {
    Host counter{2, -1, true};
    ASSERT_OK(GetParam().run(counter.get(), 1).status);
    EXPECT_EQ(counter.live, 0);
    ASSERT_GT(counter.allocations, 0);
    for (int refused = 0; refused < counter.allocations; refused++) {
        Host host{2, refused, true};
        const Outcome outcome = GetParam().run(host.get(), 1);
        EXPECT_EQ(outcome.status.code, V4D_OUT_OF_MEMORY);
        EXPECT_EQ(host.live, 0);
        EXPECT_EQ(outcome.results, std::vector<double>(outcome.results.size(), 77));
    }
}

TEST_P(EveryOperator, ScratchGrowsWithBoxesButNotWithPairsOrSamples) {
    Host small;
    Host large;
    ASSERT_OK(GetParam().run(small.get(), 1).status);
    ASSERT_OK(GetParam().run(large.get(), 3).status);
    EXPECT_LE(large.bytes, GetParam().most_growth * small.bytes);
}

} // namespace
