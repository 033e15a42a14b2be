#include "operators.h"

#include <cstring>

namespace v4d {
namespace {

Tensor new_matrix(const char *call, const Tensor &boxes1, const Tensor &boxes2) {
    const int32_t float64 = aoti_torch_dtype_float64();
    const bool wide = dtype_of(boxes1) == float64 || dtype_of(boxes2) == float64;
    return allocate(call, {boxes1.size(0), boxes2.size(0)},
                    wide ? float64 : aoti_torch_dtype_float32());
}

Tensor box_iou_rotated(const Tensor &boxes1, const Tensor &boxes2) {
    View first(boxes1), second(boxes2);
    require(v4d_check_box_iou_rotated(first, second));
    Tensor iou = new_matrix("box_iou_rotated", boxes1, boxes2);
    require(v4d_box_iou_rotated(Host(), first, second, View(iou, View::WRITE)));
    return iou;
}

Tensor box_iou_3d(const Tensor &boxes1, const Tensor &boxes2) {
    View first(boxes1), second(boxes2);
    require(v4d_check_box_iou_3d(first, second));
    Tensor iou = new_matrix("box_iou_3d", boxes1, boxes2);
    require(v4d_box_iou_3d(Host(), first, second, nullptr, View(iou, View::WRITE)));
    return iou;
}

std::tuple<Tensor, Tensor> box_volume_iou_3d(const Tensor &boxes1, const Tensor &boxes2) {
    View first(boxes1), second(boxes2);
    require(v4d_check_box_iou_3d(first, second));
    const Tensor volume = new_matrix("box_iou_3d", boxes1, boxes2);
    const Tensor iou = new_matrix("box_iou_3d", boxes1, boxes2);
    require(
        v4d_box_iou_3d(Host(), first, second, View(volume, View::WRITE), View(iou, View::WRITE)));
    return {volume, iou};
}

Tensor nms_rotated(const Tensor &boxes, const Tensor &scores, double iou_threshold) {
    require(v4d_check_nms_rotated(View(boxes), View(scores)));
    const Tensor room = allocate("nms_rotated", {boxes.size(0)}, aoti_torch_dtype_int64());
    int64_t kept = 0;
    require(v4d_nms_rotated(Host(), View(boxes), View(scores), iou_threshold,
                            View(room, View::WRITE), &kept));
    // A copy, so that the result doesn't hold on to an index for every box.
    Tensor keep = allocate("nms_rotated", {kept}, aoti_torch_dtype_int64());
    if (kept > 0) {
        std::memcpy(keep.mutable_data_ptr(), room.const_data_ptr(),
                    static_cast<size_t>(kept) * sizeof(int64_t));
    }
    return keep;
}

} // namespace

std::vector<Operator> box_operators() {
    return {
        {"box_iou_rotated(Tensor boxes1, Tensor boxes2) -> Tensor", TORCH_BOX(box_iou_rotated)},
        {"box_iou_3d(Tensor boxes1, Tensor boxes2) -> Tensor", TORCH_BOX(box_iou_3d)},
        {"box_volume_iou_3d(Tensor boxes1, Tensor boxes2) -> (Tensor, Tensor)",
         TORCH_BOX(box_volume_iou_3d)},
        {"nms_rotated(Tensor boxes, Tensor scores, float iou_threshold) -> Tensor",
         TORCH_BOX(nms_rotated)},
    };
}

} // namespace v4d
