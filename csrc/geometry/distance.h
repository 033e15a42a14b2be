// DIoU's penalty: the squared distance between two boxes' centres, divided by the squared diagonal
// of the axis-aligned box that encloses both.
#pragma once

#include "simd/lanes.h"

/// A box's centre and bounds along one axis, or the gradient with respect to those three. If the
/// box is not finite, neither is its centre.
typedef struct v4d_extent {
    vreal centre, lower, upper;
    /// They are measured from this point of the box, so that a distant box loses no digits.
    vreal origin;
} v4d_extent;

typedef struct v4d_penalty {
    vmask defined; ///< in other lanes the value is 0, and the gradients must be ignored
    vreal value;
    /// The true gradients are these times `magnification`, which the caller applies last.
    v4d_extent grads[2][3];
    vreal magnification;
} v4d_penalty;

/// The derivative of max(a, b) with respect to a. It is 1/2 at a tie.
V4D_INLINE vreal v4d_max_derivative(vreal a, vreal b) {
    return v_select(a > b, v_splat(1), v_select(a == b, v_splat(0.5), v_splat(0)));
}

/// If `detached`, the gradients treat the diagonal as a constant.
V4D_INLINE v4d_penalty v4d_distance_penalty(int axes, const v4d_extent a[],
                                            const v4d_extent other[], bool detached) {
    vreal spans[3];
    vreal gaps[3];
    vreal longest = v_splat(0);
    v4d_extent b[3];
    for (int k = 0; k < axes; k++) {
        const v4d_extent e = other[k];
        const vreal shift = e.origin - a[k].origin;
        b[k] = (v4d_extent){e.centre + shift, e.lower + shift, e.upper + shift, a[k].origin};
        spans[k] = v_max(a[k].upper, b[k].upper) - v_min(a[k].lower, b[k].lower);
        longest = v_max(longest, spans[k]);
    }
    v4d_penalty penalty;
    // Tiny spans are scaled up first, because their reciprocal could overflow.
    penalty.magnification = v_select(longest < 1e-250, v_splat(0x1p256), v_splat(1));
    // Lengths are taken in units of the longest span, so that no square overflows.
    const vreal scale = 1 / (longest * penalty.magnification);
    vreal diagonal = v_splat(0);
    vreal distance = v_splat(0);
    for (int k = 0; k < axes; k++) {
        spans[k] = spans[k] * penalty.magnification * scale;
        gaps[k] = (b[k].centre - a[k].centre) * penalty.magnification * scale;
        diagonal += spans[k] * spans[k];
        distance += gaps[k] * gaps[k];
    }
    penalty.defined = distance / diagonal <= 2;
    penalty.value = v_select(penalty.defined, distance / diagonal, v_splat(0));
    const vreal factor = 2 * scale / diagonal;
    for (int k = 0; k < axes; k++) {
        vreal by_span = detached ? v_splat(0) : -factor * penalty.value * spans[k];
        vreal upper = v4d_max_derivative(a[k].upper, b[k].upper);
        vreal lower = v4d_max_derivative(b[k].lower, a[k].lower);
        penalty.grads[0][k] =
            (v4d_extent){-factor * gaps[k], -by_span * lower, by_span * upper, v_splat(0)};
        penalty.grads[1][k] = (v4d_extent){factor * gaps[k], by_span * (lower - 1),
                                           by_span * (1 - upper), v_splat(0)};
    }
    return penalty;
}
