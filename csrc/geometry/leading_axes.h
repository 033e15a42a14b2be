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

/// Reduces a view to its first item, and returns the axes that lead to the others.
static inline v4d_leading_axes v4d_split_off(int count, v4d_view *view) {
    v4d_leading_axes axes = {{1, 1, 1}, {0}};
    for (int axis = 0; axis < count && axis < V4D_MAX_LEADING_AXES; axis++) {
        axes.sizes[axis] = view->shape[axis];
        axes.strides[axis] = view->strides[axis];
    }
    for (int axis = count; axis < V4D_MAX_RANK; axis++) {
        view->shape[axis - count] = view->shape[axis];
        view->strides[axis - count] = view->strides[axis];
    }
    return axes;
}
