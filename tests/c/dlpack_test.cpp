// A program may include DLPack's header after ours, from wherever it has one.
#include "vis4d_ops.h"

#include "vis4d_ops_dlpack/dlpack.h"

#include <gtest/gtest.h>

#include <array>

TEST(DLPack, AManagedTensorOfTheRealHeaderIsAnArgument) {
    std::array<float, 5> box{0, 0, 4, 2, 30};
    std::array<int64_t, 2> shape{1, 5};
    const DLTensor tensor{box.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, 0};
    const DLManagedTensorVersioned boxes{{1, 0}, nullptr, nullptr, 0, tensor};
    float result = 0;
    std::array<int64_t, 2> one{1, 1};
    DLTensor iou{&result, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, one.data(), nullptr, 0};
    EXPECT_EQ(v4d_box_iou_rotated(nullptr, &boxes.dl_tensor, &boxes.dl_tensor, &iou).code, V4D_OK);
    EXPECT_EQ(result, 1);
}
