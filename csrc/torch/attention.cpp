#include "operators.h"

namespace v4d {
namespace {

const char *const call_name = "ms_deform_attn";

struct Inputs {
    View value, shapes, starts, locations, weights;

    v4d_attention_inputs checked(const DLTensor *grad_output) {
        const v4d_attention_inputs inputs{value, shapes, starts, locations, weights};
        require(v4d_check_ms_deform_attn(&inputs, grad_output));
        return inputs;
    }
};

Tensor forward(const Tensor &value, const Tensor &shapes, const OptionalTensor &starts,
               const Tensor &locations, const Tensor &weights) {
    Inputs views{View(value), View(shapes), View(starts), View(locations), View(weights)};
    const v4d_attention_inputs inputs = views.checked(nullptr);
    Tensor output =
        allocate(call_name, {value.size(0), locations.size(1), value.size(2) * value.size(3)},
                 dtype_of(value));
    require(v4d_ms_deform_attn_forward(Host(), &inputs, View(output, View::WRITE)));
    return output;
}

std::tuple<Tensor, Tensor, Tensor> backward(const Tensor &value, const Tensor &shapes,
                                            const OptionalTensor &starts, const Tensor &locations,
                                            const Tensor &weights, const Tensor &grad_output) {
    Inputs views{View(value), View(shapes), View(starts), View(locations), View(weights)};
    const v4d_attention_inputs inputs = views.checked(View(grad_output));
    const Tensor grad_value = allocate(call_name, value.sizes(), dtype_of(value));
    const Tensor grad_locations = allocate(call_name, locations.sizes(), dtype_of(locations));
    const Tensor grad_weights = allocate(call_name, weights.sizes(), dtype_of(weights));
    require(v4d_ms_deform_attn_backward(
        Host(), &inputs, View(grad_output), View(grad_value, View::WRITE),
        View(grad_locations, View::WRITE), View(grad_weights, View::WRITE)));
    return {grad_value, grad_locations, grad_weights};
}

} // namespace

std::vector<Operator> attention_operators() {
    const std::string inputs = "Tensor value, Tensor spatial_shapes, Tensor? level_start_index, "
                               "Tensor sampling_locations, Tensor attention_weights";
    return {
        {"ms_deform_attn(" + inputs + ") -> Tensor", TORCH_BOX(forward)},
        {"ms_deform_attn_backward(" + inputs + ", Tensor grad_output) -> (Tensor, Tensor, Tensor)",
         TORCH_BOX(backward)},
    };
}

} // namespace v4d
