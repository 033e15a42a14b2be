// Checks where a request's tensors lie in memory, once their shapes and dtypes have passed.
#pragma once

#include "runtime/request.h"

static inline bool v4d_is_on_cpu(const DLTensor *tensor) {
    return tensor->device.device_type == kDLCPU || tensor->device.device_type == kDLCUDAHost;
}

/// Fills in the slot's view, if the tensor is on the call's device, has data and is aligned.
bool v4d_view_tensor(v4d_request *request, int slot);

/// Refuses an output that overlaps itself or another tensor. Tensors without an address pass.
bool v4d_check_overlaps(v4d_request *request, int slot);
