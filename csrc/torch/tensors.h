// torch's tensors as the C API takes them, and new ones for its results.
#ifndef V4D_TORCH_TENSORS_H
#define V4D_TORCH_TENSORS_H

// Without a target, the build would need the very release whose headers it saw.
#define TORCH_TARGET_VERSION 0x020a000000000000ULL

#include "vis4d_ops.h"

#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace v4d {

using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;
using Sizes = torch::headeronly::IntHeaderOnlyArrayRef;

/// Borrows a CPU tensor. It is NULL to the C API if the tensor is left out or undefined.
class View {
  public:
    enum Access { READ, WRITE };

    explicit View(const Tensor &tensor, Access access = READ);
    explicit View(const OptionalTensor &tensor, Access access = READ);

    operator DLTensor *() { // NOLINT(misc-explicit-constructor): for the C API
        return given ? &view : nullptr;
    }

  private:
    DLTensor view{nullptr, {kDLCPU, 0}, 0, {}, nullptr, nullptr, 0};
    bool given = false;
};

enum class Layout { CONTIGUOUS, CHANNELS_LAST };

/// One of the aoti_torch_dtype_*() codes.
int32_t dtype_of(const Tensor &tensor);

/// The dtype of a box operator's result.
template <typename... Tensors> int32_t at_least_float32(const Tensors &...inputs) {
    const int32_t float64 = aoti_torch_dtype_float64();
    return ((dtype_of(inputs) == float64) || ...) ? float64 : aoti_torch_dtype_float32();
}

/// The C API would refuse a wrong value too, but in C++ the cast itself is undefined.
template <typename Enum>
Enum to_enum(const char *call, const char *name, int64_t value, Enum last) {
    if (value < 0 || value > last) {
        throw std::runtime_error(std::string(call) + ": " + name + " must be from 0 to " +
                                 std::to_string(last) + ", got " + std::to_string(value));
    }
    return static_cast<Enum>(value);
}

/// Uninitialised, from torch's CPU allocator. Nothing if that has no room.
OptionalTensor try_to_allocate(Sizes sizes, int32_t dtype, Layout layout = Layout::CONTIGUOUS);

/// The same, but it throws in the name of `call`.
Tensor allocate(const char *call, Sizes sizes, int32_t dtype, Layout layout = Layout::CONTIGUOUS);

/// Throws the message of a failure, which Python raises as a RuntimeError.
void require(const v4d_status &status);

} // namespace v4d

#endif
