#include "bindings/torch/gpu.h"

#include <torch/csrc/stable/ops.h>

#include <array>
#include <exception>

namespace v4d {
namespace {

using torch::stable::detail::from;
using torch::stable::detail::to;

template <typename Pointer> Pointer to_pointer(StableIValue address) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a schema has no type for an address.
    return reinterpret_cast<Pointer>(static_cast<intptr_t>(to<int64_t>(address)));
}

template <typename... Arguments>
void call_bmm(const char *overload, const Arguments &...arguments) {
    std::array<StableIValue, sizeof...(arguments)> stack{from(arguments)...};
    TORCH_ERROR_CODE_CHECK(
        torch_call_dispatcher("aten::bmm", overload, stack.data(), TORCH_ABI_VERSION));
    to<Tensor>(stack[0]); // The stack owns the result until it is taken.
}

// NOLINTNEXTLINE(misc-const-correctness): the signature is that of the host's callback.
bool multiply(void *context, const DLTensor *a, const DLTensor *b, DLTensor *c, bool add) {
    const Device device = static_cast<Gpu *>(context)->device;
    try {
        Tensor result = wrap(*c, device);
        const Tensor product = add ? torch::stable::empty_like(result) : result;
        if (a->dtype.bits == c->dtype.bits) {
            call_bmm("out", wrap(*a, device), wrap(*b, device), product);
        } else {
            call_bmm("dtype_out", wrap(*a, device), wrap(*b, device),
                     torch::headeronly::ScalarType::Float, product);
        }
        if (add) {
            // The stable ABI has neither baddbmm nor add.
            torch::stable::copy_(result, torch::stable::subtract(result, product, -1));
        }
        return true;
    } catch (const std::exception &) {
        return false; // An exception must not pass through C.
    }
}

} // namespace

Gpu::Gpu(const StableIValue *stack) {
    host.kernels = to_pointer<const v4d_cuda_kernels *>(stack[0]);
    host.device = static_cast<int>(to<int64_t>(stack[1]));
    host.stream = to_pointer<void *>(stack[2]);
    host.multiplies_float16 = to<bool>(stack[3]);
    host.multiplies_bfloat16 = to<bool>(stack[4]);
    host.context = this;
    host.allocate = allocate_scratch;
    host.release = [](void * /*context*/, void * /*memory*/) {};
    host.multiply = multiply;
}

DLDevice Gpu::describe(Device tensors) const {
    if (tensors == device) {
        return {kDLCUDA, host.device};
    }
    return {tensors.type == aoti_torch_device_type_cpu() ? kDLCPU : kDLExtDev, 0};
}

void *Gpu::allocate_scratch(void *context, size_t bytes) {
    Gpu &gpu = *static_cast<Gpu *>(context);
    auto floats = static_cast<int64_t>(bytes / sizeof(float));
    int64_t stride = 1;
    try {
        const OptionalTensor block = allocate(
            {nullptr, {kDLCUDA, 0}, 1, {kDLFloat, 32, 1}, &floats, &stride, 0}, gpu.device);
        return block ? gpu.scratch.emplace_back(*block).mutable_data_ptr() : nullptr;
    } catch (const std::exception &) {
        return nullptr;
    }
}

} // namespace v4d
