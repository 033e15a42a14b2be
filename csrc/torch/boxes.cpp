// What boxes share, and its gradients.
#include "operators.h"

namespace v4d {
namespace {

const char *name_of(v4d_box_kind kind) {
    return kind == V4D_3D_BOXES ? "box_iou_3d" : "box_iou_rotated";
}

Tensor new_result(const v4d_overlap_inputs &inputs, const Tensor &boxes1, const Tensor &boxes2) {
    require(v4d_check_box_overlap(&inputs, nullptr));
    const int64_t sizes[] = {boxes1.size(0), boxes2.size(0)};
    return allocate(name_of(inputs.kind), Sizes(sizes, inputs.aligned ? 1 : 2),
                    at_least_float32(boxes1, boxes2));
}

template <v4d_box_kind kind>
Tensor forward(const Tensor &boxes1, const Tensor &boxes2, bool aligned, int64_t mode) {
    View first(boxes1), second(boxes2);
    const v4d_overlap_inputs inputs{kind, first, second, aligned,
                                    to_enum(name_of(kind), "mode", mode, V4D_DIOU_LOSS)};
    Tensor result = new_result(inputs, boxes1, boxes2);
    require(v4d_box_overlap_forward(Host(), &inputs, View(result, View::WRITE)));
    return result;
}

/// An operator can't return None, so a gradient that isn't wanted is empty.
struct Gradient {
    Gradient(v4d_box_kind kind, const Tensor &boxes, int32_t dtype, bool wanted)
        : tensor(allocate(name_of(kind), wanted ? boxes.sizes() : Sizes{0}, dtype)),
          view(wanted ? OptionalTensor(tensor) : std::nullopt, View::WRITE) {}

    Tensor tensor;
    View view;
};

template <v4d_box_kind kind>
std::tuple<Tensor, Tensor, Tensor> with_slopes(const Tensor &boxes1, const Tensor &boxes2,
                                               int64_t mode, bool want1, bool want2) {
    View first(boxes1), second(boxes2);
    const v4d_overlap_inputs inputs{kind, first, second, true,
                                    to_enum(name_of(kind), "mode", mode, V4D_DIOU_LOSS)};
    const Tensor result = new_result(inputs, boxes1, boxes2);
    Gradient slopes1(kind, boxes1, dtype_of(result), want1);
    Gradient slopes2(kind, boxes2, dtype_of(result), want2);
    require(v4d_box_overlap_with_slopes(Host(), &inputs, View(result, View::WRITE), slopes1.view,
                                        slopes2.view));
    return {result, slopes1.tensor, slopes2.tensor};
}

template <v4d_box_kind kind>
std::tuple<Tensor, Tensor> backward(const Tensor &grad_result, const Tensor &boxes1,
                                    const Tensor &boxes2, bool aligned, int64_t mode, bool want1,
                                    bool want2) {
    View first(boxes1), second(boxes2);
    const v4d_overlap_inputs inputs{kind, first, second, aligned,
                                    to_enum(name_of(kind), "mode", mode, V4D_DIOU_LOSS)};
    require(v4d_check_box_overlap(&inputs, View(grad_result)));
    Gradient grad1(kind, boxes1, dtype_of(boxes1), want1);
    Gradient grad2(kind, boxes2, dtype_of(boxes2), want2);
    require(v4d_box_overlap_backward(Host(), &inputs, View(grad_result), grad1.view, grad2.view));
    return {grad1.tensor, grad2.tensor};
}

Tensor box_iou_rotated_detached(const Tensor &boxes1, const Tensor &boxes2) {
    return forward<V4D_ROTATED_BOXES>(boxes1, boxes2, false, V4D_IOU);
}

std::tuple<Tensor, Tensor> box_volume_iou_3d(const Tensor &boxes1, const Tensor &boxes2) {
    View first(boxes1), second(boxes2);
    const v4d_overlap_inputs inputs{V4D_3D_BOXES, first, second, false, V4D_IOU};
    const Tensor volume = new_result(inputs, boxes1, boxes2);
    const Tensor iou = new_result(inputs, boxes1, boxes2);
    require(
        v4d_box_iou_3d(Host(), first, second, View(volume, View::WRITE), View(iou, View::WRITE)));
    return {volume, iou};
}

} // namespace

std::vector<Operator> box_operators() {
    const std::string boxes = "Tensor boxes1, Tensor boxes2";
    const std::string overlap = "(" + boxes + ", bool aligned=False, int mode=0) -> Tensor";
    const std::string gradients =
        "_backward(Tensor grad_result, " + boxes +
        ", bool aligned, int mode, bool want1, bool want2) -> (Tensor, Tensor)";
    const std::string slopes =
        "_with_slopes(" + boxes + ", int mode, bool want1, bool want2) -> (Tensor, Tensor, Tensor)";
    return {
        {"box_iou_rotated" + slopes, TORCH_BOX(with_slopes<V4D_ROTATED_BOXES>)},
        {"box_iou_3d" + slopes, TORCH_BOX(with_slopes<V4D_3D_BOXES>)},
        {"box_iou_rotated" + overlap, TORCH_BOX(forward<V4D_ROTATED_BOXES>)},
        {"box_iou_3d" + overlap, TORCH_BOX(forward<V4D_3D_BOXES>)},
        {"box_iou_rotated" + gradients, TORCH_BOX(backward<V4D_ROTATED_BOXES>)},
        {"box_iou_3d" + gradients, TORCH_BOX(backward<V4D_3D_BOXES>)},
        {"box_iou_rotated_detached(" + boxes + ") -> Tensor", TORCH_BOX(box_iou_rotated_detached)},
        {"box_volume_iou_3d(" + boxes + ") -> (Tensor, Tensor)", TORCH_BOX(box_volume_iou_3d)},
    };
}

} // namespace v4d
