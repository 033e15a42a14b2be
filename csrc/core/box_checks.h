// The checks that the box operators share.
#ifndef V4D_CORE_BOX_CHECKS_H
#define V4D_CORE_BOX_CHECKS_H

#include "core/checks.h"

static inline bool v4d_check_boxes(v4d_call *call, const char *name, const DLTensor *boxes,
                                   v4d_box_kind kind) {
    static const v4d_shape shapes[] = {
        [V4D_ROTATED_BOXES] = {2, {V4D_ANY, 5}, "N", "as (cx, cy, w, h, degrees)"},
        [V4D_3D_BOXES] = {3, {V4D_ANY, 8, 3}, "N", "as eight corners (x, y, z)"},
    };
    if (kind != V4D_ROTATED_BOXES && kind != V4D_3D_BOXES) {
        return v4d_fail(call, V4D_INVALID_ARGUMENT, "kind must be a v4d_box_kind, got %d",
                        (int)kind);
    }
    return v4d_check_floats(call, name, boxes, shapes[kind]);
}

static inline v4d_shape v4d_one_per_box(const DLTensor *boxes) {
    return (v4d_shape){.rank = 1, .sizes = {boxes->shape[0]}, .meaning = "with one for each box"};
}

/// The dtype of a result.
static inline v4d_dtype v4d_at_least_float32(v4d_dtype a, v4d_dtype b) {
    return a == V4D_FLOAT64 || b == V4D_FLOAT64 ? V4D_FLOAT64 : V4D_FLOAT32;
}

#endif
