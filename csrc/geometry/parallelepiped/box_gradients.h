// The gradients of two parallelepipeds' overlap, and of a 3D box's extents, for the corners.
#pragma once

#include "geometry/distance.h"
#include "geometry/hull/hull.h"
#include "geometry/parallelepiped/box_fit.h"
#include "geometry/parallelepiped/cube_gradient.h"

V4D_INLINE void v4d_set_row(v4d_affine *affine, int row, v4d_point3 p) {
    affine->at[row][0] = p.x;
    affine->at[row][1] = p.y;
    affine->at[row][2] = p.z;
}

V4D_INLINE void v4d_differentiate_fits(const v4d_fitted_box *a, const v4d_fitted_box *b, vreal ios,
                                       v4d_overlap_mode mode, vreal grad_result,
                                       v4d_affine_gradient result[2]) {
    const vreal volume_a = v4d_fitted_volume(a);
    const vreal volume_b = v4d_fitted_volume(b);
    v4d_pair_sizes sizes = {ios, v_splat(0), v_min(volume_a, volume_b), volume_a <= volume_b};
    v4d_parallelepiped larger;
    v4d_larger_in_smaller(a, b, sizes.first_is_smaller, &larger);
    v4d_point3 rows[3];
    sizes.ratio = v_abs(v4d_invert_axes(larger.axes, rows));
    v4d_affine slabs;
    v4d_affine axes;
    V4D_UNROLL(8)
    for (int i = 0; i < 3; i++) {
        v4d_set_row(&axes, i, larger.axes[i]);
        v4d_set_row(&slabs, i, rows[i]);
        slabs.at[i][V4D_CONSTANT] = -v4d_dot(rows[i], larger.centre);
    }
    const vreal aspect = v_max(v4d_fitted_aspect(a), v4d_fitted_aspect(b));
    const vreal tolerance = v4d_contact_tolerance(aspect);
    const vmask upright = v4d_parallelepiped_upright(&larger);
    v4d_affine_gradient of_smaller = v4d_prism_gradient(&slabs, tolerance);
    if (v_any((ios > 0) & ~upright)) {
        const v4d_affine_gradient general = v4d_cube_gradient(&slabs, tolerance);
        V4D_UNROLL(12)
        for (int i = 0; i < 12; i++) {
            vreal *entry = &of_smaller.at[i / 4][i % 4];
            *entry = v_select(upright, *entry, general.at[i / 4][i % 4]);
        }
    }
    const v4d_affine_gradient of_larger =
        v4d_gradient_of_larger(3, &of_smaller, ios, &slabs, &axes);
    v4d_gradients_of_result(3, &of_smaller, &of_larger, sizes.first_is_smaller,
                            v4d_differentiate_mode(mode, sizes, grad_result), result);
}

/// Overwrites the corners with their gradients. The fit's centre is the mean of the corners, and
/// each axis is their mean with a sign for the end of that axis at which each corner lies.
V4D_INLINE void v4d_gradient_of_fit(const v4d_fitted_box *box, const v4d_affine_gradient *by_affine,
                                    vreal corners[V4D_CORNER_NUMBERS]) {
    v4d_point3 rows[3];
    v4d_invert_axes(box->shape.axes, rows);
    v4d_point3 by_term[4];
    vreal middles[3];
    V4D_UNROLL(8)
    for (int term = 0; term < 4; term++) {
        by_term[term] = (v4d_point3){0};
        V4D_UNROLL(8)
        for (int k = 0; k < 3; k++) {
            by_term[term] =
                v4d_add(by_term[term], v4d_scale(rows[k], 0.125 * by_affine->at[k][term]));
        }
    }
    V4D_UNROLL(8)
    for (int k = 0; k < 3; k++) {
        middles[k] = v4d_dot(rows[k], box->shape.centre);
    }
    for (vreal *corner = corners; corner < corners + V4D_CORNER_NUMBERS; corner += 3) {
        const v4d_point3 place =
            v4d_subtract((v4d_point3){corner[0], corner[1], corner[2]}, box->anchor);
        v4d_point3 sum = by_term[V4D_CONSTANT];
        V4D_UNROLL(8)
        for (int k = 0; k < 3; k++) {
            vreal end = v_select(v4d_dot(rows[k], place) > middles[k], v_splat(1), v_splat(-1));
            sum = v4d_add(sum, v4d_scale(by_term[k], end));
        }
        corner[0] = sum.x;
        corner[1] = sum.y;
        corner[2] = sum.z;
    }
}

V4D_INLINE void v4d_find_extents(const vreal corners[V4D_CORNER_NUMBERS], v4d_extent extents[3]) {
    for (int k = 0; k < 3; k++) {
        v4d_extent e = {v_splat(0), v_splat(0), v_splat(0), corners[k]};
        for (int f = k; f < V4D_CORNER_NUMBERS; f += 3) {
            const vreal place = corners[f] - e.origin;
            e.centre += 0.125 * place;
            e.lower = v_min(e.lower, place);
            e.upper = v_max(e.upper, place);
        }
        extents[k] = e;
    }
}

/// Overwrites the corners with their gradients. Corners that tie for a bound split its gradient.
V4D_INLINE void v4d_gradient_of_extents(const v4d_extent extents[3], const v4d_extent by_extent[3],
                                        vreal magnification, vreal corners[V4D_CORNER_NUMBERS]) {
    const vreal one = v_splat(1);
    const vreal zero = v_splat(0);
    for (int k = 0; k < 3; k++) {
        vreal lowest = zero;
        vreal highest = zero;
        for (int f = k; f < V4D_CORNER_NUMBERS; f += 3) {
            corners[f] -= extents[k].origin;
            lowest += v_select(corners[f] == extents[k].lower, one, zero);
            highest += v_select(corners[f] == extents[k].upper, one, zero);
        }
        const vreal by_lower = by_extent[k].lower / lowest;
        const vreal by_upper = by_extent[k].upper / highest;
        for (int f = k; f < V4D_CORNER_NUMBERS; f += 3) {
            corners[f] = magnification * (0.125 * by_extent[k].centre +
                                          v_select(corners[f] == extents[k].lower, by_lower, zero) +
                                          v_select(corners[f] == extents[k].upper, by_upper, zero));
        }
    }
}
