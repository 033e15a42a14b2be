// Whether tensors share memory. Their shapes and dtypes are checked, and they aren't empty.
#pragma once

#include "vis4d_ops.h"

/// True unless each axis steps clear of all that the axes with smaller strides cover.
bool v4d_may_overlap_itself(const DLTensor *tensor);

/// False for slices of one buffer that interleave without sharing a byte.
bool v4d_share_memory(const DLTensor *first, const DLTensor *second);
