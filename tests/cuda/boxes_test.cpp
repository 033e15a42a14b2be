#include "calls.h"
#include "formats.h"

#include <algorithm>
#include <fstream>
#include <sstream>

namespace {

void expect_both_passes(const BoxPairs &pairs) {
    expect_as_on_cpu(forward_of(pairs), 1e-9);
    expect_as_on_cpu(backward_of(pairs), 1e-7);
}

/// Every `every`-th box is a hull, and the others' corners come in many orders.
Tensor<double> mixed_solids(int64_t count, uint64_t seed, int64_t every, double field = 0) {
    Tensor<double> boxes = solids(count, seed);
    Random random(seed);
    for (int64_t box = 0; box < count; box++) {
        double *numbers = &boxes[24 * box];
        const std::array shift{random.between(0, field), random.between(0, field), 0.0};
        for (size_t i = 0; i < 24; i++) {
            numbers[i] += shift.at(i % 3) + (box % every == 1 ? random.between(-0.2, 0.2) : 0);
        }
        std::rotate(numbers, numbers + 3 * (box % 8), numbers + 24);
    }
    return boxes;
}

TEST(CudaBoxes, EveryModeAtAwkwardSizes) {
    const std::vector<std::pair<int64_t, int64_t>> sizes{{0, 3},   {3, 0},  {1, 1},
                                                         {3, 129}, {33, 5}, {130, 2}};
    for (const auto &[rows, columns] : sizes) {
        for (const v4d_overlap_mode mode :
             {V4D_IOU, V4D_IOF, V4D_INTERSECTION, V4D_IOU_LOSS, V4D_DIOU_LOSS}) {
            SCOPED_TRACE(testing::Message() << rows << " x " << columns << ", mode " << mode);
            for (const bool aligned : {false, true}) {
                const int64_t others = aligned ? rows : columns;
                if (aligned || mode <= V4D_INTERSECTION) {
                    expect_both_passes({Random(1).rectangles<double>(rows, 5),
                                        Random(2).rectangles<double>(others, 5), aligned, mode});
                    expect_both_passes({mixed_solids(rows, 1, 9, 2), mixed_solids(others, 2, 7, 2),
                                        aligned, mode});
                }
            }
        }
    }
}

TEST(CudaBoxes, OtherKindsAndModesInBatches) {
    for (const v4d_box_kind kind : SOME_KINDS) {
        for (const v4d_overlap_mode mode : modes_of(kind)) {
            SCOPED_TRACE(testing::Message() << "kind " << kind << ", mode " << mode);
            const Tensor<double> few = rows_of(kind, {2, 2}, 2);
            expect_both_passes({rows_of(kind, {2, 17}, 1), few, false, mode, kind});
            expect_both_passes({few, rows_of(kind, {2, 33}, 1), false, mode, kind});
            expect_both_passes({rows_of(kind, {9}, 1), rows_of(kind, {9}, 2), true, mode, kind});
        }
        expect_as_on_cpu(nms_of(rows_of(kind, {70}, 1), 0.2, 2, kind), 0);
    }
}

TEST(CudaBoxes, AFullQueueAndNothingButHulls) {
    const Tensor<double> crowd = Random(1).rectangles<double>(300, 0.1);
    expect_as_on_cpu(forward_of({crowd, crowd}), 1e-9);
    expect_both_passes({solids(20, 1, 0.3), solids(23, 2, 0.3)});
}

/// The boxes of tests/data/hard_pairs.json that have this shape.
Tensor<double> hard_boxes(std::vector<int64_t> shape, size_t numbers) {
    std::ifstream file(V4D_TEST_DATA "/hard_pairs.json");
    std::vector<double> all;
    for (std::string key, value; std::getline(file, value, '"') && std::getline(file, key, '"');) {
        if (key == "box1" || key == "box2") {
            std::getline(file, value, '"');
            file.unget();
            std::replace_if(
                value.begin(), value.end(), [](char c) { return std::strchr(":[],", c); }, ' ');
            std::istringstream text(value);
            const std::vector<double> box{std::istream_iterator<double>(text), {}};
            all.insert(all.end(), box.begin(), box.size() == numbers ? box.end() : box.begin());
        }
    }
    shape.insert(shape.begin(), static_cast<int64_t>(all.size() / numbers));
    return Tensor<double>(shape, all);
}

TEST(CudaBoxes, HardPairs) {
    for (const Tensor<double> &boxes : {hard_boxes({5}, 5), hard_boxes({8, 3}, 24)}) {
        ASSERT_GT(boxes.shape[0], 20);
        expect_as_on_cpu(forward_of({boxes, boxes}), 1e-9);
    }
}

TEST(CudaBoxes, IdenticalEmptyAndExtremeBoxes) {
    for (const double scale : {1e-300, 1e-30, 1.0, 1e39, 1e300}) {
        Tensor<double> flat = Random(1).rectangles<double>(12, 2);
        Tensor<double> solid = mixed_solids(12, 1, 5);
        for (int64_t i = 0; i < 60; i++) {
            flat[i] *= i % 5 == 4 ? 1 : scale;
        }
        for (double &number : solid.values) {
            number *= scale;
        }
        flat[2] = solid[2] = NAN;
        flat[5] = solid[24] = INFINITY;
        flat[13] *= 1e-12;
        flat[17] = 0;
        flat[24] = 1e300;
        for (const Tensor<double> &boxes : {flat, solid}) {
            expect_as_on_cpu(forward_of({boxes, boxes}), 1e-9);
            expect_as_on_cpu(forward_of({boxes, boxes, true}), 0);
        }
    }
}

TEST(CudaBoxes, NmsAtTheEdgesOfWordsRunsAndChunks) {
    for (const int64_t count : {0, 1, 2, 63, 64, 65, 256, 257, 700}) {
        for (const double threshold : {-1.0, 0.0, 0.3, 1.0}) {
            SCOPED_TRACE(testing::Message() << count << " boxes, threshold " << threshold);
            expect_as_on_cpu(
                nms_of(Random(1).rectangles<double>(count, 20), threshold, count % 2 ? 3 : 0), 0);
        }
    }
    expect_as_on_cpu(nms_of(mixed_solids(4300, 1, 50, 150), 0.05, 2, V4D_3D_BOXES), 0);
}

TEST(CudaBoxes, NmsOfAChainInWhichEachBoxWaitsForTheLast) {
    const auto chain = [](const v4d_host *host) {
        Tensor<float> boxes({200, 5}, std::vector<float>(1000, 2)), scores({200});
        for (int64_t box = 0; box < 200; box++) {
            boxes[5 * box] = static_cast<float>(box);
        }
        Tensor<int64_t> keep({200});
        int64_t kept = 0;
        const v4d_status status =
            v4d_nms_rotated(host, boxes.dl(), scores.dl(), 0.2, keep.dl(), &kept);
        EXPECT_EQ(kept, 100);
        return outcome_of(status, keep);
    };
    expect_as_on_cpu(chain, 0);
}

TEST(CudaBoxes, CornersOfEveryForm) {
    const std::vector<std::vector<int64_t>> shapes{{700}, {1}, {129}, {130, 4}, {3, 3, 3}};
    for (int form = 0; form <= V4D_MATRIX; form++) {
        const std::vector<int64_t> &shape = shapes.at(static_cast<size_t>(form));
        const auto both = [&](const v4d_host *host) {
            Random random(1);
            std::vector in{random.tensor<double>({shape[0], 3}, -2, 2),
                           random.tensor<double>({shape[0], 3}, -2, 2),
                           random.tensor<double>(shape, -200, 200)};
            std::vector grads = in;
            Tensor<double> slopes = random.tensor<double>({shape[0], 8, 3}, -1, 1),
                           corners = slopes;
            const v4d_corner_inputs inputs{in[0].dl(), in[1].dl(), in[2].dl(),
                                           static_cast<v4d_rotation_form>(form)};
            EXPECT_EQ(v4d_box_corners_forward(host, &inputs, corners.dl()).code, V4D_OK);
            return outcome_of(v4d_box_corners_backward(host, &inputs, slopes.dl(), grads[0].dl(),
                                                       grads[1].dl(), grads[2].dl()),
                              corners, grads[0], grads[1], grads[2]);
        };
        expect_as_on_cpu(both, 1e-12);
    }
}

} // namespace
