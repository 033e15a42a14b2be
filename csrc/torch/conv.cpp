#include "operators.h"

#include <array>
#include <stdexcept>

namespace v4d {
namespace {

const char *const call_name = "deform_conv2d";

constexpr size_t ARGUMENTS = 5;
/// Of input, offset, weight, bias and mask, or of their gradients.
using Tensors = std::array<OptionalTensor, ARGUMENTS>;

std::array<View, ARGUMENTS> view_all(const Tensors &all, View::Access access) {
    return {View(all[0], access), View(all[1], access), View(all[2], access), View(all[3], access),
            View(all[4], access)};
}

/// The dispatcher doesn't hold a list to the length that the schema gives it.
void require_length(const char *name, size_t length, size_t expected) {
    if (length != expected) {
        throw std::runtime_error(std::string(call_name) + ": " + name + " must have " +
                                 std::to_string(expected) + " items, got " +
                                 std::to_string(length));
    }
}

void copy_pair(const char *name, Sizes pair, int64_t *to) {
    require_length(name, pair.size(), 2);
    std::copy(pair.begin(), pair.end(), to);
}

/// It borrows the tensors, and points into itself.
class Call {
  public:
    Call(const Tensors &tensors, Sizes stride, Sizes padding, Sizes dilation, Sizes kernel = {0, 0},
         int64_t groups = 0, int64_t offset_groups = 0)
        : views(view_all(tensors, View::READ)),
          inputs{views[0], views[1], views[2], views[3], views[4],     {},
                 {},       {},       {},       groups,   offset_groups} {
        copy_pair("stride", stride, inputs.stride);
        copy_pair("padding", padding, inputs.padding);
        copy_pair("dilation", dilation, inputs.dilation);
        copy_pair("kernel", kernel, inputs.kernel);
        require(v4d_check_deform_conv2d(&inputs, nullptr, nullptr));
    }
    Call(const Call &) = delete;
    Call &operator=(const Call &) = delete;

    void forward(const Tensor &output) const {
        require(v4d_deform_conv2d_forward(Host(), &inputs, View(output, View::WRITE)));
    }

    void backward(const Tensor &grad_output, const Tensors &targets, bool accumulate,
                  double weight_scale) const {
        auto to = view_all(targets, View::WRITE);
        const v4d_conv_gradients gradients{to[0], to[1],      to[2],       to[3],
                                           to[4], accumulate, weight_scale};
        require(v4d_deform_conv2d_backward(Host(), &inputs, View(grad_output), &gradients));
    }

  private:
    std::array<View, ARGUMENTS> views;
    v4d_conv_inputs inputs;
};

/// Channels-last if the tensor's channels are its innermost axis.
Tensor new_like(const Tensor &tensor, Sizes sizes) {
    const bool inner =
        tensor.dim() == 4 && tensor.size(1) > 1 && tensor.stride(1) == 1 && tensor.stride(3) > 1;
    return allocate(call_name, sizes, dtype_of(tensor),
                    inner ? Layout::CHANNELS_LAST : Layout::CONTIGUOUS);
}

Tensor forward(const Tensor &input, const Tensor &offset, const Tensor &weight,
               const OptionalTensor &bias, const OptionalTensor &mask, Sizes stride, Sizes padding,
               Sizes dilation) {
    const Call call({input, offset, weight, bias, mask}, stride, padding, dilation);
    Tensor output =
        new_like(input, {input.size(0), weight.size(0), offset.size(2), offset.size(3)});
    call.forward(output);
    return output;
}

/// An operator can't return None, so a gradient that isn't wanted is empty.
std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor>
backward(const Tensor &grad_output, const std::vector<bool> &wanted, const Tensor &input,
         const Tensor &offset, const Tensor &weight, const OptionalTensor &bias,
         const OptionalTensor &mask, Sizes stride, Sizes padding, Sizes dilation) {
    require_length("wanted", wanted.size(), ARGUMENTS);
    const Tensors tensors{input, offset, weight, bias, mask};
    const Call call(tensors, stride, padding, dilation);
    Tensors targets;
    for (size_t i = 0; i < ARGUMENTS; i++) {
        if (const OptionalTensor &tensor = tensors[i]; wanted[i] && tensor && tensor->defined()) {
            targets[i] = new_like(*tensor, tensor->sizes());
        }
    }
    call.backward(grad_output, targets, false, 1);
    const auto result = [&](const OptionalTensor &target) {
        return target ? *target : allocate(call_name, {0}, dtype_of(grad_output));
    };
    return std::apply([&](const auto &...all) { return std::tuple(result(all)...); }, targets);
}

void forward_into(const Tensor &output, const Tensor &input, const Tensor &offset,
                  const Tensor &weight, const OptionalTensor &bias, const OptionalTensor &mask,
                  Sizes stride, Sizes padding, Sizes dilation, Sizes kernel, int64_t groups,
                  int64_t offset_groups) {
    Call({input, offset, weight, bias, mask}, stride, padding, dilation, kernel, groups,
         offset_groups)
        .forward(output);
}

void backward_into(const OptionalTensor &grad_input, const OptionalTensor &grad_offset,
                   const OptionalTensor &grad_weight, const OptionalTensor &grad_bias,
                   const OptionalTensor &grad_mask, double weight_scale, const Tensor &grad_output,
                   const Tensor &input, const Tensor &offset, const Tensor &weight,
                   const OptionalTensor &bias, const OptionalTensor &mask, Sizes stride,
                   Sizes padding, Sizes dilation, Sizes kernel, int64_t groups,
                   int64_t offset_groups) {
    Call({input, offset, weight, bias, mask}, stride, padding, dilation, kernel, groups,
         offset_groups)
        .backward(grad_output, {grad_input, grad_offset, grad_weight, grad_bias, grad_mask}, true,
                  weight_scale);
}

} // namespace

std::vector<Operator> conv_operators() {
    const std::string inputs = "Tensor input, Tensor offset, Tensor weight, Tensor? bias, "
                               "Tensor? mask, int[2] stride, int[2] padding, int[2] dilation";
    const std::string stated = inputs + ", int[2] kernel, int groups, int offset_groups";
    return {
        {"deform_conv2d(" + inputs + ") -> Tensor", TORCH_BOX(forward)},
        {"deform_conv2d_backward(Tensor grad_output, bool[5] wanted, " + inputs +
             ") -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
         TORCH_BOX(backward)},
        {"deform_conv2d_into(Tensor(a!) output, " + stated + ") -> ()", TORCH_BOX(forward_into)},
        {"deform_conv2d_backward_into(Tensor(a!)? grad_input, Tensor(b!)? grad_offset, "
         "Tensor(c!)? grad_weight, Tensor(d!)? grad_bias, Tensor(e!)? grad_mask, "
         "float weight_scale, Tensor grad_output, " +
             stated + ") -> ()",
         TORCH_BOX(backward_into)},
    };
}

} // namespace v4d
