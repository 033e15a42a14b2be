// Describes torch's tensors as DLTensors for the C library, and allocates tensors for its results.
#pragma once

// Without a target version, the library would need the torch release that it was built with.
#define TORCH_TARGET_VERSION 0x020a000000000000ULL

#include "vis4d_ops.h"

#include <torch/csrc/stable/tensor.h>

#include <optional>

namespace v4d {

using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;

/// A device, by torch's numbers.
struct Device {
    int32_t type = aoti_torch_device_type_cpu();
    int32_t index = 0;

    bool operator==(const Device &other) const {
        return type == other.type && index == other.index;
    }
};

Device device_of(const Tensor &tensor);

/// Describes a tensor in `view` as one on the CPU, and returns that. NULL if it is left out or
/// undefined.
DLTensor *borrow(const OptionalTensor &tensor, bool written, DLTensor *view);

/// An uninitialised tensor from torch's allocator, or nullopt if it is out of memory.
OptionalTensor allocate(const DLTensor &outline, Device device);

/// A tensor on the memory of `view`, which it doesn't own.
Tensor wrap(const DLTensor &view, Device device);

} // namespace v4d
