// Rotated NMS through libtorch's dispatcher, with no Python.
#include <vis4d_ops_torch.h>

#include <ATen/core/Tensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/tensor.h>

#include <iostream>

int main() {
    if (const v4d_status status = v4d_torch_register(); status.code != V4D_OK) {
        std::cerr << status.message << '\n';
        return 1;
    }
    const auto nms = c10::Dispatcher::singleton()
                         .findSchemaOrThrow("vis4d::nms_rotated", "")
                         .typed<at::Tensor(const at::Tensor &, const at::Tensor &, double,
                                           const std::optional<at::Tensor> &)>();

    // A box, its half, and one far away.
    const at::Tensor boxes =
        at::tensor({0, 0, 4, 2, 30, 0, 0, 4, 1, 30, 9, 9, 4, 2, 0}).view({3, 5}).to(at::kFloat);
    const at::Tensor keep = nms.call(boxes, at::tensor({0.8, 0.9, 0.1}), 0.4, /*labels=*/{});
    for (int64_t i = 0; i < keep.numel(); i++) {
        std::cout << "keep " << keep[i].item<int64_t>() << '\n';
    }
    return 0;
}
