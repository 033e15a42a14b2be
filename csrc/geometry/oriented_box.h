// Converts a box's centre, size and rotation to its corners, and their gradients back.
#pragma once

#include "geometry/hull/hull.h"
#include "geometry/rotation.h"
#include "vis4d_ops.h"

enum { V4D_MAX_ROTATION_NUMBERS = 9, V4D_LARGEST_YAW = 100 };

V4D_PORTABLE int v4d_rotation_numbers(v4d_rotation_form form) {
    return form == V4D_MATRIX ? 9 : form == V4D_QUATERNION ? 4 : 1;
}

/// Wraps a large yaw to [-pi, pi], because converting it to degrees would round away its remainder.
V4D_PORTABLE double v4d_wrap_yaw(double yaw) {
    return fabs(yaw) > (double)V4D_LARGEST_YAW ? atan2(sin(yaw), cos(yaw)) : yaw;
}

typedef struct v4d_oriented_box {
    vreal size[3];
    v4d_matrix matrix;
    vreal quaternion[4], factor; ///< only for quaternions, from v4d_normalise_quaternion
} v4d_oriented_box;

/// Sets every field but the size. A yaw must be at most V4D_LARGEST_YAW in magnitude.
V4D_INLINE void v4d_orient_box(v4d_rotation_form form, const vreal *rotation,
                               v4d_oriented_box *box) {
    if (form == V4D_MATRIX) {
        for (int i = 0; i < 9; i++) {
            box->matrix.at[i / 3][i % 3] = rotation[i];
        }
    } else if (form == V4D_QUATERNION) {
        for (int i = 0; i < 4; i++) {
            box->quaternion[i] = rotation[i];
        }
        box->factor = v4d_normalise_quaternion(box->quaternion);
        box->matrix = v4d_quaternion_matrix(box->quaternion);
    } else {
        box->matrix = v4d_yaw_matrix((int)form, rotation[0] * 57.29577951308232);
    }
}

/// A corner's offset from the centre along a box's axis, in edge lengths. The order is PyTorch3D's.
V4D_INLINE real v4d_corner_offset(int corner, int axis) {
    return ((axis == 0 ? corner ^ corner >> 1 : corner >> axis) & 1) ? 0.5 : -0.5;
}

V4D_INLINE void v4d_place_corners(const vreal centre[3], const v4d_oriented_box *box,
                                  vreal corners[V4D_CORNER_NUMBERS]) {
    for (int corner = 0; corner < V4D_CORNERS; corner++) {
        for (int axis = 0; axis < 3; axis++) {
            vreal offset = v_splat(0);
            for (int k = 0; k < 3; k++) {
                offset += v4d_corner_offset(corner, k) * (box->matrix.at[axis][k] * box->size[k]);
            }
            corners[3 * corner + axis] = centre[axis] + offset;
        }
    }
}

/// Zeroes a box whose corners all have a gradient of 0, as when it is masked out. If it isn't
/// finite, 0 times NaN would otherwise reach the parameters that it shares with other boxes.
V4D_INLINE void v4d_zero_unused_box(const vreal by_corner[V4D_CORNER_NUMBERS],
                                    v4d_oriented_box *box) {
    const vreal zero = v_splat(0);
    vmask used = zero != 0;
    for (int i = 0; i < V4D_CORNER_NUMBERS; i++) {
        used |= by_corner[i] != 0;
    }
    for (int i = 0; i < 9; i++) {
        box->size[i % 3] = v_select(used, box->size[i % 3], zero);
        box->quaternion[i % 4] = v_select(used, box->quaternion[i % 4], zero);
        box->matrix.at[i / 3][i % 3] = v_select(used, box->matrix.at[i / 3][i % 3], zero);
    }
    box->factor = v_select(used, box->factor, zero);
}

typedef struct v4d_box_gradient {
    vreal centre[3], size[3], rotation[V4D_MAX_ROTATION_NUMBERS];
} v4d_box_gradient;

/// Converts the gradient of the corners to that of the centre, size and rotation.
V4D_INLINE void v4d_gradient_of_corners(v4d_rotation_form form,
                                        const vreal by_corner[V4D_CORNER_NUMBERS],
                                        v4d_oriented_box *box, v4d_box_gradient *by) {
    v4d_zero_unused_box(by_corner, box);
    *by = (v4d_box_gradient){0};
    v4d_matrix by_matrix;
    for (int axis = 0; axis < 3; axis++) {
        vreal by_edge[3] = {0};
        for (int corner = 0; corner < V4D_CORNERS; corner++) {
            by->centre[axis] += by_corner[3 * corner + axis];
            for (int k = 0; k < 3; k++) {
                by_edge[k] += v4d_corner_offset(corner, k) * by_corner[3 * corner + axis];
            }
        }
        for (int k = 0; k < 3; k++) {
            by->size[k] += by_edge[k] * box->matrix.at[axis][k];
            by->rotation[3 * axis + k] = by_matrix.at[axis][k] = by_edge[k] * box->size[k];
        }
    }
    if (form == V4D_QUATERNION) {
        vreal by_angle[3];
        for (int axis = 0; axis < 3; axis++) {
            by_angle[axis] = v4d_angle_gradient(axis, &box->matrix, &by_matrix);
        }
        v4d_quaternion_gradient(box->quaternion, box->factor, by_angle, by->rotation);
    } else if (form != V4D_MATRIX) {
        by->rotation[0] = v4d_angle_gradient((int)form, &box->matrix, &by_matrix);
    }
}
