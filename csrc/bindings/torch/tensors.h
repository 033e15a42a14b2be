// torch's tensors as the C library takes them, and new ones for its results.
#pragma once

// Without a target, the build would need the very release whose headers it saw.
#define TORCH_TARGET_VERSION 0x020a000000000000ULL

#include "vis4d_ops.h"

#include <torch/csrc/stable/tensor.h>

#include <optional>

namespace v4d {

using torch::stable::Tensor;
using OptionalTensor = std::optional<Tensor>;

/// Describes a CPU tensor in `view`, and returns that. NULL if it is left out or undefined.
const DLTensor *borrow(const OptionalTensor &tensor, bool written, DLTensor *view);

/// An uninitialised tensor from torch's CPU allocator, or nothing if that has no room.
OptionalTensor allocate(const DLTensor &outline);

} // namespace v4d
