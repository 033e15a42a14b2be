// Tests for overlapping memory. The tensors must have valid shapes and dtypes, and not be empty.
#pragma once

#include "vis4d_ops.h"

/// Returns false only if each stride exceeds the distance that all axes with smaller strides span.
bool v4d_may_overlap_itself(const DLTensor *tensor);

/// Whether the tensors have a byte in common, which interleaved slices of one buffer may not. For
/// layouts that are too irregular to decide quickly, the answer is true.
bool v4d_share_memory(const DLTensor *first, const DLTensor *second);
