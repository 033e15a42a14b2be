// A checked tensor, as the kernels see it.
#pragma once

#include "runtime/half.h"

#include <stdbool.h>
#include <stdint.h>

typedef enum v4d_dtype {
    V4D_FLOAT16,
    V4D_BFLOAT16,
    V4D_FLOAT32,
    V4D_FLOAT64,
    V4D_INT32,
    V4D_INT64,
    // Only ids, such as labels and frames, may have the following dtypes.
    V4D_INT8,
    V4D_INT16,
    V4D_UINT8,
    V4D_UINT16,
    V4D_UINT32,
    V4D_UINT64,
    V4D_OTHER_DTYPE,
} v4d_dtype;

enum { V4D_MAX_RANK = 6, V4D_MAX_LEADING_AXES = 3 };

typedef struct v4d_view {
    char *data;
    v4d_dtype dtype;
    int64_t item_bytes;
    int64_t shape[V4D_MAX_RANK];
    int64_t strides[V4D_MAX_RANK]; ///< in bytes
} v4d_view;

/// Whether axes [first, rank) are row-major without gaps.
V4D_PORTABLE bool v4d_is_dense(const v4d_view *view, int first, int rank) {
    int64_t run = view->item_bytes;
    for (int axis = rank - 1; axis >= first; axis--) {
        if (view->shape[axis] > 1 && view->strides[axis] != run) {
            return false;
        }
        run *= view->shape[axis];
    }
    return true;
}

V4D_PORTABLE double v4d_read_float(const void *element, v4d_dtype dtype) {
    switch (dtype) {
    case V4D_FLOAT32:
        return *(const float *)element;
    case V4D_FLOAT64:
        return *(const double *)element;
    case V4D_FLOAT16:
        return v4d_from_float16(*(const uint16_t *)element);
    default:
        return v4d_from_bfloat16(*(const uint16_t *)element);
    }
}

V4D_PORTABLE void v4d_write_float(void *element, v4d_dtype dtype, double value) {
    switch (dtype) {
    case V4D_FLOAT32:
        *(float *)element = (float)value;
        return;
    case V4D_FLOAT64:
        *(double *)element = value;
        return;
    case V4D_FLOAT16:
        *(uint16_t *)element = v4d_to_float16((float)value);
        return;
    default:
        *(uint16_t *)element = v4d_to_bfloat16((float)value);
    }
}

V4D_PORTABLE int64_t v4d_float_bytes(v4d_dtype dtype) {
    return dtype == V4D_FLOAT64 ? 8 : dtype == V4D_FLOAT32 ? 4 : 2;
}

V4D_PORTABLE int64_t v4d_read_integer(const void *element, v4d_dtype dtype) {
    switch (dtype) {
    case V4D_INT8:
        return *(const int8_t *)element;
    case V4D_INT16:
        return *(const int16_t *)element;
    case V4D_INT32:
        return *(const int32_t *)element;
    case V4D_UINT8:
        return *(const uint8_t *)element;
    case V4D_UINT16:
        return *(const uint16_t *)element;
    case V4D_UINT32:
        return *(const uint32_t *)element;
    default:
        return *(const int64_t *)element;
    }
}

/// An element of an int32 or int64 tensor of one or two axes.
V4D_PORTABLE int64_t v4d_index_at(const v4d_view *view, int64_t row, int64_t column) {
    const char *element = view->data + row * view->strides[0] + column * view->strides[1];
    return view->dtype == V4D_INT32 ? *(const int32_t *)element : *(const int64_t *)element;
}
