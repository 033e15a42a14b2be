#include "support.h"

#include <algorithm>
#include <cmath>
#include <complex>
#include <limits>
#include <numeric>

namespace {

using Point = std::complex<double>;
using Polygon = std::vector<Point>;

double cross(Point a, Point b) {
    return (std::conj(a) * b).imag();
}

template <typename T> Polygon corners(const T *box) {
    const Point turn = std::polar(1.0, -box[4] * M_PI / 180);
    Polygon result;
    for (const Point sign : {Point(-1, -1), Point(1, -1), Point(1, 1), Point(-1, 1)}) {
        result.push_back(Point(box[0], box[1]) +
                         turn * Point(sign.real() * box[2], sign.imag() * box[3]) / 2.0);
    }
    return result;
}

template <typename T> double clipped_iou(const T *first, const T *second) {
    if (std::abs(first[0] - second[0]) > 6 || std::abs(first[1] - second[1]) > 6) {
        return 0; // no box here has a diagonal of 6
    }
    Polygon shared = corners(first);
    const Polygon window = corners(second);
    for (size_t side = 0; side < 4; side++) {
        const Point along = window[(side + 1) % 4] - window[side];
        Polygon kept;
        for (size_t i = 0; i < shared.size(); i++) {
            const Point next = shared[(i + 1) % shared.size()];
            const double here = cross(along, shared[i] - window[side]);
            const double there = cross(along, next - window[side]);
            if (here >= 0) {
                kept.push_back(shared[i]);
            }
            if (here * there < 0) {
                kept.push_back(shared[i] + (next - shared[i]) * here / (here - there));
            }
        }
        shared = kept;
    }
    double area = 0;
    for (size_t i = 2; i < shared.size(); i++) {
        area += cross(shared[i - 1] - shared[0], shared[i] - shared[0]) / 2;
    }
    return area / (double{first[2]} * first[3] + double{second[2]} * second[3] - area);
}

template <typename T>
void expect_clipped_ious(int64_t n, int64_t m, double field, double tolerance) {
    Random random(static_cast<uint64_t>(n * 1000 + m));
    Tensor<T> first = random.rectangles<T>(n, field);
    Tensor<T> second = random.rectangles<T>(m, field);
    Tensor<T> iou({n, m});
    ASSERT_OK(v4d_box_iou_rotated(Host().get(), first.dl(), second.dl(), iou.dl()));
    for (int64_t pair = 0; pair < n * m; pair++) {
        const double expected = clipped_iou(&first[5 * (pair / m)], &second[5 * (pair % m)]);
        ASSERT_NEAR(iou[pair], expected, expected == 0 ? 0 : tolerance) << n << " x " << m;
    }
}

double iou_of(std::vector<double> first, std::vector<double> second) {
    Tensor<double> iou({1, 1});
    const v4d_status status =
        v4d_box_iou_rotated(nullptr, Tensor<double>({1, 5}, std::move(first)).dl(),
                            Tensor<double>({1, 5}, std::move(second)).dl(), iou.dl());
    EXPECT_EQ(status.code, V4D_OK);
    return iou[0];
}

TEST(RotatedIou, MatchesClippingAtEveryTailLength) {
    for (int64_t m = 0; m <= 130; m++) {
        expect_clipped_ious<float>(m % 4, m, 2, 1e-7);
        expect_clipped_ious<double>(3, m, 12, 1e-13);
    }
}

TEST(RotatedIou, MatchesClippingAcrossTiles) {
    expect_clipped_ious<double>(7, 2100, 5, 1e-13);
    expect_clipped_ious<float>(5000, 1, 8, 1e-7);
}

TEST(RotatedIou, HoldsAtEveryScaleAndAspectRatio) {
    for (const double w : {1e-310, 1e-200, 1e-30, 1.0, 1e30, 1e200, 1e307}) {
        for (const double h : {1e-300, 1e-12, 1.0, 1e300}) {
            for (const double angle : {0.0, 33.0, 45.0, 1e300}) {
                SCOPED_TRACE(testing::Message() << w << " x " << h << " at " << angle);
                EXPECT_EQ(iou_of({1e300, -5, w, h, angle}, {1e300, -5, w, h, angle}), 1);
                EXPECT_NEAR(iou_of({1, 2, w, h, angle}, {1, 2, 4 * w, h, angle}), 0.25, 1e-12);
            }
            EXPECT_NEAR(iou_of({0, 0, 2 * w, h, 0}, {w, 0, h, 2 * w, 90}), 1.0 / 3, 1e-12);
            EXPECT_EQ(iou_of({0, 0, w, h, 0}, {w, 0, w, h, 0}), 0);
        }
    }
}

TEST(RotatedIou, BadBoxesOverlapNothingEvenAmongGoodOnes) {
    for (const double bad : {std::nan(""), HUGE_VAL, -HUGE_VAL, 0.0, -1.0}) {
        for (int64_t field = 0; field < 5; field++) {
            if (std::isfinite(bad) && field != 2 && field != 3) {
                continue;
            }
            Tensor<double> boxes = Random(1).rectangles<double>(64, 0.5);
            boxes[field] = bad;
            Tensor<double> iou({64, 64});
            ASSERT_OK(v4d_box_iou_rotated(nullptr, boxes.dl(), boxes.dl(), iou.dl()));
            for (int64_t pair = 0; pair < int64_t{64} * 64; pair++) {
                ASSERT_TRUE(pair < 64 || pair % 64 == 0 ? iou[pair] == 0 : iou[pair] > 0);
            }
        }
    }
}

std::vector<int64_t> greedy(Tensor<double> &boxes, Tensor<float> &scores, double threshold) {
    std::vector<int64_t> order(scores.values.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
        return std::pair(-scores[a], a) < std::pair(-scores[b], b);
    });
    std::vector<int64_t> keep;
    for (const int64_t box : order) {
        if (std::none_of(keep.begin(), keep.end(), [&](int64_t kept) {
                return clipped_iou(&boxes[5 * kept], &boxes[5 * box]) > threshold;
            })) {
            keep.push_back(box);
        }
    }
    return keep;
}

void expect_greedy(Tensor<double> boxes, double threshold) {
    const int64_t count = boxes.shape[0];
    Tensor<float> scores = Random(2).tensor<float>({count}, -1, 1);
    for (int64_t box = 0; box < count; box += 2) {
        scores[box] = std::round(4 * scores[box]); // ties, and both zeros
    }
    const std::vector<int64_t> expected = greedy(boxes, scores, threshold);
    for (Host host : {Host{1}, Host{3}}) {
        Tensor<int64_t> keep({count});
        int64_t kept = -1;
        ASSERT_OK(
            v4d_nms_rotated(host.get(), boxes.dl(), scores.dl(), threshold, keep.dl(), &kept));
        keep.values.resize(static_cast<size_t>(kept));
        EXPECT_EQ(keep.values, expected) << count << " at " << threshold << " on " << host.threads;
    }
}

TEST(RotatedNms, MatchesAGreedyLoopAtEveryTreeSize) {
    for (const int64_t count : {0, 1, 2, 15, 16, 17, 33, 49, 255, 256, 257, 700}) {
        for (const double threshold : {-0.5, 0.0, 0.2, 0.6, 1.0}) {
            expect_greedy(Random(3).rectangles<double>(count, std::sqrt(count)), threshold);
        }
    }
    expect_greedy(Random(4).rectangles<double>(4200, 50), 0.1);
}

TEST(RotatedNms, CopesWithCrowdsAndOutliers) {
    expect_greedy(Random(5).rectangles<double>(600, 0), 0.5);
    Tensor<double> boxes = Random(6).rectangles<double>(900, 30);
    boxes[0] = std::numeric_limits<double>::max();
    boxes[5] = -std::numeric_limits<double>::max();
    boxes[11] = 1e20;
    expect_greedy(boxes, 0.1);
}

TEST(RotatedNms, ThreadsKeepTheSameWhenTheLookaheadRunsOutOfRoom) {
    constexpr int64_t count = 7000;
    Tensor<double> boxes = Random(7).rectangles<double>(count, 100);
    Tensor<float> scores({count});
    for (int64_t box = 0; box < count; box++) {
        scores[box] = static_cast<float>(-box);
        // Very thin boxes. The first lie side by side, which takes many pairs and drops none, so
        // the lookahead is allowed many. The rest cross. The long ones meet every leaf.
        boxes[5 * box + 2] = box % 200 == 199 ? 900 : 30;
        boxes[5 * box + 3] = 1e-5;
        if (box < 3000) {
            boxes[5 * box] += 2000;
            boxes[5 * box + 4] = 45;
        }
    }
    std::vector<std::vector<int64_t>> results;
    for (Host host : {Host{1}, Host{3}}) {
        Tensor<int64_t> keep({count});
        int64_t kept = -1;
        ASSERT_OK(v4d_nms_rotated(host.get(), boxes.dl(), scores.dl(), 0, keep.dl(), &kept));
        results.emplace_back(keep.values.begin(), keep.values.begin() + kept);
    }
    EXPECT_EQ(results[0], results[1]);
}

} // namespace
