#include "runtime/placement.h"

#include "runtime/aliasing.h"
#include "runtime/checks.h"
#include "runtime/scratch.h"

static int64_t count_elements(const DLTensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->ndim; axis++) {
        count *= tensor->shape[axis];
    }
    return count;
}

static bool check_device(v4d_call *call, const char *name, const DLTensor *tensor) {
    const v4d_cuda_host *cuda = call->host.cuda;
    const DLDevice device = tensor->device;
    if (cuda) {
        return (device.device_type == kDLCUDA && device.device_id == cuda->device) ||
               V4D_REFUSE(call,
                          "%s must be on CUDA device %d, got DLPack device type %d, number %d",
                          name, cuda->device, (int)device.device_type, (int)device.device_id);
    }
    return v4d_is_on_cpu(tensor) ||
           V4D_REFUSE(call, "%s must be on the CPU, got DLPack device type %d", name,
                      (int)device.device_type);
}

static bool view_memory(v4d_call *call, const char *name, const DLTensor *tensor, v4d_view *view) {
    // Empty tensors often come with NULL, on which even adding 0 is undefined.
    static int64_t nothing;
    bool empty = count_elements(tensor) == 0;
    if (!empty && !tensor->data) {
        return V4D_REFUSE(call, "%s must have data, got NULL", name);
    }
    *view = (v4d_view){
        .data = empty ? (char *)&nothing : (char *)tensor->data + tensor->byte_offset,
        .dtype = v4d_dtype_of(tensor),
        .item_bytes = tensor->dtype.bits / 8,
    };
    if ((uintptr_t)view->data % (uintptr_t)view->item_bytes != 0) {
        return V4D_REFUSE(call, "%s must be aligned to its %d-byte elements, got address %p", name,
                          (int)view->item_bytes, (void *)view->data);
    }
    int64_t dense = empty ? 0 : view->item_bytes;
    for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
        view->shape[axis] = tensor->shape[axis];
        // The stride of an axis of size 1 may hold anything. It is replaced by one that continues
        // the next axis, so that a kernel can walk the two as one.
        bool given = tensor->strides && !empty && tensor->shape[axis] > 1;
        view->strides[axis] = given ? tensor->strides[axis] * view->item_bytes : dense;
        dense = view->strides[axis] * tensor->shape[axis];
    }
    return true;
}

static bool refuse_strides(v4d_request *request, int slot, const char *expected) {
    const DLTensor *tensor = request->values[slot].tensor;
    return V4D_REFUSE(&request->call, "%s must %s, got strides %s", request->names[slot], expected,
                      v4d_describe_sizes(tensor->ndim, tensor->strides).text);
}

bool v4d_view_tensor(v4d_request *request, int slot) {
    const v4d_argument *argument = &request->op->family->arguments[slot];
    const DLTensor *tensor = request->values[slot].tensor;
    v4d_view *view = &request->views[slot];
    const bool stays = argument->may_stay_on_cpu && v4d_is_on_cpu(tensor);
    if (!(stays || check_device(&request->call, request->names[slot], tensor)) ||
        !view_memory(&request->call, request->names[slot], tensor, view)) {
        return false;
    }
    const int64_t bytes = count_elements(tensor) * view->item_bytes;
    if (!argument->written || bytes == 0) {
        return true;
    }
    if (!argument->any_strides && !v4d_is_dense(view, 0, tensor->ndim)) {
        return refuse_strides(request, slot, "be contiguous");
    }
    int64_t span = view->item_bytes;
    for (int axis = 0; axis < tensor->ndim; axis++) {
        span += view->strides[axis] * (view->shape[axis] - 1);
    }
    if (span == bytes && !request->call.host.cuda) {
        v4d_prefer_huge_pages(view->data, bytes);
    }
    return true;
}

static const DLTensor *placed_tensor(const v4d_request *request, int slot) {
    const DLTensor *tensor = request->values[slot].tensor;
    const bool given = request->op->family->arguments[slot].kind == V4D_TENSOR && tensor;
    return given && tensor->data && count_elements(tensor) > 0 ? tensor : NULL;
}

bool v4d_check_overlaps(v4d_request *request, int slot) {
    const DLTensor *output = placed_tensor(request, slot);
    if (!output || !request->op->family->arguments[slot].written) {
        return true;
    }
    if (output->strides && v4d_may_overlap_itself(output)) {
        return refuse_strides(request, slot, "not overlap itself");
    }
    for (int other = 1; request->names[other]; other++) {
        const DLTensor *tensor = placed_tensor(request, other);
        if (tensor && other != slot && !request->unread[other] &&
            v4d_share_memory(output, tensor)) {
            return V4D_REFUSE(&request->call,
                              "%s must have memory of its own, got memory that overlaps %s",
                              request->names[slot], request->names[other]);
        }
    }
    return true;
}
