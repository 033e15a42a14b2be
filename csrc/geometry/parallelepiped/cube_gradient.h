// The cube's affine gradient (see affine_gradient.h) of its intersection with three slabs. It
// consists of the area and the first moments of the part of each face that lies within the slabs.
//
// On a face with coordinates (s, t), each slab is a band between two lines t = a + b s, and so is
// the face itself. The moments are integrals along those eight lines, over the segment of each that
// lies in all other bands, so no polygon is built. A crossing is computed once for both lines, from
// differences, which keep their relative accuracy. So coinciding lines split a segment exactly.
#pragma once

#include "geometry/affine_gradient.h"

enum { V4D_BANDS = 4 };

typedef struct v4d_face_line {
    vreal height;     ///< at s = 0
    vreal begin, end; ///< the range of s in which it bounds the polygon
} v4d_face_line;

V4D_INLINE void v4d_keep_between(v4d_face_line *line, vreal one, vreal other) {
    line->begin = v_max(line->begin, v_min(one, other));
    line->end = v_min(line->end, v_max(one, other));
}

/// Limits each line of two bands to the other band. `inverse_gap` is 1 / (b's slope - a's).
V4D_INLINE void v4d_cross_bands(v4d_face_line a[2], v4d_face_line b[2], vreal inverse_gap) {
    vreal crossings[2][2];
    for (int i = 0; i < 2; i++) {
        for (int j = 0; j < 2; j++) {
            crossings[i][j] = (a[i].height - b[j].height) * inverse_gap;
        }
    }
    for (int i = 0; i < 2; i++) {
        v4d_keep_between(&a[i], crossings[i][0], crossings[i][1]);
        v4d_keep_between(&b[i], crossings[0][i], crossings[1][i]);
    }
}

/// The integrals of 1, s and t, times 2, 6 and 6.
typedef struct v4d_moments {
    vreal area, s, t;
} v4d_moments;

V4D_INLINE void v4d_add_under_line(v4d_moments *sum, v4d_face_line line, vreal slope, real sign) {
    const vreal one = v_splat(1);
    vreal s0 = v_min(line.begin, one);
    vreal s1 = v_max(line.end, s0);
    // A steep line's heights are mostly rounding error, but its range of s is equally small.
    vreal t0 = v_clamp(line.height + slope * s0, one);
    vreal t1 = v_clamp(line.height + slope * s1, one);
    vreal width = sign * (s1 - s0);
    sum->area += width * (t0 + t1);
    sum->s += width * ((s0 + s1) * (t0 + t1) + s0 * t0 + s1 * t1);
    sum->t += width * (t0 * (t0 + t1) + t1 * t1);
}

/// What the two faces across one axis have in common.
typedef struct v4d_face_bands {
    vreal slopes[V4D_BANDS], inverse_gap[V4D_BANDS][V4D_BANDS];
    vreal rates[3], variations[3]; ///< each slab's dt per unit of its function, and range on a face
} v4d_face_bands;

/// Sets up the bands of the first n slabs, for faces that span the cube's axes s and t.
V4D_INLINE void v4d_plan_bands(int n, const v4d_affine *slabs, int s, int t,
                               v4d_face_bands *bands) {
    for (int i = 0; i < n; i++) {
        bands->rates[i] = v_safe_reciprocal(slabs->at[i][t]);
        bands->slopes[i] = -slabs->at[i][s] * bands->rates[i];
        bands->variations[i] = v_abs(slabs->at[i][s]) + v_abs(slabs->at[i][t]);
    }
    bands->slopes[n] = v_splat(0);
    V4D_UNROLL(3)
    for (int j = 1; j <= n; j++) {
        V4D_UNROLL(3)
        for (int i = 0; i < j; i++) {
            bands->inverse_gap[i][j] = v_safe_reciprocal(bands->slopes[j] - bands->slopes[i]);
        }
    }
}

V4D_INLINE v4d_moments v4d_face_moments(int n, const v4d_affine *slabs, const v4d_face_bands *bands,
                                        int axis, real side, vreal tolerance) {
    const vreal one = v_splat(1);
    vreal weight = one;
    v4d_face_line lines[V4D_BANDS][2];
    lines[n][0] = (v4d_face_line){-one, -one, one};
    lines[n][1] = (v4d_face_line){one, -one, one};
    V4D_UNROLL(3)
    for (int i = 0; i < n; i++) {
        vreal middle = slabs->at[i][V4D_CONSTANT] + side * slabs->at[i][axis];
        vmask in_plane = v4d_side_in_plane(middle, bands->variations[i], tolerance);
        weight = v_select(in_plane, v_splat(0.5), weight);
        middle = v_select(in_plane, v_splat(0), middle);
        vreal from = (-1 - middle) * bands->rates[i];
        vreal to = (1 - middle) * bands->rates[i];
        lines[i][0] = (v4d_face_line){v_min(from, to), -one, one};
        lines[i][1] = (v4d_face_line){v_max(from, to), -one, one};
    }
    V4D_UNROLL(3)
    for (int j = 1; j <= n; j++) {
        V4D_UNROLL(3)
        for (int i = 0; i < j; i++) {
            v4d_cross_bands(lines[i], lines[j], bands->inverse_gap[i][j]);
        }
    }
    v4d_moments sum = {0};
    V4D_UNROLL(4)
    for (int i = 0; i <= n; i++) {
        v4d_add_under_line(&sum, lines[i][0], bands->slopes[i], -1);
        v4d_add_under_line(&sum, lines[i][1], bands->slopes[i], 1);
    }
    return (v4d_moments){weight * sum.area, weight * sum.s, weight * sum.t};
}

V4D_INLINE v4d_affine_gradient v4d_cube_gradient(const v4d_affine *slabs, vreal tolerance) {
    v4d_face_bands bands[3];
    for (int k = 0; k < 3; k++) {
        v4d_plan_bands(3, slabs, (k + 1) % 3, (k + 2) % 3, &bands[k]);
    }
    v4d_moments faces[6];
    V4D_UNROLL(1)
    for (int face = 0; face < 6; face++) {
        faces[face] =
            v4d_face_moments(3, slabs, &bands[face % 3], face % 3, face < 3 ? 1 : -1, tolerance);
    }
    v4d_affine_gradient by_affine;
    for (int k = 0; k < 3; k++) {
        // The cube's volume is 8.
        by_affine.at[k][V4D_CONSTANT] = (faces[k].area - faces[k + 3].area) * (1.0 / 16);
        by_affine.at[k][k] = (faces[k].area + faces[k + 3].area) * (1.0 / 16);
        by_affine.at[k][(k + 1) % 3] = (faces[k].s - faces[k + 3].s) * (1.0 / 48);
        by_affine.at[k][(k + 2) % 3] = (faces[k].t - faces[k + 3].t) * (1.0 / 48);
    }
    return by_affine;
}

/// v4d_cube_gradient for a third slab that bounds only z, and two that bound only x and y.
V4D_INLINE v4d_affine_gradient v4d_prism_gradient(const v4d_affine *slabs, vreal tolerance) {
    const vreal one = v_splat(1);
    const vreal zero = v_splat(0);
    const vreal offset = slabs->at[2][V4D_CONSTANT];
    const vreal rate = v_safe_reciprocal(slabs->at[2][2]);
    const vreal from = v_clamp((-1 - offset) * rate, one);
    const vreal to = v_clamp((1 - offset) * rate, one);
    vreal weights[2];
    V4D_UNROLL(2)
    for (int top = 0; top < 2; top++) {
        vreal middle = top ? offset + slabs->at[2][2] : offset - slabs->at[2][2];
        weights[top] = v_select(v4d_side_in_plane(middle, zero, tolerance), v_splat(0.5),
                                v_select(v_abs(middle) < 1, one, zero));
    }
    v4d_face_bands bands;
    v4d_plan_bands(2, slabs, 0, 1, &bands);
    const v4d_moments base = v4d_face_moments(2, slabs, &bands, 2, 0, zero);
    const v4d_affine_gradient sides = v4d_square_gradient(slabs, tolerance);
    const vreal height = 0.5 * v_abs(to - from);
    v4d_affine_gradient by_affine;
    V4D_UNROLL(2)
    for (int k = 0; k < 2; k++) {
        by_affine.at[k][0] = height * sides.at[k][0];
        by_affine.at[k][1] = height * sides.at[k][1];
        by_affine.at[k][V4D_CONSTANT] = height * sides.at[k][V4D_CONSTANT];
        by_affine.at[k][2] = 0.5 * (from + to) * by_affine.at[k][V4D_CONSTANT];
    }
    by_affine.at[2][0] = (weights[1] - weights[0]) * base.s * (1.0 / 48);
    by_affine.at[2][1] = (weights[1] - weights[0]) * base.t * (1.0 / 48);
    by_affine.at[2][2] = (weights[1] + weights[0]) * base.area * (1.0 / 16);
    by_affine.at[2][V4D_CONSTANT] = (weights[1] - weights[0]) * base.area * (1.0 / 16);
    return by_affine;
}
