// Fits a parallelepiped to eight corners where that costs no accuracy, and intersects two fits.
#pragma once

#include "geometry/parallelepiped/parallelepiped.h"

#include <float.h>
#include <stdbool.h>

typedef struct v4d_fitted_box {
    /// The centre is anchor + shape.centre. Adding them would lose digits far from the origin.
    v4d_point3 anchor;
    v4d_parallelepiped shape;
    /// A bound on the volume that lies in only one of the hull and the fit, as a fraction of the
    /// box's volume. It is V4D_NO_FIT if the box must be treated as a general hull.
    vreal distortion;
} v4d_fitted_box;

#define V4D_NO_FIT 1e30

typedef struct v4d_fit {
    v4d_fitted_box box;
    /// Whether the corners are near enough to the fit's that no other order of them could be.
    vmask in_order;
    vmask flat; ///< whether it is a parallelepiped with an edge of length 0
} v4d_fit;

/// Fills `rows` with the inverse of the matrix whose columns are `axes`. Returns the determinant.
V4D_INLINE vreal v4d_invert_axes(const v4d_point3 axes[3], v4d_point3 rows[3]) {
    V4D_UNROLL(8)
    for (int a = 0; a < 3; a++) {
        rows[a] = v4d_cross(axes[(a + 1) % 3], axes[(a + 2) % 3]);
    }
    vreal determinant = v4d_dot(rows[0], axes[0]);
    vreal reciprocal = 1 / determinant;
    V4D_UNROLL(8)
    for (int a = 0; a < 3; a++) {
        rows[a] = v4d_scale(rows[a], reciprocal);
    }
    return determinant;
}

/// If an axis runs along z, y or x, in that order of preference, makes it the third. Two boxes that
/// stand on the same ground are then upright in one another's frames, which is the fast case.
V4D_INLINE void v4d_put_vertical_last(v4d_point3 axes[3]) {
    vreal best = v_splat(0);
    V4D_UNROLL(8)
    for (int a = 2; a >= 0; a--) {
        v4d_point3 axis = axes[a];
        vreal rank = v_select((axis.y == 0) & (axis.z == 0), v_splat(1), v_splat(0));
        rank = v_select((axis.x == 0) & (axis.z == 0), v_splat(2), rank);
        rank = v_select((axis.x == 0) & (axis.y == 0), v_splat(3), rank);
        axes[a] = v4d_choose(rank > best, axes[2], axis);
        axes[2] = v4d_choose(rank > best, axis, axes[2]);
        best = v_max(best, rank);
    }
}

/// 16-bit corners get float32's epsilon, because their own would allow errors of several percent.
V4D_INLINE real v4d_corner_epsilon(bool float64) {
    return float64 ? DBL_EPSILON : FLT_EPSILON;
}

/// A least-squares fit to corners in the order that v4d_find_corner_order gives. `ulps` is the
/// spacing of the input's numbers at the largest x, y and z.
V4D_INLINE v4d_fit v4d_fit_box(const v4d_point3 corners[8], v4d_point3 ulps) {
    // A Walsh-Hadamard transform: term 0 is the centre, terms 1, 2 and 4 are the axes, and the
    // other four are residuals, which are 0 for an exact parallelepiped.
    v4d_point3 terms[8];
    V4D_UNROLL(8)
    for (int i = 0; i < 8; i++) {
        terms[i] = v4d_scale(v4d_subtract(corners[i], corners[0]), v_splat(0.125));
    }
    V4D_UNROLL(8)
    for (int bit = 1; bit < 8; bit *= 2) {
        V4D_UNROLL(8)
        for (int i = 0; i < 8; i++) {
            if (i & bit) {
                v4d_point3 near = terms[i - bit];
                terms[i - bit] = v4d_add(terms[i], near);
                terms[i] = v4d_subtract(terms[i], near);
            }
        }
    }
    v4d_fit fit = {.box = {corners[0], {terms[0], {terms[1], terms[2], terms[4]}}, v_splat(0)}};
    v4d_point3 *axes = fit.box.shape.axes;
    const v4d_point3 residuals[4] = {terms[3], terms[5], terms[6], terms[7]};

    v4d_point3 rows[3];
    v4d_invert_axes(axes, rows);
    vreal distortion = v_splat(0);
    vreal shortest = v4d_dot(axes[0], axes[0]);
    vreal longest = shortest;
    vreal longest_row = v_splat(0);
    V4D_UNROLL(8)
    for (int a = 0; a < 3; a++) {
        // The root mean square height of the hull over this axis's two faces.
        vreal squares = v_splat(0);
        V4D_UNROLL(8)
        for (int k = 0; k < 4; k++) {
            squares += v4d_dot(rows[a], residuals[k]) * v4d_dot(rows[a], residuals[k]);
        }
        distortion += v_sqrt(squares * (1.0 / 3));
        shortest = v_min(shortest, v4d_dot(axes[a], axes[a]));
        longest = v_max(longest, v4d_dot(axes[a], axes[a]));
        longest_row = v_max(longest_row, v4d_dot(rows[a], rows[a]));
    }
    vmask rounded = v_splat(0) == 0;
    V4D_UNROLL(8)
    for (int k = 0; k < 4; k++) {
        v4d_point3 size = v4d_magnitudes(residuals[k]);
        rounded &= (size.x <= ulps.x) & (size.y <= ulps.y) & (size.z <= ulps.z);
    }

    // A pair's IoU is off by at most the sum of the two distortions, so each box may use under half
    // of the promised error. That is 1e-5, or 4 ulp / shortest edge if rounding caused the
    // distortion. `shortest` is the square of half that edge.
    vreal ulp = v4d_largest_magnitude(ulps);
    vmask accurate = (distortion < 4e-6) | (rounded & (distortion * v_sqrt(shortest) < 0.9 * ulp));
    // Products of a few lengths must not overflow, and shear must not make the volume mere noise.
    vmask well_scaled = (shortest > 1e-80) & (longest < 1e80) & (longest_row * shortest < 1e12);
    fit.in_order = well_scaled & (distortion < 0.1);
    fit.box.distortion = v_select(accurate & fit.in_order, distortion, v_splat(V4D_NO_FIT));
    fit.flat =
        rounded & ((v4d_largest_magnitude(axes[0]) == 0) | (v4d_largest_magnitude(axes[1]) == 0) |
                   (v4d_largest_magnitude(axes[2]) == 0));
    v4d_put_vertical_last(axes);
    return fit;
}

typedef struct v4d_fitted_overlap {
    vreal ios; ///< the intersection over the smaller box
    vreal volume, iou, iof;
    vmask needs_hulls; ///< lanes in which the fits are not accurate enough
    vmask concentric;  ///< lanes in which the two boxes may be identical
} v4d_fitted_overlap;

V4D_INLINE v4d_point3 v4d_transform(const v4d_point3 rows[3], v4d_point3 point) {
    return (v4d_point3){v4d_dot(rows[0], point), v4d_dot(rows[1], point), v4d_dot(rows[2], point)};
}

V4D_INLINE vreal v4d_fitted_volume(const v4d_fitted_box *box) {
    const v4d_point3 *axes = box->shape.axes;
    return 8 * v_abs(v4d_dot(v4d_cross(axes[0], axes[1]), axes[2]));
}

V4D_INLINE vreal v4d_fitted_size(const v4d_fitted_box *box) {
    const v4d_point3 *axes = box->shape.axes;
    return 2 * v_max(v_max(v4d_largest_magnitude(axes[0]), v4d_largest_magnitude(axes[1])),
                     v4d_largest_magnitude(axes[2]));
}

V4D_INLINE vreal v4d_fitted_aspect(const v4d_fitted_box *box) {
    vreal size = v4d_fitted_size(box);
    return size * size * size / v4d_fitted_volume(box);
}

V4D_INLINE v4d_point3 v4d_between_centres(const v4d_fitted_box *a, const v4d_fitted_box *b) {
    return v4d_add(v4d_subtract(b->anchor, a->anchor),
                   v4d_subtract(b->shape.centre, a->shape.centre));
}

/// Maps the larger box to the frame in which the smaller is the cube [-1, 1]^3. The intersection is
/// then accurate relative to the smaller box, and the arguments' order doesn't matter.
V4D_INLINE void v4d_larger_in_smaller(const v4d_fitted_box *a, const v4d_fitted_box *b,
                                      vmask a_smaller, v4d_parallelepiped *larger) {
    v4d_point3 frame[3];
    v4d_point3 rows[3];
    V4D_UNROLL(8)
    for (int k = 0; k < 3; k++) {
        frame[k] = v4d_choose(a_smaller, a->shape.axes[k], b->shape.axes[k]);
    }
    v4d_invert_axes(frame, rows);
    v4d_point3 offset = v4d_between_centres(a, b);
    larger->centre =
        v4d_transform(rows, v4d_scale(offset, v_select(a_smaller, v_splat(1), v_splat(-1))));
    V4D_UNROLL(8)
    for (int k = 0; k < 3; k++) {
        larger->axes[k] =
            v4d_transform(rows, v4d_choose(a_smaller, b->shape.axes[k], a->shape.axes[k]));
    }
}

/// The error of v4d_parallelepiped_overlap grows with the axes. Up to this length it is under 1e-7.
V4D_INLINE vmask v4d_is_too_long(const v4d_parallelepiped *p) {
    return v_max(v_max(v4d_largest_magnitude(p->axes[0]), v4d_largest_magnitude(p->axes[1])),
                 v4d_largest_magnitude(p->axes[2])) > 1e7;
}

/// In the given lanes, moves distant faces closer to the cube, without changing the overlap.
V4D_INLINE void v4d_crop_to_cube(v4d_parallelepiped *p, vmask lanes) {
    v4d_point3 rows[3];
    v4d_invert_axes(p->axes, rows);
    v4d_point3 centre = {0};
    for (int a = 0; a < 3; a++) {
        // These are measured from the cube's centre, in units of this axis.
        const vreal middle = v4d_dot(rows[a], p->centre);
        const vreal radius = 2 * (v_abs(rows[a].x) + v_abs(rows[a].y) + v_abs(rows[a].z));
        const vreal low = v_clamp(middle - 1, radius);
        const vreal high = v_clamp(middle + 1, radius);
        centre = v4d_add(centre, v4d_scale(p->axes[a], 0.5 * (low + high)));
        p->axes[a] = v4d_choose(lanes, v4d_scale(p->axes[a], 0.5 * (high - low)), p->axes[a]);
    }
    p->centre = v4d_choose(lanes, centre, p->centre);
}

/// What is known about a pair before its intersection is computed.
typedef struct v4d_fitted_pair {
    vreal volume_a, volume_b;
    vmask overlapping;
    vmask tilted; ///< overlapping, and with no common vertical
    vmask needs_hulls, concentric;
} v4d_fitted_pair;

/// The first step of v4d_overlap_fitted_boxes. It sets `ios` for all but the tilted lanes. For
/// those, the caller gets it from v4d_parallelepiped_overlap of `larger`.
V4D_INLINE void v4d_classify_fitted_pair(const v4d_fitted_box *a, const v4d_fitted_box *b,
                                         v4d_fitted_pair *pair, v4d_parallelepiped *larger,
                                         vreal *ios) {
    pair->volume_a = v4d_fitted_volume(a);
    pair->volume_b = v4d_fitted_volume(b);
    v4d_larger_in_smaller(a, b, pair->volume_a <= pair->volume_b, larger);

    // A hull stays within 4 * distortion of its fit. Where the fits overlap by less than that, the
    // hulls may be apart, which must give exactly 0.
    vreal distortion = v_max(a->distortion, b->distortion);
    vreal aspect = v_max(v4d_fitted_aspect(a), v4d_fitted_aspect(b));
    v4d_separation separation =
        v4d_separate_from_cube(larger, v4d_contact_tolerance(aspect), 4 * distortion);
    vmask unfitted = distortion == V4D_NO_FIT;
    vmask upright = v4d_parallelepiped_upright(larger);
    pair->overlapping = ~(separation.nearly_apart | unfitted);
    pair->tilted = pair->overlapping & ~upright;
    pair->needs_hulls = unfitted | (separation.nearly_apart & ~separation.apart);
    if (v_any(pair->tilted) && v_any(pair->tilted & v4d_is_too_long(larger))) {
        // Cropping suffices if the smaller box is tiny, but not if it is very long and thin.
        v4d_crop_to_cube(larger, pair->tilted & v4d_is_too_long(larger));
        const vmask too_long = pair->tilted & v4d_is_too_long(larger);
        pair->overlapping &= ~too_long;
        pair->tilted &= ~too_long;
        pair->needs_hulls |= too_long;
    }
    pair->concentric =
        v4d_largest_magnitude(v4d_between_centres(a, b)) < 1e-12 * v4d_fitted_size(a);
    *ios = v_any(pair->overlapping & upright) ? v4d_upright_overlap(larger) : v_splat(0);
}

/// The last step of v4d_overlap_fitted_boxes.
V4D_INLINE v4d_fitted_overlap v4d_overlap_of_pair(const v4d_fitted_pair *pair, vreal ios) {
    const vreal zero = v_splat(0);
    vreal smaller = v_min(pair->volume_a, pair->volume_b);
    vreal larger = v_max(pair->volume_a, pair->volume_b);
    ios = v_min(ios, v_splat(1));
    vreal intersection = smaller * ios;
    return (v4d_fitted_overlap){
        .ios = v_select(pair->overlapping, ios, zero),
        .volume = v_select(pair->overlapping, intersection, zero),
        .iou =
            v_select(pair->overlapping, intersection / (larger + (smaller - intersection)), zero),
        .iof = v_select(pair->overlapping, intersection / pair->volume_a, zero),
        .needs_hulls = pair->needs_hulls,
        .concentric = pair->concentric,
    };
}

V4D_INLINE v4d_fitted_overlap v4d_overlap_fitted_boxes(const v4d_fitted_box *a,
                                                       const v4d_fitted_box *b) {
    v4d_fitted_pair pair;
    v4d_parallelepiped larger;
    vreal ios;
    v4d_classify_fitted_pair(a, b, &pair, &larger, &ios);
    if (v_any(pair.tilted)) {
        ios = v_select(pair.tilted, v4d_parallelepiped_overlap(&larger), ios);
    }
    return v4d_overlap_of_pair(&pair, ios);
}
