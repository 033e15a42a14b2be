// The sparse join, and NMS by label.
#include "join_case.h"

#include <algorithm>

namespace {

void expect_the_matrix(int64_t rows, int64_t columns, double field, double frames) {
    Tensor<double> a = Random(1).rectangles<double>(rows, field);
    Tensor<double> b = Random(2).rectangles<double>(columns, field);
    Tensor<int32_t> frames_a = Random(3).tensor<int32_t>({rows}, 0, frames);
    Tensor<int64_t> frames_b = Random(4).tensor<int64_t>({columns}, 0, frames);
    Tensor<double> matrix({rows, columns});
    ASSERT_OK(v4d_box_iou_rotated(nullptr, a.dl(), b.dl(), matrix.dl()));
    std::vector<int64_t> indices;
    std::vector<double> iou;
    for (int64_t at = 0; at < rows * columns; at++) {
        if (matrix[at] > 0 && frames_a[at / columns] == frames_b[at % columns]) {
            indices.insert(indices.end(), {at / columns, at % columns});
            iou.push_back(matrix[at]);
        }
    }
    Pairs pairs;
    const bool framed = frames > 1;
    ASSERT_OK(pairs.find(Host{3}.get(),
                         {V4D_ROTATED_BOXES, a.dl(), b.dl(), framed ? frames_a.dl() : nullptr,
                          framed ? frames_b.dl() : nullptr, 0}));
    ASSERT_EQ(pairs.indices.values, indices);
    expect_close(pairs.iou, iou);
}

TEST(Join, EqualsTheMatrixAtAwkwardSizes) {
    for (const int64_t rows : {0, 1, 17, 64, 65, 300}) {
        for (const int64_t columns : {0, 1, 16, 17, 256, 257, 1100}) {
            for (const double frames : {1, 3, 50}) {
                SCOPED_TRACE(testing::Message() << rows << " x " << columns << ", " << frames);
                expect_the_matrix(rows, columns, frames == 3 ? 2 : 30, frames);
            }
        }
    }
    expect_the_matrix(70, 4097, 1, 1);
}

TEST(Join, ReportsACallerWhoHasNoRoom) {
    Tensor<double> boxes = Random(1).rectangles<double>(3, 0);
    const v4d_join_inputs inputs{V4D_ROTATED_BOXES, boxes.dl(), boxes.dl(), nullptr, nullptr, 0};
    const auto refuse = [](void *, int64_t, DLTensor **, DLTensor **) { return false; };
    EXPECT_STREQ(v4d_overlapping_pairs(nullptr, &inputs, refuse, nullptr).message,
                 "overlapping_pairs_rotated: out of memory: no room for pairs of shape (9, 2)");
    EXPECT_EQ(v4d_overlapping_pairs(nullptr, &inputs, nullptr, nullptr).code, V4D_INVALID_ARGUMENT);
}

TEST(Nms, KeepsTheBestOfEachLabelAmongBoxesThatCoincide) {
    for (const int64_t count : {1, 16, 17, 257, 5000}) {
        Tensor<float> boxes({count, 5});
        Tensor<float> scores({count});
        Tensor<int16_t> labels = Random(1).tensor<int16_t>({count}, -20, 20);
        Tensor<int64_t> keep({count});
        int64_t kept = 0;
        ASSERT_OK(v4d_nms(nullptr, V4D_ROTATED_BOXES, boxes.dl(), scores.dl(), labels.dl(), 0.5,
                          keep.dl(), &kept));
        std::vector<int64_t> firsts;
        for (int64_t box = 0; box < count; box++) {
            if (std::find(labels.values.begin(), labels.values.end(), labels[box]) ==
                labels.values.begin() + box) {
                firsts.push_back(box);
            }
        }
        keep.values.resize(static_cast<size_t>(kept));
        EXPECT_EQ(keep.values, firsts);
    }
}

} // namespace
