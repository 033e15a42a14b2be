// The mistakes that only a C caller can make. The Python tests cover shapes and dtypes.
#include "attention_case.h"

#include <string>

namespace {

void expect_refusal(const v4d_status &status, const std::string &message) {
    EXPECT_EQ(status.code, V4D_INVALID_ARGUMENT);
    EXPECT_EQ(std::string(status.message).substr(0, message.size()), message);
}

class Errors : public testing::Test {
  public:
    Tensor<float> boxes = Random(0).rectangles<float>(2, 1);
    Tensor<float> iou{{2, 2}};

    void expect_iou_refusal(const DLTensor *first, DLTensor *output,
                            const std::string &message) const {
        Tensor<float> second = boxes;
        expect_refusal(v4d_box_iou_rotated(nullptr, first, second.dl(), output),
                       "box_iou_rotated: " + message);
        EXPECT_EQ(iou.values, std::vector<float>(4, 77));
    }
};

TEST_F(Errors, BadInputs) {
    expect_iou_refusal(nullptr, iou.dl(), "boxes1 must be a tensor, got NULL");
    expect_iou_refusal(Tensor<float>({12, 4}).dl(), iou.dl(),
                       "boxes1 must have shape (N, 5) as (cx, cy, w, h, degrees), got (12, 4)");
    boxes.dl()->data = nullptr;
    expect_iou_refusal(&boxes.view, iou.dl(), "boxes1 must have data, got NULL");
    boxes.dl()->byte_offset = 1;
    expect_iou_refusal(&boxes.view, iou.dl(), "boxes1 must be aligned to its 4-byte elements");
    boxes.dl()->device.device_type = kDLCUDA;
    expect_iou_refusal(&boxes.view, iou.dl(),
                       "boxes1 must be on the CPU, got DLPack device type 2");
    boxes.shape[0] = -1;
    expect_iou_refusal(boxes.dl(), iou.dl(), "boxes1 must have shape (N, 5)");
    boxes.shape[0] = INT64_MAX;
    expect_iou_refusal(boxes.dl(), iou.dl(), "boxes1 must have fewer than 2^60 elements");
    boxes.shape.assign(200, INT64_MAX);
    expect_iou_refusal(boxes.dl(), iou.dl(), "boxes1 must have at most 3 leading dimensions");
}

TEST_F(Errors, BadOutputs) {
    expect_iou_refusal(boxes.dl(), nullptr, "iou must be a tensor, got NULL");
    expect_iou_refusal(boxes.dl(), Tensor<float>({2, 3}).dl(),
                       "iou must have shape (2, 2) to match boxes2, got (2, 3)");
    expect_iou_refusal(boxes.dl(), Tensor<double>({2, 2}).dl(),
                       "iou must have dtype float32, got float64");
    iou.strides = {1, 2};
    expect_iou_refusal(boxes.dl(), iou.dl(), "iou must be contiguous, got strides (1, 2)");
}

TEST_F(Errors, OutputsThatOverlapAnotherArgument) {
    iou.dl()->data = &boxes[6];
    expect_iou_refusal(boxes.dl(), &iou.view,
                       "iou must have memory of its own, got memory that overlaps boxes1");

    Tensor<float> corners = Random(0).tensor<float>({2, 8, 3}, 0, 1);
    expect_refusal(v4d_box_iou_3d(nullptr, corners.dl(), corners.dl(), iou.dl(), iou.dl()),
                   "box_iou_3d: iou must have memory of its own, got memory that overlaps volume");

    Tensor<int64_t> labels({2});
    Tensor<float> scores({2});
    int64_t kept = 0;
    expect_refusal(v4d_nms(nullptr, V4D_ROTATED_BOXES, boxes.dl(), scores.dl(), labels.dl(), 0.5,
                           labels.dl(), &kept),
                   "nms_rotated: keep must have memory of its own");
}

TEST_F(Errors, MissingPointers) {
    Tensor<float> scores({2});
    Tensor<int64_t> keep({2});
    expect_refusal(v4d_nms_rotated(nullptr, boxes.dl(), scores.dl(), 0.5, keep.dl(), nullptr),
                   "nms_rotated: kept must be given");
    expect_refusal(v4d_ms_deform_attn_forward(nullptr, nullptr, iou.dl()),
                   "ms_deform_attn: inputs must be given");
    expect_refusal(v4d_get_info(nullptr), "info: info must point to");
    v4d_host half{};
    half.release = [](void *, void *) {};
    expect_refusal(v4d_box_iou_rotated(&half, boxes.dl(), boxes.dl(), iou.dl()),
                   "box_iou_rotated: host must set both allocate and release");
}

TEST_F(Errors, LevelsThatOverflow) {
    for (const int64_t side : {int64_t{7}, int64_t{1} << 32, INT64_MAX}) {
        Attention<float> a({1, 1, 1, 1, 1});
        a.shapes[0] = a.shapes[1] = side;
        expect_refusal(a.backward(nullptr),
                       "ms_deform_attn_backward: spatial_shapes and level_start_index "
                       "must keep each level within the 42 pixels of value");
        EXPECT_EQ(a.grad_value[0], 77);
    }
}

TEST_F(Errors, NegativeStridesAndOffsetsAreNoMistake) {
    Tensor<float> reversed = boxes;
    reversed.strides = {-5, 1};
    reversed.dl()->byte_offset = 5 * sizeof(float);
    ASSERT_OK(v4d_box_iou_rotated(nullptr, &reversed.view, boxes.dl(), iou.dl()));
    EXPECT_EQ(iou[1], 1);
    EXPECT_EQ(iou[2], 1);
    EXPECT_LT(iou[0], 1);
}

} // namespace
