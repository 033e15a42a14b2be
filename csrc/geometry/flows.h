// How the overlap of two boxes changes as they move, in two or three dimensions.
//
// The smaller box is the cube [-1, 1]^n, and the larger is where n slabs cross. The shared volume
// grows by the flux of each box's velocity through its part of the shared boundary. Only the cube's
// part is measured: moving both boxes by one affine map just scales the volume, and that gives the
// other part. So where faces coincide, whatever one box isn't credited with the other is.
#pragma once

#include "simd/lanes.h"
#include "vis4d_ops.h"

/// The place of the constant term in an affine function of up to three coordinates.
enum { V4D_CONSTANT = 3 };

/// Row i is a function of the cube's coordinates. As slabs, the box is where each is in [-1, 1].
typedef struct v4d_affine {
    vreal at[3][4];
} v4d_affine;

/// at[k][m] is the rate of change of something when a box's points move along its own axis k, at a
/// speed of their own coordinate m, or of 1. Volumes count in units of the smaller box's.
typedef v4d_affine v4d_flows;

/// Whether a side of the cube lies in one of the slab's two planes, given the slab's value in its
/// middle and how much that varies across it. Each box is then credited with half.
V4D_INLINE vmask v4d_side_in_plane(vreal middle, vreal variation, vreal tolerance) {
    return v_abs(v_abs(middle) - 1) + variation < tolerance;
}

/// The square's flows of the area that it shares with two slabs: each side's stretch within them.
V4D_INLINE v4d_flows v4d_square_flows(const v4d_affine *slabs, vreal tolerance) {
    v4d_flows flows = {0};
#pragma GCC unroll 2
    for (int k = 0; k < 2; k++) {
        const vreal rates[2] = {v_safe_reciprocal(slabs->at[0][!k]),
                                v_safe_reciprocal(slabs->at[1][!k])};
#pragma GCC unroll 2
        for (int side = -1; side <= 1; side += 2) {
            vreal begin = v_splat(-1);
            vreal end = v_splat(1);
            vreal credit = v_splat(0.25); // The square's area is 4.
#pragma GCC unroll 2
            for (int i = 0; i < 2; i++) {
                vreal middle = slabs->at[i][V4D_CONSTANT] + (real)side * slabs->at[i][k];
                vmask in_line = v4d_side_in_plane(middle, v_abs(slabs->at[i][!k]), tolerance);
                credit = v_select(in_line, v_splat(0.125), credit);
                middle = v_select(in_line, v_splat(0), middle);
                vreal from = (-1 - middle) * rates[i];
                vreal to = (1 - middle) * rates[i];
                begin = v_max(begin, v_min(from, to));
                end = v_min(end, v_max(from, to));
            }
            vreal length = credit * v_max(end - begin, v_splat(0));
            flows.at[k][k] += length;
            flows.at[k][V4D_CONSTANT] += (real)side * length;
            flows.at[k][!k] += (0.5 * side) * length * (begin + end);
        }
    }
    return flows;
}

/// The larger box's flows of the shared volume. Row i of `axes` is its axis i.
V4D_INLINE v4d_flows v4d_flows_of_larger(int n, const v4d_flows *smaller, vreal share,
                                         const v4d_affine *slabs, const v4d_affine *axes) {
    v4d_flows larger;
#pragma GCC unroll 8
    for (int i = 0; i < n; i++) {
        vreal along[4];
#pragma GCC unroll 8
        for (int m = 0; m <= n; m++) {
            const int term = m < n ? m : V4D_CONSTANT;
            along[term] = m < n ? share * axes->at[i][m] : v_splat(0);
#pragma GCC unroll 8
            for (int k = 0; k < n; k++) {
                along[term] -= axes->at[i][k] * smaller->at[k][term];
            }
        }
        larger.at[i][V4D_CONSTANT] = along[V4D_CONSTANT];
#pragma GCC unroll 8
        for (int j = 0; j < n; j++) {
            larger.at[i][j] = slabs->at[j][V4D_CONSTANT] * along[V4D_CONSTANT];
#pragma GCC unroll 8
            for (int m = 0; m < n; m++) {
                larger.at[i][j] += slabs->at[j][m] * along[m];
            }
        }
    }
    return larger;
}

typedef struct v4d_pair_sizes {
    vreal share, ratio; ///< the shared volume and the larger, over the smaller
    vreal smaller;
    vmask first_is_smaller;
} v4d_pair_sizes;

/// The derivatives of a result by the shared volume, and by each box's relative growth.
typedef struct v4d_mode_slopes {
    vreal shared, smaller, larger;
} v4d_mode_slopes;

/// All are times `slope`.
V4D_INLINE v4d_mode_slopes v4d_slopes_of_mode(v4d_overlap_mode mode, v4d_pair_sizes p,
                                              vreal slope) {
    const vreal zero = v_splat(0);
    if (mode == V4D_INTERSECTION) {
        return (v4d_mode_slopes){slope * p.smaller, zero, zero};
    }
    if (mode == V4D_IOF) {
        vreal shared = v_select(p.first_is_smaller, slope, slope / p.ratio);
        vreal first = -p.share * shared;
        return (v4d_mode_slopes){shared, v_select(p.first_is_smaller, first, zero),
                                 v_select(p.first_is_smaller, zero, first)};
    }
    vreal over_union = 1 / (p.ratio + (1 - p.share));
    // At its peak the IoU has no slope, and rounding must not give it one.
    vreal scaled = v_select(p.share * over_union > 1 - 1e-13, zero, slope * over_union);
    return (v4d_mode_slopes){scaled * ((1 + p.ratio) * over_union), -scaled * p.share * over_union,
                             -scaled * p.share * (p.ratio * over_union)};
}

/// The flows of the result for the first box and for the second.
V4D_INLINE void v4d_flows_of_result(int n, const v4d_flows *smaller, const v4d_flows *larger,
                                    vmask first_is_smaller, v4d_mode_slopes slopes,
                                    v4d_flows result[2]) {
#pragma GCC unroll 8
    for (int k = 0; k < n; k++) {
#pragma GCC unroll 8
        for (int m = 0; m <= n; m++) {
            const int term = m < n ? m : V4D_CONSTANT;
            vreal small =
                slopes.shared * smaller->at[k][term] + (m == k ? slopes.smaller : v_splat(0));
            vreal large =
                slopes.shared * larger->at[k][term] + (m == k ? slopes.larger : v_splat(0));
            result[0].at[k][term] = v_select(first_is_smaller, small, large);
            result[1].at[k][term] = v_select(first_is_smaller, large, small);
        }
    }
}
