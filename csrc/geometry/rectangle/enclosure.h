// The area of the convex hull of two rectangles, for GIoU, and its gradients.
//
// As a direction turns through a full circle, it passes the eight normals of the rectangles' sides,
// which alternate between the two. At each normal, the rectangle that reaches farther "leads", and
// supplies the hull's boundary. Where the lead changes between two normals, the hull has a bridge
// from a corner of one to a corner of the other. So the area is a sum of fixed terms, weighted by
// the eight leads, and needs no sorting. At a tie either lead gives the same area. It is taken as
// 1/2 there, which puts the gradient between the two one-sided derivatives.
#pragma once

#include "geometry/rectangle/rectangle.h"

/// Two rectangles in the frame of the first. Their sides may be 0.
typedef struct v4d_placed_pair {
    vreal sides[2][2];
    v4d_point2 offset;
    vreal sine, cosine; ///< of the angle from the first to the second
} v4d_placed_pair;

V4D_INLINE vreal v4d_cross2(v4d_point2 a, v4d_point2 b) {
    return a.x * b.y - a.y * b.x;
}

V4D_INLINE vreal v4d_dot2(v4d_point2 a, v4d_point2 b) {
    return a.x * b.x + a.y * b.y;
}

/// The pair, with each axis scaled so that all lengths are at most about 1. Ratios of areas don't
/// change, nothing overflows, and two needles that lie along one another become two fat shapes.
typedef struct v4d_enclosure {
    v4d_point2 scale;
    /// The second rectangle's axes: p is the one that points into the first quadrant, and r
    /// follows.
    vmask p_is_width;
    v4d_point2 unit_p, unit_r; ///< before scaling
    vreal half_p, half_r;      ///< before scaling
    v4d_point2 corner, centre, p, r;
    /// Whether the second rectangle leads at +x, +p, +y, +r, -x, -p, -y and -r.
    vreal leads[8];
    vreal areas[2], hull;
} v4d_enclosure;

/// The signs of the corner that reaches farthest between normals `k` and `k + 1`.
V4D_INLINE real v4d_first_sign(int k, int axis) {
    return (k + 2 * !axis) % 8 < 4 ? 1 : -1;
}

V4D_INLINE real v4d_second_sign(int k, int axis) {
    return v4d_first_sign(k + 7, axis);
}

V4D_INLINE v4d_point2 v4d_first_corner(const v4d_enclosure *e, int k) {
    return (v4d_point2){v4d_first_sign(k, 0) * e->corner.x, v4d_first_sign(k, 1) * e->corner.y};
}

/// Relative to the second rectangle's centre.
V4D_INLINE v4d_point2 v4d_second_corner(const v4d_enclosure *e, int k) {
    const real p = v4d_second_sign(k, 0);
    const real r = v4d_second_sign(k, 1);
    return (v4d_point2){p * e->p.x + r * e->r.x, p * e->p.y + r * e->r.y};
}

/// The first rectangle must have the longest side.
V4D_INLINE void v4d_scale_pair(const v4d_placed_pair *pair, v4d_enclosure *e) {
    const vmask width = e->p_is_width = pair->sine <= 0;
    const vreal sine = v_abs(pair->sine);
    e->unit_p =
        (v4d_point2){v_select(width, pair->cosine, sine), v_select(width, sine, pair->cosine)};
    e->unit_r = (v4d_point2){-e->unit_p.y, e->unit_p.x};
    e->half_p = 0.5 * v_select(width, pair->sides[1][0], pair->sides[1][1]);
    e->half_r = 0.5 * v_select(width, pair->sides[1][1], pair->sides[1][0]);
    const v4d_point2 p = {e->half_p * e->unit_p.x, e->half_p * e->unit_p.y};
    const v4d_point2 r = {e->half_r * e->unit_r.x, e->half_r * e->unit_r.y};
    const v4d_point2 corner = {0.5 * pair->sides[0][0], 0.5 * pair->sides[0][1]};
    const vreal least = v_splat(1e-300);
    e->scale.x = 1 / v_max(v_max(v_max(corner.x, least), v_abs(pair->offset.x)), p.x - r.x);
    e->scale.y = 1 / v_max(v_max(v_max(corner.y, least), v_abs(pair->offset.y)), p.y + r.y);
    e->corner = (v4d_point2){corner.x * e->scale.x, corner.y * e->scale.y};
    e->centre = (v4d_point2){pair->offset.x * e->scale.x, pair->offset.y * e->scale.y};
    e->p = (v4d_point2){p.x * e->scale.x, p.y * e->scale.y};
    e->r = (v4d_point2){r.x * e->scale.x, r.y * e->scale.y};
}

/// The sum of the second rectangle's sides that are on the hull.
V4D_INLINE v4d_point2 v4d_leading_sides(const v4d_enclosure *e) {
    const vreal along_r = 2 * (e->leads[1] - e->leads[5]);
    const vreal along_p = 2 * (e->leads[7] - e->leads[3]);
    return (v4d_point2){along_r * e->r.x + along_p * e->p.x, along_r * e->r.y + along_p * e->p.y};
}

/// The fraction of a rectangle's four sides that are on the hull.
V4D_INLINE vreal v4d_fraction_on_hull(const v4d_enclosure *e, int box) {
    const vreal *leads = e->leads + box;
    const vreal fraction = 0.25 * ((leads[0] + leads[2]) + (leads[4] + leads[6]));
    return box ? fraction : 1 - fraction;
}

V4D_INLINE void v4d_enclose(const v4d_placed_pair *pair, v4d_enclosure *e) {
    v4d_scale_pair(pair, e);
    const v4d_point2 normals[4] = {
        {v_splat(1), v_splat(0)},
        {e->unit_p.x * e->scale.y, e->unit_p.y * e->scale.x},
        {v_splat(0), v_splat(1)},
        {e->unit_r.x * e->scale.y, e->unit_r.y * e->scale.x},
    };
    V4D_UNROLL(4)
    for (int k = 0; k < 4; k++) {
        const v4d_point2 a = v4d_first_corner(e, k);
        const v4d_point2 b = v4d_second_corner(e, k);
        const v4d_point2 gap = {b.x - a.x, b.y - a.y};
        const vreal along[2] = {k == 0   ? gap.x
                                : k == 2 ? gap.y
                                         : v4d_dot2(normals[k], gap),
                                k == 0   ? e->centre.x
                                : k == 2 ? e->centre.y
                                         : v4d_dot2(normals[k], e->centre)};
        const vreal tie = 1e-14 * (v_abs(normals[k].x) + v_abs(normals[k].y));
        V4D_UNROLL(2)
        for (int back = 0; back < 2; back++) {
            const vreal lead = back ? along[0] - along[1] : along[0] + along[1];
            e->leads[k + 4 * back] =
                v_select(lead > tie, v_splat(1), v_select(lead < -tie, v_splat(0), v_splat(0.5)));
        }
    }
    e->areas[0] = 4 * e->corner.x * e->corner.y;
    e->areas[1] = 4 * v4d_cross2(e->p, e->r);
    // No term multiplies the centre by itself, so boxes that are far apart lose no digits.
    vreal twice = v4d_cross2(e->centre, v4d_leading_sides(e));
    V4D_UNROLL(8)
    for (int k = 0; k < 8; k++) {
        const v4d_point2 b = v4d_second_corner(e, k);
        const v4d_point2 end = {e->centre.x + b.x, e->centre.y + b.y};
        twice += (e->leads[(k + 1) % 8] - e->leads[k]) * v4d_cross2(v4d_first_corner(e, k), end);
    }
    e->hull = 0.5 * twice + v4d_fraction_on_hull(e, 0) * e->areas[0] +
              v4d_fraction_on_hull(e, 1) * e->areas[1];
}

/// A gradient with respect to a v4d_placed_pair. Moving or turning both rectangles changes nothing.
typedef struct v4d_placed_gradient {
    vreal sides[2][2];
    v4d_point2 offset;
    vreal turns[2]; ///< per radian, as each rectangle turns about its centre from x toward y
} v4d_placed_gradient;

/// The gradient of by_hull * hull + by_areas[0] * areas[0] + by_areas[1] * areas[1].
V4D_INLINE void v4d_differentiate_enclosure(const v4d_enclosure *e, vreal by_hull,
                                            const vreal by_areas[2], v4d_placed_gradient *result) {
    // These four are the derivatives of twice the hull's area, apart from its terms in `areas`.
    const v4d_point2 sides = v4d_leading_sides(e);
    const vreal along_r = 2 * (e->leads[1] - e->leads[5]);
    const vreal along_p = 2 * (e->leads[7] - e->leads[3]);
    v4d_point2 corner = {v_splat(0), v_splat(0)};
    v4d_point2 centre = {sides.y, -sides.x};
    v4d_point2 p = {-along_p * e->centre.y, along_p * e->centre.x};
    v4d_point2 r = {-along_r * e->centre.y, along_r * e->centre.x};
    V4D_UNROLL(8)
    for (int k = 0; k < 8; k++) {
        const vreal bridge = e->leads[(k + 1) % 8] - e->leads[k];
        const v4d_point2 a = v4d_first_corner(e, k);
        const v4d_point2 b = v4d_second_corner(e, k);
        corner.x += v4d_first_sign(k, 0) * bridge * (e->centre.y + b.y);
        corner.y -= v4d_first_sign(k, 1) * bridge * (e->centre.x + b.x);
        const v4d_point2 end = {-bridge * a.y, bridge * a.x};
        centre = (v4d_point2){centre.x + end.x, centre.y + end.y};
        p = (v4d_point2){p.x + v4d_second_sign(k, 0) * end.x, p.y + v4d_second_sign(k, 0) * end.y};
        r = (v4d_point2){r.x + v4d_second_sign(k, 1) * end.x, r.y + v4d_second_sign(k, 1) * end.y};
    }
    const vreal half = 0.5 * by_hull;
    const vreal first = 4 * (by_areas[0] + by_hull * v4d_fraction_on_hull(e, 0));
    const vreal second = 4 * (by_areas[1] + by_hull * v4d_fraction_on_hull(e, 1));
    result->sides[0][0] = 0.5 * e->scale.x * (half * corner.x + first * e->corner.y);
    result->sides[0][1] = 0.5 * e->scale.y * (half * corner.y + first * e->corner.x);
    result->offset = (v4d_point2){half * centre.x * e->scale.x, half * centre.y * e->scale.y};

    // Turning leaves a rectangle's own area alone, so that term goes only to the sides.
    p = (v4d_point2){half * p.x * e->scale.x, half * p.y * e->scale.y};
    r = (v4d_point2){half * r.x * e->scale.x, half * r.y * e->scale.y};
    const v4d_point2 area_by_p = {second * e->r.y * e->scale.x, -second * e->r.x * e->scale.y};
    const v4d_point2 area_by_r = {-second * e->p.y * e->scale.x, second * e->p.x * e->scale.y};
    const vreal by_p = 0.5 * (v4d_dot2(p, e->unit_p) + v4d_dot2(area_by_p, e->unit_p));
    const vreal by_r = 0.5 * (v4d_dot2(r, e->unit_r) + v4d_dot2(area_by_r, e->unit_r));
    result->sides[1][0] = v_select(e->p_is_width, by_p, by_r);
    result->sides[1][1] = v_select(e->p_is_width, by_r, by_p);
    result->turns[1] = e->half_p * v4d_dot2(p, e->unit_r) - e->half_r * v4d_dot2(r, e->unit_p);
    const v4d_point2 offset = {e->centre.x / e->scale.x, e->centre.y / e->scale.y};
    result->turns[0] = -result->turns[1] - v4d_cross2(offset, result->offset);
}
