// The leading axes of a batch of box sets, or of their matrices.
#pragma once

#include "runtime/view.h"

/// Axes that the tensor lacks have the size 1.
typedef struct v4d_leading_axes {
    int64_t sizes[V4D_MAX_LEADING_AXES], strides[V4D_MAX_LEADING_AXES];
} v4d_leading_axes;

/// How many bytes after the first item another one starts.
V4D_PORTABLE int64_t v4d_offset_of_item(const v4d_leading_axes *axes, int64_t item) {
    int64_t offset = 0;
    for (int axis = V4D_MAX_LEADING_AXES - 1; axis >= 0 && item > 0; axis--) {
        offset += item % axes->sizes[axis] * axes->strides[axis];
        item /= axes->sizes[axis];
    }
    return offset;
}
