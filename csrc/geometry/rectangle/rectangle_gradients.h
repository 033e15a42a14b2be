// The gradients of the overlap of two rotated boxes, and of a rotated box's bounds.
#pragma once

#include "geometry/affine_gradient.h"
#include "geometry/distance.h"
#include "geometry/rectangle/rectangle.h"

#include <string.h>

/// Both boxes' gradients, from a pose in the smaller one's frame. `sizes.ratio` need not be set.
V4D_INLINE void v4d_differentiate_pose(const vreal pose[V4D_POSE_FIELDS], v4d_pair_sizes sizes,
                                       v4d_overlap_mode mode, vreal grad_result,
                                       v4d_affine_gradient result[2]) {
    const vreal scale[2] = {1 / pose[V4D_HALF_X], 1 / pose[V4D_HALF_Y]};
    v4d_affine axes;
    for (int k = 0; k < 2; k++) {
        axes.at[0][k] = pose[V4D_U_X + k] * scale[k];
        axes.at[1][k] = pose[V4D_V_X + k] * scale[k];
    }
    sizes.ratio = axes.at[0][0] * axes.at[1][1] - axes.at[0][1] * axes.at[1][0];
    const vreal inverse = v_safe_reciprocal(sizes.ratio);
    v4d_affine slabs;
    vreal aspect = v_splat(0);
    for (int i = 0; i < 2; i++) {
        slabs.at[i][i] = axes.at[!i][!i] * inverse;
        slabs.at[i][!i] = -axes.at[!i][i] * inverse;
        slabs.at[i][V4D_CONSTANT] = -slabs.at[i][0] * (pose[V4D_CENTRE_X] * scale[0]) -
                                    slabs.at[i][1] * (pose[V4D_CENTRE_Y] * scale[1]);
        aspect += pose[V4D_HALF_X + i] * scale[!i];
    }
    const v4d_affine_gradient smaller = v4d_square_gradient(&slabs, v4d_contact_tolerance(aspect));
    const v4d_affine_gradient larger =
        v4d_gradient_of_larger(2, &smaller, sizes.ios, &slabs, &axes);
    v4d_gradients_of_result(2, &smaller, &larger, sizes.first_is_smaller,
                            v4d_differentiate_mode(mode, sizes, grad_result), result);
}

/// Converts an affine gradient to the gradient of the box's five numbers.
V4D_INLINE void v4d_rectangle_gradient(const vreal box[], const v4d_affine_gradient *by_affine,
                                       vreal gradient[]) {
    vreal along = 2 * by_affine->at[0][V4D_CONSTANT] / box[V4D_WIDTH];
    vreal across = 2 * by_affine->at[1][V4D_CONSTANT] / box[V4D_HEIGHT];
    gradient[V4D_X] = along * box[V4D_COSINE] + across * box[V4D_SINE];
    gradient[V4D_Y] = across * box[V4D_COSINE] - along * box[V4D_SINE];
    gradient[V4D_WIDTH] = by_affine->at[0][0] / box[V4D_WIDTH];
    gradient[V4D_HEIGHT] = by_affine->at[1][1] / box[V4D_HEIGHT];
    gradient[V4D_DEGREES] =
        V4D_RADIANS_PER_DEGREE * (by_affine->at[0][1] * box[V4D_HEIGHT] / box[V4D_WIDTH] -
                                  by_affine->at[1][0] * box[V4D_WIDTH] / box[V4D_HEIGHT]);
}

/// Converts a gradient of a box's normal form to a gradient of the box as it was `given`.
V4D_INLINE void v4d_denormalise_gradient(const vreal given[], vreal gradient[]) {
    vmask swapped = v4d_is_odd(v4d_quarter_turns(given[V4D_DEGREES]));
    vreal width = v_select(swapped, gradient[V4D_HEIGHT], gradient[V4D_WIDTH]);
    vreal height = v_select(swapped, gradient[V4D_WIDTH], gradient[V4D_HEIGHT]);
    gradient[V4D_WIDTH] = v_select(given[V4D_WIDTH] < 0, -width, width);
    gradient[V4D_HEIGHT] = v_select(given[V4D_HEIGHT] < 0, -height, height);
}

typedef struct v4d_bounded_rectangle {
    vreal given[V4D_RECTANGLE_FIELDS], normal[V4D_RECTANGLE_FIELDS];
    v4d_extent extents[2];
} v4d_bounded_rectangle;

/// Completes a box whose `given` is set. Empty boxes get bounds too, for DIoU's penalty.
V4D_INLINE void v4d_bound_rectangle(v4d_bounded_rectangle *box) {
    vreal *n = box->normal;
    memcpy(n, box->given, V4D_RECTANGLE_NUMBERS * sizeof(vreal));
    v4d_normalise_rectangle(n);
    for (int k = 0; k < 2; k++) {
        vreal radius =
            0.5 * (n[V4D_COSINE] * n[V4D_WIDTH + k] + v_abs(n[V4D_SINE]) * n[V4D_HEIGHT - k]);
        vreal centre = n[V4D_X + k] + 0 * radius;
        box->extents[k] = (v4d_extent){centre, centre - radius, centre + radius};
    }
}

/// Converts the gradient of a box's extents to that of its numbers. `gradient` must start as zeros.
V4D_INLINE void v4d_gradient_of_bounds(const v4d_bounded_rectangle *box,
                                       const v4d_extent by_extent[], vreal magnification,
                                       vreal gradient[]) {
    const vreal *n = box->normal;
    vreal sign =
        v_select(n[V4D_SINE] > 0, v_splat(1), v_select(n[V4D_SINE] < 0, v_splat(-1), v_splat(0)));
    for (int k = 0; k < 2; k++) {
        vreal by_radius = 0.5 * (by_extent[k].upper - by_extent[k].lower);
        gradient[V4D_X + k] = by_extent[k].centre + by_extent[k].lower + by_extent[k].upper;
        gradient[V4D_WIDTH + k] += by_radius * n[V4D_COSINE];
        gradient[V4D_HEIGHT - k] += by_radius * v_abs(n[V4D_SINE]);
        gradient[V4D_DEGREES] +=
            V4D_RADIANS_PER_DEGREE * by_radius *
            (sign * n[V4D_COSINE] * n[V4D_HEIGHT - k] - n[V4D_SINE] * n[V4D_WIDTH + k]);
    }
    for (int field = 0; field < V4D_RECTANGLE_NUMBERS; field++) {
        gradient[field] *= magnification;
    }
    v4d_denormalise_gradient(box->given, gradient);
}
