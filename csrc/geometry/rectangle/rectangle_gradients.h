// The gradients of what two rotated boxes share, and of their extents.
#pragma once

#include "geometry/distance.h"
#include "geometry/flows.h"
#include "geometry/rectangle/rectangle.h"

#include <string.h>

/// The flows of the result for both boxes, from a pose in the smaller one's frame. `sizes` gets
/// its ratio here.
V4D_INLINE void v4d_pose_flows(const vreal pose[V4D_POSE_FIELDS], v4d_pair_sizes sizes,
                               v4d_overlap_mode mode, vreal slope, v4d_flows result[2]) {
    const vreal scale[2] = {1 / pose[V4D_HALF_X], 1 / pose[V4D_HALF_Y]};
    v4d_affine axes;
    for (int k = 0; k < 2; k++) {
        axes.at[0][k] = pose[V4D_U_X + k] * scale[k];
        axes.at[1][k] = pose[V4D_V_X + k] * scale[k];
    }
    sizes.ratio = axes.at[0][0] * axes.at[1][1] - axes.at[0][1] * axes.at[1][0];
    const vreal inverse = v_safe_reciprocal(sizes.ratio);
    v4d_affine slabs;
    vreal noise = v_splat(0);
    for (int i = 0; i < 2; i++) {
        slabs.at[i][i] = axes.at[!i][!i] * inverse;
        slabs.at[i][!i] = -axes.at[!i][i] * inverse;
        slabs.at[i][V4D_CONSTANT] = -slabs.at[i][0] * (pose[V4D_CENTRE_X] * scale[0]) -
                                    slabs.at[i][1] * (pose[V4D_CENTRE_Y] * scale[1]);
        noise += pose[V4D_HALF_X + i] * scale[!i];
    }
    const v4d_flows smaller = v4d_square_flows(&slabs, v4d_touching_share(noise));
    const v4d_flows larger = v4d_flows_of_larger(2, &smaller, sizes.share, &slabs, &axes);
    v4d_flows_of_result(2, &smaller, &larger, sizes.first_is_smaller,
                        v4d_slopes_of_mode(mode, sizes, slope), result);
}

/// Fills the first five fields of `gradient`.
V4D_INLINE void v4d_rectangle_gradient(const vreal box[], const v4d_flows *flows,
                                       vreal gradient[]) {
    vreal along = 2 * flows->at[0][V4D_CONSTANT] / box[V4D_WIDTH];
    vreal across = 2 * flows->at[1][V4D_CONSTANT] / box[V4D_HEIGHT];
    gradient[V4D_X] = along * box[V4D_COSINE] + across * box[V4D_SINE];
    gradient[V4D_Y] = across * box[V4D_COSINE] - along * box[V4D_SINE];
    gradient[V4D_WIDTH] = flows->at[0][0] / box[V4D_WIDTH];
    gradient[V4D_HEIGHT] = flows->at[1][1] / box[V4D_HEIGHT];
    gradient[V4D_DEGREES] =
        V4D_RADIANS_PER_DEGREE * (flows->at[0][1] * box[V4D_HEIGHT] / box[V4D_WIDTH] -
                                  flows->at[1][0] * box[V4D_WIDTH] / box[V4D_HEIGHT]);
}

/// Takes a gradient from a box's normal form back to the box as it was `given`.
V4D_INLINE void v4d_denormalise_gradient(const vreal given[], vreal gradient[]) {
    vmask upended = v4d_is_odd(v4d_quarter_turns(given[V4D_DEGREES]));
    vreal width = v_select(upended, gradient[V4D_HEIGHT], gradient[V4D_WIDTH]);
    vreal height = v_select(upended, gradient[V4D_WIDTH], gradient[V4D_HEIGHT]);
    gradient[V4D_WIDTH] = v_select(given[V4D_WIDTH] < 0, -width, width);
    gradient[V4D_HEIGHT] = v_select(given[V4D_HEIGHT] < 0, -height, height);
}

typedef struct v4d_placed_rectangle {
    vreal given[V4D_RECTANGLE_FIELDS], normal[V4D_RECTANGLE_FIELDS];
    v4d_extent extents[2];
} v4d_placed_rectangle;

/// Fills in a box of which `given` is set. Empty boxes have a place too.
V4D_INLINE void v4d_place_rectangle(v4d_placed_rectangle *box) {
    vreal *n = box->normal;
    memcpy(n, box->given, V4D_RECTANGLE_NUMBERS * sizeof(vreal));
    v4d_normalise_rectangle(n);
    for (int k = 0; k < 2; k++) {
        vreal reach =
            0.5 * (n[V4D_COSINE] * n[V4D_WIDTH + k] + v_abs(n[V4D_SINE]) * n[V4D_HEIGHT - k]);
        vreal centre = n[V4D_X + k] + 0 * reach;
        box->extents[k] = (v4d_extent){centre, centre - reach, centre + reach};
    }
}

/// `gradient` starts as zeros.
V4D_INLINE void v4d_gradient_of_place(const v4d_placed_rectangle *box, const v4d_extent slopes[],
                                      vreal magnification, vreal gradient[]) {
    const vreal *n = box->normal;
    vreal sign =
        v_select(n[V4D_SINE] > 0, v_splat(1), v_select(n[V4D_SINE] < 0, v_splat(-1), v_splat(0)));
    for (int k = 0; k < 2; k++) {
        vreal by_reach = 0.5 * (slopes[k].upper - slopes[k].lower);
        gradient[V4D_X + k] = slopes[k].centre + slopes[k].lower + slopes[k].upper;
        gradient[V4D_WIDTH + k] += by_reach * n[V4D_COSINE];
        gradient[V4D_HEIGHT - k] += by_reach * v_abs(n[V4D_SINE]);
        gradient[V4D_DEGREES] +=
            V4D_RADIANS_PER_DEGREE * by_reach *
            (sign * n[V4D_COSINE] * n[V4D_HEIGHT - k] - n[V4D_SINE] * n[V4D_WIDTH + k]);
    }
    for (int field = 0; field < V4D_RECTANGLE_NUMBERS; field++) {
        gradient[field] *= magnification;
    }
    v4d_denormalise_gradient(box->given, gradient);
}
