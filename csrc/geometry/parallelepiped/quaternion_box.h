// A box that is given by its centre, its sizes and a quaternion. It is an exact parallelepiped, so
// it needs no fitting. Where corners are needed, they are taken around a point near the box, so
// that a distant box loses no digits.
#pragma once

#include "geometry/box_format.h"
#include "geometry/oriented_box.h"
#include "geometry/parallelepiped/box_fit.h"

/// Returns whether the box has a volume.
V4D_INLINE vmask v4d_read_quaternion_box(const vreal row[V4D_QUATERNION_NUMBERS],
                                         v4d_oriented_box *box) {
    vreal zero_if_finite = v_splat(0);
    for (int i = 0; i < V4D_QUATERNION_NUMBERS; i++) {
        zero_if_finite += row[i] * 0;
    }
    v4d_orient_box(V4D_QUATERNION, row + 6, box);
    for (int k = 0; k < 3; k++) {
        box->size[k] = row[3 + k] + zero_if_finite;
    }
    return (box->size[0] > 0) & (box->size[1] > 0) & (box->size[2] > 0);
}

V4D_INLINE void v4d_centred_corners(const v4d_oriented_box *box,
                                    vreal corners[V4D_CORNER_NUMBERS]) {
    const vreal origin[3] = {0};
    v4d_place_corners(origin, box, corners);
}

/// Overwrites the start of the corners' gradient with that of the box's ten numbers. This uses up
/// `box`.
V4D_INLINE void v4d_gradient_of_quaternion_box(v4d_oriented_box *box,
                                               vreal gradient[V4D_CORNER_NUMBERS]) {
    // The sums below would turn an overflow into NaN. So a gradient that has overflowed is capped,
    // and large sizes are divided out until the end.
    const vreal cap = v_splat(1e306);
    for (int i = 0; i < V4D_CORNER_NUMBERS; i++) {
        gradient[i] =
            v_select(gradient[i] > cap, cap, v_select(gradient[i] < -cap, -cap, gradient[i]));
    }
    const vreal longest = v_max(v_max(box->size[0], box->size[1]), box->size[2]);
    const vreal unit = v_select(longest > 1, longest, v_splat(1));
    for (int k = 0; k < 3; k++) {
        box->size[k] /= unit;
    }
    v4d_box_gradient by;
    v4d_gradient_of_corners(V4D_QUATERNION, gradient, box, &by);
    for (int i = 0; i < V4D_QUATERNION_NUMBERS; i++) {
        gradient[i] = i < 3 ? by.centre[i] : i < 6 ? by.size[i - 3] : by.rotation[i - 6] * unit;
    }
}

typedef struct v4d_bounded_fit {
    v4d_fitted_box box;
    vreal lower[3], upper[3];
    vmask has_volume;
} v4d_bounded_fit;

V4D_INLINE void v4d_fit_quaternion_box(const vreal row[V4D_QUATERNION_NUMBERS],
                                       v4d_bounded_fit *fit) {
    v4d_oriented_box box;
    fit->has_volume = v4d_read_quaternion_box(row, &box);
    fit->box.anchor = (v4d_point3){row[0], row[1], row[2]};
    fit->box.shape.centre = (v4d_point3){0};
    v4d_point3 *axes = fit->box.shape.axes;
    v4d_point3 radius = {0};
    for (int k = 0; k < 3; k++) {
        const v4d_point3 direction = {box.matrix.at[0][k], box.matrix.at[1][k],
                                      box.matrix.at[2][k]};
        axes[k] = v4d_scale(direction, 0.5 * box.size[k]);
        radius = v4d_add(radius, v4d_magnitudes(axes[k]));
    }
    const vreal shortest = v_min(v_min(box.size[0], box.size[1]), box.size[2]);
    const vreal longest = v_max(v_max(box.size[0], box.size[1]), box.size[2]);
    // As in v4d_fit_box, products of a few lengths must not overflow.
    fit->box.distortion =
        v_select((shortest > 2e-40) & (longest < 2e40), v_splat(0), v_splat(V4D_NO_FIT));
    v4d_put_vertical_last(axes);
    const vreal radii[3] = {radius.x, radius.y, radius.z};
    for (int k = 0; k < 3; k++) {
        const vreal reach = radii[k] + v4d_bounds_margin(row[k], longest);
        fit->lower[k] = row[k] - reach;
        fit->upper[k] = row[k] + reach;
    }
}

/// The corners of two boxes, around the centre of the smaller. Returns whether they are finite.
V4D_INLINE vmask v4d_corners_of_pair(vreal rows[2][V4D_CORNER_NUMBERS], v4d_oriented_box boxes[2],
                                     vreal corners[2][V4D_CORNER_NUMBERS]) {
    vreal longest[2];
    for (int i = 0; i < 2; i++) {
        v4d_read_quaternion_box(rows[i], &boxes[i]);
        longest[i] = v_max(v_max(boxes[i].size[0], boxes[i].size[1]), boxes[i].size[2]);
    }
    vreal zero_if_finite = v_splat(0);
    V4D_UNROLL(1)
    for (int i = 0; i < 2; i++) {
        vreal centre[3];
        for (int k = 0; k < 3; k++) {
            centre[k] = rows[i][k] - v_select(longest[0] <= longest[1], rows[0][k], rows[1][k]);
        }
        v4d_place_corners(centre, &boxes[i], corners[i]);
        for (int number = 0; number < V4D_CORNER_NUMBERS; number++) {
            zero_if_finite += corners[i][number] * 0;
        }
    }
    return zero_if_finite == 0;
}
