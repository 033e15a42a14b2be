// torch's tensors as the C API takes them, and new ones for its results.
#ifndef V4D_TORCH_TENSORS_H
#define V4D_TORCH_TENSORS_H

// Without a target, the build would need the very release whose headers it saw.
#define TORCH_TARGET_VERSION 0x020a000000000000ULL

#include "vis4d_ops.h"

#include <torch/csrc/stable/tensor.h>

#include <optional>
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

    operator DLTensor *() {
        return given ? &view : nullptr;
    }

  private:
    DLTensor view{};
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

/// For an enumeration that spans three bits. The C API refuses the 7 that stands for all beyond.
template <typename Enum> Enum to_enum(int64_t value) {
    return static_cast<Enum>(value >= 0 && value < 7 ? value : 7);
}

/// Uninitialised, from torch's CPU allocator. Nothing if that has no room.
OptionalTensor try_to_allocate(Sizes sizes, int32_t dtype, Layout layout = Layout::CONTIGUOUS);

/// The same, but it throws in the name of `call`.
Tensor allocate(const char *call, Sizes sizes, int32_t dtype, Layout layout = Layout::CONTIGUOUS);

/// Throws the message of a failure, which Python raises as a RuntimeError.
void require(const v4d_status &status);

} // namespace v4d

#endif
