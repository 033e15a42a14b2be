#include "core/checks.h"

#include "core/aliasing.h"
#include "core/scratch.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

typedef struct phrase {
    char text[96];
} phrase;

static const DLDataType known_dtypes[V4D_OTHER_DTYPE] = {
    [V4D_FLOAT16] = {kDLFloat, 16, 1}, [V4D_BFLOAT16] = {kDLBfloat, 16, 1},
    [V4D_FLOAT32] = {kDLFloat, 32, 1}, [V4D_FLOAT64] = {kDLFloat, 64, 1},
    [V4D_INT32] = {kDLInt, 32, 1},     [V4D_INT64] = {kDLInt, 64, 1},
    [V4D_INT8] = {kDLInt, 8, 1},       [V4D_INT16] = {kDLInt, 16, 1},
    [V4D_UINT8] = {kDLUInt, 8, 1},     [V4D_UINT16] = {kDLUInt, 16, 1},
    [V4D_UINT32] = {kDLUInt, 32, 1},   [V4D_UINT64] = {kDLUInt, 64, 1},
};

v4d_dtype v4d_dtype_of(const DLTensor *tensor) {
    int dtype = 0;
    while (dtype < V4D_OTHER_DTYPE &&
           memcmp(&known_dtypes[dtype], &tensor->dtype, sizeof(DLDataType)) != 0) {
        dtype++;
    }
    return (v4d_dtype)dtype;
}

static phrase describe_dtype(DLDataType dtype) {
    // By DLPack's type code. The codes from 7 on are floats of 8 bits or fewer.
    static const char *const kinds[] = {"int", "uint", "float", "handle", "bfloat", "complex"};
    enum { BOOL_CODE = 6 };
    phrase result = {"bool"};
    if (dtype.code != BOOL_CODE) {
        (void)snprintf(result.text, sizeof result.text, "%s%d%s",
                       dtype.code < BOOL_CODE ? kinds[dtype.code] : "float", dtype.bits,
                       dtype.lanes == 1 ? "" : " vectors");
    }
    return result;
}

static void append(phrase *to, const char *text) {
    size_t used = strlen(to->text);
    (void)snprintf(to->text + used, sizeof to->text - used, "%s", text);
}

static phrase describe_sizes(int rank, const int64_t *sizes, const char *letters) {
    phrase result = {"("};
    for (int axis = 0; axis < rank; axis++) {
        char size[24] = {0};
        if (letters && sizes[axis] == V4D_ANY) {
            size[0] = *letters++;
        } else {
            (void)snprintf(size, sizeof size, "%" PRId64, sizes[axis]);
        }
        append(&result, axis ? ", " : "");
        append(&result, size);
    }
    append(&result, rank == 1 ? ",)" : ")");
    return result;
}

static bool check_shape(v4d_call *call, const char *name, const DLTensor *tensor, v4d_shape shape) {
    if (!tensor || (tensor->ndim > 0 && !tensor->shape)) {
        return v4d_fail(call, V4D_INVALID_ARGUMENT, "%s must be a tensor, got NULL", name);
    }
    bool fits = tensor->ndim == shape.rank;
    bool countable = true;
    int64_t bytes = sizeof(double);
    for (int axis = 0; fits && axis < shape.rank; axis++) {
        int64_t size = tensor->shape[axis];
        fits = size >= 0 && (shape.sizes[axis] == V4D_ANY || shape.sizes[axis] == size);
        countable &= !__builtin_mul_overflow(bytes, size ? size : 1, &bytes);
    }
    if (fits && countable) {
        return true;
    }
    phrase came = describe_sizes(tensor->ndim, tensor->shape, NULL);
    if (fits) {
        return v4d_fail(call, V4D_INVALID_ARGUMENT,
                        "%s must have fewer than 2^60 elements, got shape %s", name, came.text);
    }
    return v4d_fail(call, V4D_INVALID_ARGUMENT, "%s must have shape %s%s%s, got %s", name,
                    describe_sizes(shape.rank, shape.sizes, shape.letters).text,
                    shape.meaning ? " " : "", shape.meaning ? shape.meaning : "", came.text);
}

static bool refuse_dtype(v4d_call *call, const char *name, const DLTensor *tensor,
                         const char *expected) {
    return v4d_fail(call, V4D_INVALID_ARGUMENT, "%s must have dtype %s, got %s", name, expected,
                    describe_dtype(tensor->dtype).text);
}

bool v4d_check_floats(v4d_call *call, const char *name, const DLTensor *tensor, v4d_shape shape) {
    return check_shape(call, name, tensor, shape) &&
           (v4d_dtype_of(tensor) <= V4D_FLOAT64 ||
            refuse_dtype(call, name, tensor, "float16, bfloat16, float32 or float64"));
}

bool v4d_check_integers(v4d_call *call, const char *name, const DLTensor *tensor, v4d_shape shape) {
    return check_shape(call, name, tensor, shape) &&
           (v4d_dtype_of(tensor) == V4D_INT32 || v4d_dtype_of(tensor) == V4D_INT64 ||
            refuse_dtype(call, name, tensor, "int32 or int64"));
}

bool v4d_check_ids(v4d_call *call, const char *name, const DLTensor *tensor, v4d_shape shape) {
    return check_shape(call, name, tensor, shape) &&
           ((v4d_dtype_of(tensor) > V4D_FLOAT64 && v4d_dtype_of(tensor) < V4D_OTHER_DTYPE) ||
            refuse_dtype(call, name, tensor, "int64 or that of other integers"));
}

bool v4d_check_exactly(v4d_call *call, const char *name, const DLTensor *tensor, v4d_shape shape,
                       v4d_dtype dtype) {
    return check_shape(call, name, tensor, shape) &&
           (v4d_dtype_of(tensor) == dtype ||
            refuse_dtype(call, name, tensor, describe_dtype(known_dtypes[dtype]).text));
}

v4d_shape v4d_shape_of(const DLTensor *tensor) {
    v4d_shape shape = {.rank = tensor->ndim};
    memcpy(shape.sizes, tensor->shape, (size_t)tensor->ndim * sizeof(int64_t));
    return shape;
}

bool v4d_is_on_cpu(const DLTensor *tensor) {
    return tensor->device.device_type == kDLCPU || tensor->device.device_type == kDLCUDAHost;
}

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
               v4d_fail(call, V4D_INVALID_ARGUMENT,
                        "%s must be on CUDA device %d, got DLPack device type %d, number %d", name,
                        cuda->device, (int)device.device_type, (int)device.device_id);
    }
    return v4d_is_on_cpu(tensor) ||
           v4d_fail(call, V4D_INVALID_ARGUMENT, "%s must be on the CPU, got DLPack device type %d",
                    name, (int)device.device_type);
}

static bool view_memory(v4d_call *call, const char *name, const DLTensor *tensor, v4d_view *view) {
    // Empty tensors often come with NULL, on which even adding 0 is undefined.
    static int64_t nothing;
    bool empty = count_elements(tensor) == 0;
    if (!empty && !tensor->data) {
        return v4d_fail(call, V4D_INVALID_ARGUMENT, "%s must have data, got NULL", name);
    }
    *view = (v4d_view){
        .data = empty ? (char *)&nothing : (char *)tensor->data + tensor->byte_offset,
        .dtype = v4d_dtype_of(tensor),
        .item_bytes = tensor->dtype.bits / 8,
    };
    if ((uintptr_t)view->data % (uintptr_t)view->item_bytes != 0) {
        return v4d_fail(call, V4D_INVALID_ARGUMENT,
                        "%s must be aligned to its %d-byte elements, got address %p", name,
                        (int)view->item_bytes, (void *)view->data);
    }
    int64_t dense = empty ? 0 : view->item_bytes;
    for (int axis = tensor->ndim - 1; axis >= 0; axis--) {
        view->shape[axis] = tensor->shape[axis];
        // A stride that is never stepped along may hold anything. It becomes one that continues the
        // next axis, so that the two can be walked as one.
        bool given = tensor->strides && !empty && tensor->shape[axis] > 1;
        view->strides[axis] = given ? tensor->strides[axis] * view->item_bytes : dense;
        dense = view->strides[axis] * tensor->shape[axis];
    }
    return true;
}

static bool refuse_strides(v4d_call *call, const char *name, const DLTensor *tensor,
                           const char *expected) {
    return v4d_fail(call, V4D_INVALID_ARGUMENT, "%s must %s, got strides %s", name, expected,
                    describe_sizes(tensor->ndim, tensor->strides, NULL).text);
}

bool v4d_note_argument(v4d_call *call, const char *name, const DLTensor *tensor, bool written) {
    if (count_elements(tensor) == 0) {
        return true;
    }
    if (written && tensor->strides && v4d_may_overlap_itself(tensor)) {
        return refuse_strides(call, name, tensor, "not overlap itself");
    }
    for (const v4d_argument *a = call->arguments; a < call->arguments + call->noted; a++) {
        if ((written || a->written) && v4d_share_memory(tensor, a->tensor)) {
            return v4d_fail(call, V4D_INVALID_ARGUMENT,
                            "%s must have memory of its own, got memory that overlaps %s",
                            written ? name : a->name, written ? a->name : name);
        }
    }
    if (call->noted == V4D_MAX_ARGUMENTS) {
        return v4d_fail(call, V4D_UNSUPPORTED, "a call can have at most %d tensors, got %s too",
                        V4D_MAX_ARGUMENTS, name);
    }
    call->arguments[call->noted++] = (v4d_argument){name, tensor, written};
    return true;
}

bool v4d_view_unread(v4d_call *call, const char *name, const DLTensor *tensor, v4d_view *view) {
    return check_device(call, name, tensor) && view_memory(call, name, tensor, view);
}

bool v4d_view_input(v4d_call *call, const char *name, const DLTensor *tensor, v4d_view *view) {
    return v4d_view_unread(call, name, tensor, view) &&
           v4d_note_argument(call, name, tensor, false);
}

bool v4d_view_table(v4d_call *call, const char *name, const DLTensor *tensor, v4d_view *view) {
    return (v4d_is_on_cpu(tensor) || check_device(call, name, tensor)) &&
           view_memory(call, name, tensor, view) && v4d_note_argument(call, name, tensor, false);
}

bool v4d_view_strided_output(v4d_call *call, const char *name, const DLTensor *tensor,
                             v4d_view *view) {
    if (!v4d_view_unread(call, name, tensor, view) ||
        !v4d_note_argument(call, name, tensor, true)) {
        return false;
    }
    const int64_t bytes = count_elements(tensor) * view->item_bytes;
    int64_t span = view->item_bytes;
    for (int axis = 0; axis < tensor->ndim; axis++) {
        span += view->strides[axis] * (view->shape[axis] - 1);
    }
    if (span == bytes && !call->host.cuda) {
        v4d_prefer_huge_pages(view->data, bytes);
    }
    return true;
}

bool v4d_view_output(v4d_call *call, const char *name, const DLTensor *tensor, v4d_shape shape,
                     v4d_dtype dtype, v4d_view *view) {
    if (!v4d_check_exactly(call, name, tensor, shape, dtype) ||
        !v4d_view_unread(call, name, tensor, view)) {
        return false;
    }
    const int64_t bytes = count_elements(tensor) * view->item_bytes;
    if (bytes > 0 && !v4d_is_dense(view, 0, shape.rank)) {
        return refuse_strides(call, name, tensor, "be contiguous");
    }
    if (!v4d_note_argument(call, name, tensor, true)) {
        return false;
    }
    if (!call->host.cuda) {
        v4d_prefer_huge_pages(view->data, bytes);
    }
    return true;
}
