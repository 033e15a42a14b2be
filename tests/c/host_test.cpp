// What every operator owes its host: its threads, its memory, and nothing written on failure.
#include "attention_case.h"
#include "conv_case.h"
#include "join_case.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <string>

#ifdef V4D_WRAPPED_MALLOC
namespace {
/// Counts down, and the call that finds 0 fails.
thread_local int mallocs_to_grant = -1;
} // namespace

// NOLINTBEGIN(bugprone-reserved-identifier,misc-use-internal-linkage): the linker's names
extern "C" void *__real_malloc(size_t bytes);
extern "C" void *__wrap_malloc(size_t bytes) {
    const int left = std::exchange(mallocs_to_grant, std::max(mallocs_to_grant - 1, -1));
    return left == 0 ? nullptr : __real_malloc(bytes);
}
// NOLINTEND(bugprone-reserved-identifier,misc-use-internal-linkage)
#endif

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

Outcome solid_backward(const v4d_host *host, int64_t size) {
    Tensor<double> a = solids(200, 1), b = solids(10 * size, 2);
    Tensor<double> slopes = Random(3).tensor<double>({200, 10 * size}, -1, 1);
    Tensor<double> grad_a(a.shape), grad_b(b.shape);
    const v4d_overlap_inputs inputs{V4D_3D_BOXES, a.dl(), b.dl(), false, V4D_IOF};
    return outcome_of(
        v4d_box_overlap_backward(host, &inputs, slopes.dl(), grad_a.dl(), grad_b.dl()), grad_a,
        grad_b);
}

Outcome aligned(const v4d_host *host, int64_t size) {
    Tensor<double> a = solids(600 * size, 1), b = solids(600 * size, 2);
    Tensor<double> loss(std::vector<int64_t>{600 * size}), slopes_a(a.shape), slopes_b(b.shape);
    const v4d_overlap_inputs inputs{V4D_3D_BOXES, a.dl(), b.dl(), true, V4D_DIOU_LOSS};
    return outcome_of(
        v4d_box_overlap_with_slopes(host, &inputs, loss.dl(), slopes_a.dl(), slopes_b.dl()), loss,
        slopes_a, slopes_b);
}

Outcome corners(const v4d_host *host, int64_t size) {
    Tensor<float> triples = Random(1).tensor<float>({2100 * size, 3}, 1, 3);
    Tensor<float> yaws = Random(2).tensor<float>({2100 * size}, -4, 4);
    Tensor<float> result({2100 * size, 8, 3});
    const v4d_corner_inputs inputs{triples.dl(), triples.dl(), yaws.dl(), V4D_YAW_ABOUT_Z};
    return outcome_of(v4d_box_corners_forward(host, &inputs, result.dl()), result);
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

template <bool BACKWARD> Outcome roi_align(const v4d_host *host, int64_t size) {
    const int64_t count = 40 * size;
    Tensor<float> maps = Random(1).tensor<float>({2, 37, 20, 23}, -1, 1), grad_maps(maps.shape);
    Tensor<float> rois = Random(2).tensor<float>({count, 6}, 0, 25);
    for (int64_t roi = 0; roi < count; roi++) {
        rois[6 * roi] = static_cast<float>(roi % 2);
    }
    const v4d_roi_align_inputs inputs{maps.dl(), rois.dl(), V4D_MMCV_BOXES, {7, 7}, 1, 0, true};
    Tensor<float> pooled({count, 37, 7, 7});
    return BACKWARD ? outcome_of(v4d_roi_align_rotated_backward(host, &inputs, pooled.dl(),
                                                                grad_maps.dl()),
                                 grad_maps)
                    : outcome_of(v4d_roi_align_rotated_forward(host, &inputs, pooled.dl()), pooled);
}

Outcome nearest(const v4d_host *host, int64_t size) {
    Tensor<float> clouds = Random(1).tensor<float>({2, 300 * size, 4}, 0, 4);
    Tensor<float> distances({2, 300 * size, 5});
    Tensor<int64_t> indices(distances.shape);
    return outcome_of(
        v4d_nearest_neighbors(host, clouds.dl(), clouds.dl(), 5, distances.dl(), indices.dl()),
        distances, indices);
}

Outcome balls(const v4d_host *host, int64_t size) {
    Tensor<double> cloud = Random(1).tensor<double>({700 * size, 3}, 0, 4);
    Tensor<int64_t> indices({700 * size, 9});
    return outcome_of(v4d_ball_query(host, cloud.dl(), cloud.dl(), 1, 0, 9, indices.dl()), indices);
}

Outcome farthest(const v4d_host *host, int64_t size) {
    Tensor<float> clouds = Random(1).tensor<float>({3, 300 * size, 3}, 0, 4);
    Tensor<int64_t> indices({3, 40});
    return outcome_of(v4d_farthest_points(host, clouds.dl(), 40, indices.dl()), indices);
}

Outcome in_boxes(const v4d_host *host, int64_t size) {
    Tensor<float> cloud = Random(1).tensor<float>({2500 * size, 3}, -3, 3);
    Tensor<double> boxes = solids(20, 2, 0.1);
    Tensor<int64_t> first(std::vector<int64_t>{2500 * size});
    return outcome_of(v4d_points_in_boxes(host, cloud.dl(), V4D_3D_BOXES, boxes.dl(), first.dl()),
                      first);
}

Outcome voxelize(const v4d_host *host, int64_t size) {
    struct Voxels {
        Tensor<float> points{{0, 2, 5}};
        Tensor<int64_t> coordinates{{0, 3}}, counts{std::vector<int64_t>{0}};
    } voxels;
    const auto reserve = [](void *context, int64_t rows, DLTensor **outputs) {
        Voxels &v = *static_cast<Voxels *>(context);
        v = {Tensor<float>({rows, 2, 5}), Tensor<int64_t>({rows, 3}), Tensor<int64_t>({rows})};
        outputs[0] = v.points.dl();
        outputs[1] = v.coordinates.dl();
        outputs[2] = v.counts.dl();
        return true;
    };
    Tensor<float> cloud = Random(1).tensor<float>({9001 * size, 5}, -1, 9);
    const v4d_voxel_inputs inputs{cloud.dl(), {0.5, 0.5, 1}, {0, 0, 0, 8, 8, 8}};
    const v4d_status status = v4d_voxelize(host, &inputs, 2, 1500, reserve, &voxels);
    return outcome_of(status, voxels.points, voxels.coordinates, voxels.counts);
}

Outcome bev_pool_backward(const v4d_host *host, int64_t size) {
    Tensor<float> features = Random(1).tensor<float>({50, 37}, -1, 1),
                  grad_features(features.shape);
    Tensor<float> depth = Random(2).tensor<float>({50}, 0, 1), grad_depth(depth.shape);
    Tensor<int32_t> indices = Random(3).tensor<int32_t>({2000 * size}, 0, 50);
    Tensor<int64_t> cells = Random(4).tensor<int64_t>({2000 * size}, -2, 50);
    const v4d_bev_pool_inputs inputs{features.dl(), cells.dl(),   50,
                                     depth.dl(),    indices.dl(), indices.dl()};
    return outcome_of(
        v4d_bev_pool_backward(host, &inputs, features.dl(), grad_features.dl(), grad_depth.dl()),
        grad_features, grad_depth);
}

struct Operator {
    const char *name;
    Outcome (*run)(const v4d_host *, int64_t);
    /// Of the scratch memory, when the size is three times as large. 0 if there is none.
    size_t most_growth;
};

class EveryOperator : public testing::TestWithParam<Operator> {};

INSTANTIATE_TEST_SUITE_P(
    Host, EveryOperator,
    testing::Values(Operator{"rotated", rotated, 3}, Operator{"solid", solid, 3},
                    Operator{"nms", nms, 3}, Operator{"pairwise_backward", pairwise_backward, 3},
                    Operator{"solid_backward", solid_backward, 9}, Operator{"aligned", aligned, 0},
                    Operator{"corners", corners, 0}, Operator{"join", join, 6},
                    Operator{"attention_forward", attention_forward, 1},
                    Operator{"attention_backward", attention_backward, 1},
                    Operator{"roi_align_forward", roi_align<false>, 2},
                    Operator{"roi_align_backward", roi_align<true>, 2},
                    Operator{"nearest", nearest, 3}, Operator{"balls", balls, 3},
                    Operator{"farthest", farthest, 3}, Operator{"in_boxes", in_boxes, 1},
                    Operator{"voxelize", voxelize, 3},
                    Operator{"bev_pool_backward", bev_pool_backward, 3},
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
    ASSERT_EQ(counter.allocations > 0, GetParam().most_growth > 0);
    for (int refused = 0; refused < counter.allocations; refused++) {
        Host host{2, refused, true};
        const Outcome outcome = GetParam().run(host.get(), 1);
        EXPECT_EQ(outcome.status.code, V4D_OUT_OF_MEMORY);
        EXPECT_EQ(host.live, 0);
        EXPECT_EQ(outcome.results, std::vector<double>(outcome.results.size(), 77));
    }
}

#ifdef V4D_WRAPPED_MALLOC
TEST(DefaultHost, FailsCleanlyAtEachMallocButTheOneForTheNextCall) {
    Host counter;
    const Outcome expected = nms(counter.get(), 1);
    for (int granted = 0; granted <= counter.allocations; granted++) {
        v4d_free_idle_memory();
        mallocs_to_grant = granted;
        const Outcome outcome = nms(nullptr, 1);
        ASSERT_EQ(std::exchange(mallocs_to_grant, -1), -1);
        const bool done = granted == counter.allocations;
        EXPECT_EQ(outcome.status.code, done ? V4D_OK : V4D_OUT_OF_MEMORY);
        EXPECT_EQ(outcome.results,
                  done ? expected.results : std::vector<double>(outcome.results.size(), 77));
    }
}
#endif

TEST_P(EveryOperator, ScratchGrowsWithBoxesButNotWithPairsOrSamples) {
    Host small;
    Host large;
    ASSERT_OK(GetParam().run(small.get(), 1).status);
    ASSERT_OK(GetParam().run(large.get(), 3).status);
    EXPECT_LE(large.bytes, GetParam().most_growth * small.bytes);
}

} // namespace
