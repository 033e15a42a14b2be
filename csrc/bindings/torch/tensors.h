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

/// Describes a CPU tensor in `view`, and returns that. NULL if it is left out or undefined.
const DLTensor *borrow(const OptionalTensor &tensor, bool written, DLTensor *view);

/// An uninitialised tensor from torch's CPU allocator, or nullopt if it is out of memory.
OptionalTensor allocate(const DLTensor &outline);

} // namespace v4d
