// NMS and the sparse join, whose results' sizes depend on the boxes.
#include "operators.h"

#include <cstring>
#include <new>

namespace v4d {
namespace {

template <v4d_box_kind kind>
Tensor nms(const Tensor &boxes, const Tensor &scores, double iou_threshold,
           const OptionalTensor &labels) {
    const char *name = kind == V4D_3D_BOXES ? "nms_3d" : "nms_rotated";
    require(v4d_check_nms(kind, View(boxes), View(scores), View(labels)));
    const Tensor room = allocate(name, {boxes.size(0)}, aoti_torch_dtype_int64());
    int64_t kept = 0;
    require(v4d_nms(Host(), kind, View(boxes), View(scores), View(labels), iou_threshold,
                    View(room, View::WRITE), &kept));
    // A copy, so that the result doesn't hold on to an index for every box.
    Tensor keep = allocate(name, {kept}, aoti_torch_dtype_int64());
    if (kept > 0) {
        std::memcpy(keep.mutable_data_ptr(), room.const_data_ptr(),
                    static_cast<size_t>(kept) * sizeof(int64_t));
    }
    return keep;
}

struct Pairs {
    int32_t dtype;
    OptionalTensor indices = std::nullopt, iou = std::nullopt;
    View indices_view{indices}, iou_view{iou};
};

bool reserve(void *context, int64_t count, DLTensor **indices, DLTensor **iou) {
    Pairs &pairs = *static_cast<Pairs *>(context);
    try {
        pairs.indices = try_to_allocate({count, 2}, aoti_torch_dtype_int64());
        pairs.iou = try_to_allocate({count}, pairs.dtype);
    } catch (const std::bad_alloc &) {
        return false; // An exception must not pass through C.
    }
    *indices = pairs.indices_view = View(pairs.indices, View::WRITE);
    *iou = pairs.iou_view = View(pairs.iou, View::WRITE);
    return pairs.indices && pairs.iou;
}

template <v4d_box_kind kind>
std::tuple<Tensor, Tensor> join(const Tensor &boxes1, const Tensor &boxes2,
                                const OptionalTensor &frames1, const OptionalTensor &frames2,
                                double min_iou) {
    View first(boxes1), second(boxes2), first_frames(frames1), second_frames(frames2);
    const v4d_join_inputs inputs{kind, first, second, first_frames, second_frames, min_iou};
    require(v4d_check_overlapping_pairs(&inputs));
    Pairs pairs{at_least_float32(boxes1, boxes2)};
    require(v4d_overlapping_pairs(Host(), &inputs, reserve, &pairs));
    // NOLINTNEXTLINE(bugprone-unchecked-optional-access): a join that succeeds has reserved both.
    return {*pairs.indices, *pairs.iou};
}

} // namespace

std::vector<Operator> selection_operators() {
    const std::string suppression =
        "(Tensor boxes, Tensor scores, float iou_threshold, Tensor? labels=None) -> Tensor";
    const std::string pairs = "(Tensor boxes1, Tensor boxes2, Tensor? frames1, Tensor? frames2, "
                              "float min_iou) -> (Tensor, Tensor)";
    return {
        {"nms_rotated" + suppression, TORCH_BOX(nms<V4D_ROTATED_BOXES>)},
        {"nms_3d" + suppression, TORCH_BOX(nms<V4D_3D_BOXES>)},
        {"overlapping_pairs_rotated" + pairs, TORCH_BOX(join<V4D_ROTATED_BOXES>)},
        {"overlapping_pairs_3d" + pairs, TORCH_BOX(join<V4D_3D_BOXES>)},
    };
}

} // namespace v4d
