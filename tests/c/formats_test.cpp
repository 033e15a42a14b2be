// The kinds of box, batches and suppressors.
#include "formats.h"

#include <cmath>

namespace {

/// Two boxes of 10 x 5 x 2 along the direction (4, 3). The second is 5 ahead, and 1 higher.
TEST(Formats, EveryKindReadsItsOwnColumns) {
    const double r = std::atan2(3, 4), degrees = r * 45 / std::atan(1);
    const double w = std::cos(r / 2), z = std::sin(r / 2), flat = 1.0 / 3, solid = 1.0 / 7;
    const std::vector<double> lidar{0, 0, 0, 10, 5, 2, r, 4, 3, 1, 10, 5, 2, r};
    const std::vector<double> camera{0, 0, 0, 10, 2, 5, r, 4, -1, -3, 10, 2, 5, r};
    const std::vector<double> kitti{2, 5, 10, 0, 0, 0, r, 2, 5, 10, 4, -1, -3, r};
    const std::vector<std::tuple<v4d_box_kind, std::vector<double>, double>> cases{
        {V4D_MMCV_BOXES, {0, 0, 10, 5, r, 4, 3, 10, 5, r}, flat},
        {V4D_OPENCV_BOXES, {0, 0, 10, 5, degrees, 4, 3, 10, 5, degrees}, flat},
        {V4D_LIDAR_BOXES, lidar, solid},
        {V4D_LIDAR_FLOOR_BOXES, lidar, solid},
        {V4D_CAMERA_BOXES, camera, solid},
        {V4D_KITTI_BOXES, kitti, solid},
        {V4D_QUATERNION_BOXES,
         {0, 0, 0, 10, 5, 2, w, 0, 0, z, 4, 3, 1, 10, 5, 2, w, 0, 0, z},
         solid},
        {V4D_LIDAR_FOOTPRINTS, lidar, flat},
        {V4D_CAMERA_FOOTPRINTS, camera, flat},
        {V4D_KITTI_FOOTPRINTS, kitti, flat}};
    for (const auto &[kind, rows, iou] : cases) {
        SCOPED_TRACE(kind);
        Tensor<double> boxes({2, static_cast<int64_t>(rows.size() / 2)}, rows), result({2, 2});
        v4d_overlap_inputs inputs{kind, boxes.dl(), boxes.dl(), false, V4D_IOU};
        ASSERT_OK(v4d_box_overlap_forward(nullptr, &inputs, result.dl()));
        expect_close(result, {1, iou, iou, 1});
        inputs.mode = V4D_GIOU;
        const v4d_status status = v4d_box_overlap_forward(nullptr, &inputs, result.dl());
        ASSERT_EQ(status.code, kind == V4D_QUATERNION_BOXES ? V4D_INVALID_ARGUMENT : V4D_OK);
        if (status.code == V4D_OK) {
            const double giou = iou == flat ? flat : solid - 50.0 / 225;
            expect_close(result, {1, giou, giou, 1});
        }
    }
}

TEST(Formats, ABatchWithAStrideOf0GivesWhatItsItemsGive) {
    for (const v4d_overlap_mode mode : {V4D_IOU, V4D_GIOU}) {
        Tensor<double> a = rows_of(V4D_LIDAR_BOXES, {5, 70}, 1),
                       b = rows_of(V4D_LIDAR_BOXES, {33}, 2);
        Tensor<double> repeated = b, batch({5, 70, 33}), flat({350, 33});
        repeated.shape = {5, 33, 7};
        repeated.strides = {0, 7, 1};
        Host host{2};
        v4d_overlap_inputs inputs{V4D_LIDAR_BOXES, a.dl(), repeated.dl(), false, mode};
        ASSERT_OK(v4d_box_overlap_forward(host.get(), &inputs, batch.dl()));
        EXPECT_EQ(host.most_workers, 2);
        a.shape = {350, 7};
        inputs.boxes1 = a.dl();
        EXPECT_EQ(v4d_box_overlap_forward(nullptr, &inputs, flat.dl()).code, V4D_INVALID_ARGUMENT);
        inputs.boxes2 = b.dl();
        ASSERT_OK(v4d_box_overlap_forward(nullptr, &inputs, flat.dl()));
        expect_close(batch, flat.values);
    }
}

TEST(Formats, ASuppressorIsTheFirstKeptBoxThatSuppresses) {
    // The last box lies between the first two, and the second ranks higher.
    Tensor<float> boxes({3, 5}, {0, 0, 2, 2, 0, 2, 0, 2, 2, 0, 1, 0, 2, 2, 0});
    Tensor<float> scores({3}, {2, 3, 1});
    Tensor<int64_t> keep({3}), suppressors({3});
    int64_t kept = 0;
    ASSERT_OK(v4d_nms_with_suppressors(nullptr, V4D_MMCV_BOXES, boxes.dl(), scores.dl(), nullptr,
                                       0.3, keep.dl(), &kept, suppressors.dl()));
    EXPECT_EQ(kept, 2);
    EXPECT_EQ(suppressors.values, (std::vector<int64_t>{0, 1, 1}));
}

} // namespace
