// Affine maps keep IoUs, so shapes whose overlap is known in one frame make cases in any other.
#include "support.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace {

using Point = std::array<double, 3>;
using Box = std::array<Point, 8>;

Box aligned(Point low, Point high) {
    Box box{};
    for (size_t i = 0; i < 8; i++) {
        box[i] = {((i ^ i >> 1) & 1) ? high[0] : low[0], (i & 2) ? high[1] : low[1],
                  (i & 4) ? high[2] : low[2]};
    }
    return box;
}

/// Narrows the top of the cube [-1, 1]^2 x [0, 1].
Box frustum(double top) {
    Box box = aligned({-1, -1, 0}, {1, 1, 1});
    for (size_t i = 4; i < 8; i++) {
        box[i] = {top * box[i][0], top * box[i][1], 1};
    }
    return box;
}

Tensor<double> tensor_of(const std::vector<Box> &boxes) {
    std::vector<double> values;
    for (const Box &box : boxes) {
        for (const Point &corner : box) {
            values.insert(values.end(), corner.begin(), corner.end());
        }
    }
    return Tensor<double>({static_cast<int64_t>(boxes.size()), 8, 3}, values);
}

void distort_and_shuffle(std::vector<Box> &boxes, uint64_t seed) {
    Random random(seed);
    Tensor<double> map = random.tensor<double>({3, 4}, -1, 1);
    for (Box &box : boxes) {
        for (Point &corner : box) {
            const Point p = corner;
            for (size_t axis = 0; axis < 3; axis++) {
                const double *row = &map.values[4 * axis];
                corner[axis] = row[0] * p[0] + row[1] * p[1] + row[2] * p[2] + row[3];
            }
        }
        std::shuffle(box.begin(), box.end(), std::mt19937_64(seed++));
    }
}

struct Overlaps {
    Tensor<double> volume, iou;

    explicit Overlaps(const std::vector<Box> &boxes)
        : volume({static_cast<int64_t>(boxes.size()), static_cast<int64_t>(boxes.size())}),
          iou(volume.shape) {
        Tensor<double> input = tensor_of(boxes);
        const v4d_status status =
            v4d_box_iou_3d(Host().get(), input.dl(), input.dl(), volume.dl(), iou.dl());
        EXPECT_EQ(status.code, V4D_OK) << status.message;
    }
};

double aligned_overlap(const Box &a, const Box &b) {
    double volume = 1;
    for (size_t axis = 0; axis < 3; axis++) {
        volume *=
            std::max(std::min(a[6][axis], b[6][axis]) - std::max(a[0][axis], b[0][axis]), 0.0);
    }
    return volume;
}

TEST(Iou3d, GridBoxesKeepTheirOverlapsInAnyFrameAndOrder) {
    for (size_t count = 1; count <= 35; count++) {
        Random random(count);
        std::vector<Box> grid(count);
        for (Box &box : grid) {
            Point low{};
            Point high{};
            for (size_t axis = 0; axis < 3; axis++) {
                low[axis] = std::floor(random.between(0, 3));
                high[axis] = low[axis] + std::ceil(random.between(0, 3));
            }
            box = aligned(low, high);
        }
        std::vector<Box> boxes = grid;
        distort_and_shuffle(boxes, count);
        const Overlaps plain(grid);
        const Overlaps distorted(boxes);
        for (size_t pair = 0; pair < count * count; pair++) {
            const Box &a = grid[pair / count];
            const Box &b = grid[pair % count];
            const double shared = aligned_overlap(a, b);
            const double iou = shared / (aligned_overlap(a, a) + aligned_overlap(b, b) - shared);
            ASSERT_NEAR(plain.volume.values[pair], shared, 1e-13);
            ASSERT_NEAR(distorted.iou.values[pair], iou, iou == 0 || iou == 1 ? 0 : 1e-11);
        }
    }
}

TEST(Iou3d, TurnedCubesMatchClosedForms) {
    const Box cube = aligned({-1, -1, -1}, {1, 1, 1});
    Box about_x = cube;
    Box about_diagonal = cube;
    for (size_t i = 0; i < 8; i++) {
        const auto [x, y, z] = cube[i];
        about_x[i] = {x, (y - z) * M_SQRT1_2, (y + z) * M_SQRT1_2};
        about_diagonal[i] = {(2 * x - y + 2 * z) / 3, (2 * x + 2 * y - z) / 3,
                             (2 * y - x + 2 * z) / 3};
    }
    for (uint64_t seed = 0; seed < 100; seed++) {
        std::vector<Box> boxes = {cube, about_x, about_diagonal};
        distort_and_shuffle(boxes, seed);
        Overlaps overlaps(boxes);
        ASSERT_NEAR(overlaps.iou[1], M_SQRT1_2, 1e-11); // an octagonal prism
        ASSERT_NEAR(overlaps.iou[2], 0.6, 1e-11);       // a bipyramid of 3/4 of the cube
    }
}

TEST(Iou3d, FrustumsAndPyramidsAreReadAsHulls) {
    for (uint64_t seed = 0; seed < 100; seed++) {
        std::vector<Box> boxes = {frustum(0), frustum(0.5), frustum(1),
                                  aligned({0, 0, 0}, {1, 1, 1}), aligned({-1, -1, -1}, {1, 1, 0})};
        distort_and_shuffle(boxes, seed);
        Overlaps overlaps(boxes);
        ASSERT_EQ(overlaps.iou[0], 1);
        ASSERT_NEAR(overlaps.iou[1], 4.0 / 7, 1e-9);
        ASSERT_NEAR(overlaps.iou[2], 1.0 / 3, 1e-9);
        ASSERT_NEAR(overlaps.iou[3], 1.0 / 6, 1e-9);
        ASSERT_EQ(overlaps.iou[4], 0);
    }
}

TEST(Iou3d, HoldsAtEveryScaleAndAspectRatio) {
    for (const double across : {1e-310, 1e-150, 1e-39, 1.0, 1e39, 1e150, 8e307}) {
        for (const double up : {1e-300, 1e-30, 1.0, 1e300}) {
            Overlaps overlaps({aligned({-2 * across, 0, 0}, {2 * across, across, up}),
                               aligned({0, 0, 0}, {2 * across, across, 2 * up})});
            EXPECT_EQ(overlaps.iou[0], 1) << across << " " << up;
            EXPECT_NEAR(overlaps.iou[1], 1.0 / 3, 1e-9) << across << " " << up;
        }
    }
}

TEST(Iou3d, FlatAndNonFiniteBoxesOverlapNothing) {
    const Box cube = aligned({-1, -1, -1}, {1, 1, 1});
    std::vector<Box> boxes = {
        aligned({0, 0, 0}, {1, 1, 0}), aligned({0, 0, 0}, {1, 0, 0}), Box{}, cube, cube, cube};
    distort_and_shuffle(boxes, 1);
    boxes[3][5][1] = std::nan("");
    boxes[4][0][2] = HUGE_VAL;
    Overlaps overlaps(boxes);
    for (int64_t pair = 0; pair < 35; pair++) {
        EXPECT_EQ(overlaps.iou[pair], 0) << pair;
        EXPECT_EQ(overlaps.volume[pair], 0) << pair;
    }
    EXPECT_EQ(overlaps.iou[35], 1);
}

} // namespace
