#include "operators.h"

namespace v4d {
namespace {

const char *const call_name = "box_corners";

struct Inputs {
    View centers, sizes, rotation;

    v4d_corner_inputs checked(int64_t form, const DLTensor *grad_corners) {
        const v4d_corner_inputs inputs{centers, sizes, rotation,
                                       to_enum(call_name, "form", form, V4D_MATRIX)};
        require(v4d_check_box_corners(&inputs, grad_corners));
        return inputs;
    }
};

Tensor forward(const Tensor &centers, const Tensor &sizes, const Tensor &rotation, int64_t form) {
    Inputs views{View(centers), View(sizes), View(rotation)};
    const v4d_corner_inputs inputs = views.checked(form, nullptr);
    Tensor corners =
        allocate(call_name, {centers.size(0), 8, 3}, at_least_float32(centers, sizes, rotation));
    require(v4d_box_corners_forward(Host(), &inputs, View(corners, View::WRITE)));
    return corners;
}

std::tuple<Tensor, Tensor, Tensor> backward(const Tensor &grad_corners, const Tensor &centers,
                                            const Tensor &sizes, const Tensor &rotation,
                                            int64_t form) {
    Inputs views{View(centers), View(sizes), View(rotation)};
    const v4d_corner_inputs inputs = views.checked(form, View(grad_corners));
    const Tensor grad_centers = allocate(call_name, centers.sizes(), dtype_of(centers));
    const Tensor grad_sizes = allocate(call_name, sizes.sizes(), dtype_of(sizes));
    const Tensor grad_rotation = allocate(call_name, rotation.sizes(), dtype_of(rotation));
    require(v4d_box_corners_backward(Host(), &inputs, View(grad_corners),
                                     View(grad_centers, View::WRITE), View(grad_sizes, View::WRITE),
                                     View(grad_rotation, View::WRITE)));
    return {grad_centers, grad_sizes, grad_rotation};
}

} // namespace

std::vector<Operator> corner_operators() {
    const std::string inputs = "Tensor centers, Tensor sizes, Tensor rotation, int form";
    return {
        {"box_corners(" + inputs + ") -> Tensor", TORCH_BOX(forward)},
        {"box_corners_backward(Tensor grad_corners, " + inputs + ") -> (Tensor, Tensor, Tensor)",
         TORCH_BOX(backward)},
    };
}

} // namespace v4d
