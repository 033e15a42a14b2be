// How the overlap of two boxes changes as they move, in two or three dimensions.
//
// A slab is the region between two parallel planes (lines, in 2D). The smaller box is mapped to the
// cube [-1, 1]^n, and the larger is the intersection of n slabs. The boxes' intersection grows by
// the flux of each box's velocity through its part of the boundary. Only the cube's part is
// integrated. The other follows because one affine map on both boxes just scales the volume, so
// coinciding faces are never counted twice.
#pragma once

#include "simd/lanes.h"
#include "vis4d_ops.h"

/// The index of the constant term in an affine function of up to three coordinates.
enum { V4D_CONSTANT = 3 };

/// Each row is an affine function f of the cube's coordinates, and stands for the slab |f| <= 1.
typedef struct v4d_affine {
    vreal at[3][4];
} v4d_affine;

/// A gradient with respect to an affine motion of a box. at[k][m] is the derivative as the box's
/// points move along its axis k, at a speed equal to their coordinate m, or to 1 for V4D_CONSTANT.
/// The unit of volume is the smaller box.
typedef v4d_affine v4d_affine_gradient;

/// Whether a side of the cube lies in one of a slab's two planes, given the slab's function at the
/// side's centre and its variation over the side. Each box then gets half of that side's flux.
V4D_INLINE vmask v4d_side_in_plane(vreal middle, vreal variation, vreal tolerance) {
    return v_abs(v_abs(middle) - 1) + variation < tolerance;
}

/// The square's gradient of its intersection with two slabs, from each side's part within them.
V4D_INLINE v4d_affine_gradient v4d_square_gradient(const v4d_affine *slabs, vreal tolerance) {
    v4d_affine_gradient by_affine = {0};
    V4D_UNROLL(2)
    for (int k = 0; k < 2; k++) {
        const vreal rates[2] = {v_safe_reciprocal(slabs->at[0][!k]),
                                v_safe_reciprocal(slabs->at[1][!k])};
        V4D_UNROLL(2)
        for (int side = -1; side <= 1; side += 2) {
            vreal begin = v_splat(-1);
            vreal end = v_splat(1);
            vreal weight = v_splat(0.25); // The square's area is 4.
            V4D_UNROLL(2)
            for (int i = 0; i < 2; i++) {
                vreal middle = slabs->at[i][V4D_CONSTANT] + (real)side * slabs->at[i][k];
                vmask in_line = v4d_side_in_plane(middle, v_abs(slabs->at[i][!k]), tolerance);
                weight = v_select(in_line, v_splat(0.125), weight);
                middle = v_select(in_line, v_splat(0), middle);
                vreal from = (-1 - middle) * rates[i];
                vreal to = (1 - middle) * rates[i];
                begin = v_max(begin, v_min(from, to));
                end = v_min(end, v_max(from, to));
            }
            vreal length = weight * v_max(end - begin, v_splat(0));
            by_affine.at[k][k] += length;
            by_affine.at[k][V4D_CONSTANT] += (real)side * length;
            by_affine.at[k][!k] += (0.5 * side) * length * (begin + end);
        }
    }
    return by_affine;
}

/// The larger box's gradient of the intersection. Row i of `axes` is that box's axis i.
V4D_INLINE v4d_affine_gradient v4d_gradient_of_larger(int n, const v4d_affine_gradient *smaller,
                                                      vreal ios, const v4d_affine *slabs,
                                                      const v4d_affine *axes) {
    v4d_affine_gradient larger;
    V4D_UNROLL(8)
    for (int i = 0; i < n; i++) {
        vreal along[4];
        V4D_UNROLL(8)
        for (int m = 0; m <= n; m++) {
            const int term = m < n ? m : V4D_CONSTANT;
            along[term] = m < n ? ios * axes->at[i][m] : v_splat(0);
            V4D_UNROLL(8)
            for (int k = 0; k < n; k++) {
                along[term] -= axes->at[i][k] * smaller->at[k][term];
            }
        }
        larger.at[i][V4D_CONSTANT] = along[V4D_CONSTANT];
        V4D_UNROLL(8)
        for (int j = 0; j < n; j++) {
            larger.at[i][j] = slabs->at[j][V4D_CONSTANT] * along[V4D_CONSTANT];
            V4D_UNROLL(8)
            for (int m = 0; m < n; m++) {
                larger.at[i][j] += slabs->at[j][m] * along[m];
            }
        }
    }
    return larger;
}

typedef struct v4d_pair_sizes {
    vreal ios, ratio; ///< the intersection's volume and the larger box's, over the smaller box's
    vreal smaller;
    vmask first_is_smaller;
} v4d_pair_sizes;

/// A result's derivatives with respect to the intersection, and to each box's relative growth.
typedef struct v4d_mode_derivatives {
    vreal intersection, smaller, larger;
} v4d_mode_derivatives;

/// The derivatives are multiplied by `grad_result`, the gradient that arrives at the result.
V4D_INLINE v4d_mode_derivatives v4d_differentiate_mode(v4d_overlap_mode mode, v4d_pair_sizes p,
                                                       vreal grad_result) {
    const vreal zero = v_splat(0);
    if (mode == V4D_INTERSECTION) {
        return (v4d_mode_derivatives){grad_result * p.smaller, zero, zero};
    }
    if (mode == V4D_IOF) {
        vreal intersection = v_select(p.first_is_smaller, grad_result, grad_result / p.ratio);
        vreal first = -p.ios * intersection;
        return (v4d_mode_derivatives){intersection, v_select(p.first_is_smaller, first, zero),
                                      v_select(p.first_is_smaller, zero, first)};
    }
    vreal over_union = 1 / (p.ratio + (1 - p.ios));
    // At an IoU of 1 the derivatives are 0, and rounding must not make them anything else.
    vreal scaled = v_select(p.ios * over_union > 1 - 1e-13, zero, grad_result * over_union);
    return (v4d_mode_derivatives){scaled * ((1 + p.ratio) * over_union),
                                  -scaled * p.ios * over_union,
                                  -scaled * p.ios * (p.ratio * over_union)};
}

/// Applies the chain rule to give the result's gradients for the first box and for the second.
V4D_INLINE void v4d_gradients_of_result(int n, const v4d_affine_gradient *smaller,
                                        const v4d_affine_gradient *larger, vmask first_is_smaller,
                                        v4d_mode_derivatives by, v4d_affine_gradient result[2]) {
    V4D_UNROLL(8)
    for (int k = 0; k < n; k++) {
        V4D_UNROLL(8)
        for (int m = 0; m <= n; m++) {
            const int term = m < n ? m : V4D_CONSTANT;
            vreal small =
                by.intersection * smaller->at[k][term] + (m == k ? by.smaller : v_splat(0));
            vreal large = by.intersection * larger->at[k][term] + (m == k ? by.larger : v_splat(0));
            result[0].at[k][term] = v_select(first_is_smaller, small, large);
            result[1].at[k][term] = v_select(first_is_smaller, large, small);
        }
    }
}
