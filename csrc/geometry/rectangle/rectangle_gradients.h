// The gradients of the overlap of two rotated boxes, or of two upright ones.
#pragma once

#include "geometry/affine_gradient.h"
#include "geometry/rectangle/rectangle.h"
#include "geometry/rectangle/upright.h"

/// Both boxes' gradients, from a pose in the smaller one's frame. `sizes.ratio` need not be set.
/// `vertical` is NULL unless the boxes are upright ones, in which case `heights` is set too.
V4D_INLINE void v4d_differentiate_pose(const vreal pose[V4D_POSE_FIELDS], v4d_pair_sizes sizes,
                                       v4d_overlap_mode mode, vreal grad_result,
                                       const v4d_vertical *vertical,
                                       v4d_height_derivatives *heights,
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
    const v4d_mode_derivatives by =
        vertical ? v4d_differentiate_upright(mode, sizes, vertical, grad_result, heights)
                 : v4d_differentiate_mode(mode, sizes, grad_result);
    v4d_gradients_of_result(2, &smaller, &larger, sizes.first_is_smaller, by, result);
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
