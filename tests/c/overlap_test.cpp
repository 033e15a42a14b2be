// Aligned pairs, gradients and corners.
#include "formats.h"

#include <functional>
#include <numeric>

namespace {

double dot(const Tensor<double> &a, const Tensor<double> &b) {
    return std::inner_product(a.values.begin(), a.values.end(), b.values.begin(), 0.0);
}

/// Compares a gradient with a central difference of `total` along a random direction of `input`.
void expect_slope(Tensor<double> &input, const Tensor<double> &gradient,
                  const std::function<double()> &total) {
    const Tensor<double> direction = Random(9).tensor<double>(input.shape, -1, 1);
    const auto moved = [&, start = input.values](double step) {
        for (size_t i = 0; i < start.size(); i++) {
            input.values[i] = start[i] + step * direction.values[i];
        }
        return total();
    };
    const double difference = (moved(3e-7) - moved(-3e-7)) / 6e-7;
    moved(0);
    EXPECT_NEAR(dot(gradient, direction), difference, 1e-3);
}

void check_gradients(v4d_box_kind kind, Tensor<double> a, Tensor<double> b, bool aligned,
                     v4d_overlap_mode mode) {
    Tensor<double> result(aligned ? std::vector{a.shape[0]} : std::vector{a.shape[0], b.shape[0]});
    Tensor<double> weights = Random(3).tensor<double>(result.shape, -1, 1);
    const v4d_overlap_inputs inputs{kind, a.dl(), b.dl(), aligned, mode};
    Tensor<double> grad_a(a.shape), grad_b(b.shape);
    ASSERT_OK(v4d_box_overlap_backward(nullptr, &inputs, weights.dl(), grad_a.dl(), grad_b.dl()));
    const auto total = [&] {
        EXPECT_EQ(v4d_box_overlap_forward(nullptr, &inputs, result.dl()).code, V4D_OK);
        return dot(result, weights);
    };
    expect_slope(a, grad_a, total);
    expect_slope(b, grad_b, total);
}

TEST(Overlap, GradientsAtEveryTailLength) {
    for (const int64_t count : {0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 17, 63, 64, 65}) {
        for (const v4d_overlap_mode mode : {V4D_IOU, V4D_IOF, V4D_INTERSECTION, V4D_DIOU_LOSS}) {
            SCOPED_TRACE(testing::Message() << count << " boxes, mode " << mode);
            const bool aligned = mode == V4D_DIOU_LOSS || (count + mode) % 2 == 0;
            const int64_t others = aligned ? count : 5;
            check_gradients(V4D_ROTATED_BOXES, Random(1).rectangles<double>(count, 3),
                            Random(2).rectangles<double>(others, 3), aligned, mode);
            check_gradients(V4D_3D_BOXES, solids(count, 1), solids(others, 2), aligned, mode);
        }
    }
}

TEST(Overlap, GradientsOfOtherKindsAndModes) {
    for (const v4d_box_kind kind : SOME_KINDS) {
        for (const v4d_overlap_mode mode : modes_of(kind)) {
            SCOPED_TRACE(testing::Message() << "kind " << kind << ", mode " << mode);
            check_gradients(kind, rows_of(kind, {67}, 1), rows_of(kind, {67}, 2), true, mode);
            check_gradients(kind, rows_of(kind, {67}, 1), rows_of(kind, {3}, 2), false, mode);
        }
    }
}

TEST(Overlap, GradientsOfHulls) {
    check_gradients(V4D_3D_BOXES, solids(9, 1, 0.2), solids(9, 2, 0.2), true, V4D_IOU);
    check_gradients(V4D_3D_BOXES, solids(3, 1, 0.2), solids(5, 2, 0.2), false, V4D_IOF);
}

TEST(Overlap, SlopesAreTheGradientsOfEachResult) {
    Tensor<double> a = solids(70, 1), b = solids(70, 2);
    const v4d_overlap_inputs inputs{V4D_3D_BOXES, a.dl(), b.dl(), true, V4D_DIOU_LOSS};
    Tensor<double> result({70}), plain({70}), ones({70}, std::vector<double>(70, 1));
    Tensor<double> slopes(b.shape), gradient(b.shape);
    ASSERT_OK(v4d_box_overlap_with_slopes(nullptr, &inputs, result.dl(), nullptr, slopes.dl()));
    ASSERT_OK(v4d_box_overlap_forward(nullptr, &inputs, plain.dl()));
    ASSERT_OK(v4d_box_overlap_backward(nullptr, &inputs, ones.dl(), nullptr, gradient.dl()));
    EXPECT_EQ(result.values, plain.values);
    EXPECT_EQ(slopes.values, gradient.values);
}

TEST(Overlap, RefusesWhatIsOnlyForAlignedBoxes) {
    Tensor<double> boxes = solids(2, 1), result({2, 2});
    const v4d_overlap_inputs inputs{V4D_3D_BOXES, boxes.dl(), boxes.dl(), false, V4D_IOU_LOSS};
    EXPECT_STREQ(v4d_box_overlap_forward(nullptr, &inputs, result.dl()).message,
                 "box_iou_3d: mode must not be a loss unless the boxes are aligned, got iou_loss");
    EXPECT_EQ(v4d_box_overlap_with_slopes(nullptr, &inputs, result.dl(), nullptr, nullptr).code,
              V4D_INVALID_ARGUMENT);
    EXPECT_EQ(v4d_box_overlap_forward(nullptr, nullptr, result.dl()).code, V4D_INVALID_ARGUMENT);
    EXPECT_EQ(result.values, std::vector<double>(4, 77));
}

TEST(Corners, GradientsOfEveryFormAtEveryTailLength) {
    const std::vector<std::pair<v4d_rotation_form, std::vector<int64_t>>> forms{
        {V4D_YAW_ABOUT_X, {}},
        {V4D_YAW_ABOUT_Y, {}},
        {V4D_YAW_ABOUT_Z, {}},
        {V4D_QUATERNION, {4}},
        {V4D_MATRIX, {3, 3}}};
    for (int64_t count = 0; count < 18; count++) {
        for (auto [form, shape] : forms) {
            shape.insert(shape.begin(), count);
            Random random(1);
            std::vector in{random.tensor<double>({count, 3}, -2, 2),
                           random.tensor<double>({count, 3}, -2, 2),
                           random.tensor<double>(shape, -7, 7)};
            std::vector grads = in;
            Tensor<double> weights = random.tensor<double>({count, 8, 3}, -1, 1), corners = weights;
            const v4d_corner_inputs inputs{in[0].dl(), in[1].dl(), in[2].dl(), form};
            ASSERT_OK(v4d_box_corners_backward(nullptr, &inputs, weights.dl(), grads[0].dl(),
                                               grads[1].dl(), grads[2].dl()));
            for (size_t i = 0; i < in.size(); i++) {
                expect_slope(in[i], grads[i], [&] {
                    EXPECT_EQ(v4d_box_corners_forward(nullptr, &inputs, corners.dl()).code, V4D_OK);
                    return dot(corners, weights);
                });
            }
        }
    }
}

} // namespace
