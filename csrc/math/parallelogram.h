// The area that a parallelogram shares with an axis-aligned rectangle.
//
// Clamping x and y to the rectangle maps the parallelogram's boundary to the boundary of the
// intersection, plus stretches that enclose nothing. So the area is the integral of
// clamp(x) d clamp(y) along the four edges. That is continuous in every input: edges that touch or
// coincide are no special case.
#ifndef V4D_MATH_PARALLELOGRAM_H
#define V4D_MATH_PARALLELOGRAM_H

#include "math/lanes.h"

typedef struct v4d_point2 {
    vreal x, y;
} v4d_point2;

/// The points centre + s u + t v for s and t in [-1, 1].
typedef struct v4d_parallelogram {
    v4d_point2 centre, u, v;
} v4d_parallelogram;

/// Shapes that overlap by less than this share of their extent only touch: the rest is rounding.
#define V4D_TOUCHING 1e-14

/// Whether a line separates the parallelogram from the rectangle [-half, half].
V4D_INLINE vmask v4d_parallelogram_apart(v4d_parallelogram p, v4d_point2 half) {
    const real shrink = 1 - V4D_TOUCHING;
    vreal span = v_abs(p.u.x * p.v.y - p.u.y * p.v.x);
    return (v_abs(p.centre.x) > shrink * (half.x + v_abs(p.u.x) + v_abs(p.v.x))) |
           (v_abs(p.centre.y) > shrink * (half.y + v_abs(p.u.y) + v_abs(p.v.y))) |
           (v_abs(p.centre.x * p.u.y - p.centre.y * p.u.x) >
            shrink * (span + half.x * v_abs(p.u.y) + half.y * v_abs(p.u.x))) |
           (v_abs(p.centre.x * p.v.y - p.centre.y * p.v.x) >
            shrink * (span + half.x * v_abs(p.v.y) + half.y * v_abs(p.v.x)));
}

/// Twice the integral of clamp(x) d clamp(y) from one point to another. `slope` is dx / dy.
V4D_INLINE vreal v4d_edge_integral(v4d_point2 from, v4d_point2 to, vreal slope, v4d_point2 half) {
    vreal y0 = v_clamp(from.y, half.y);
    vreal y1 = v_clamp(to.y, half.y);
    vreal x0 = from.x + (y0 - from.y) * slope;
    vreal x1 = to.x + (y1 - to.y) * slope;
    vreal c0 = v_clamp(x0, half.x);
    vreal c1 = v_clamp(x1, half.x);
    // The share of the edge on which x isn't clamped. It stays in [0, 1] however short the edge.
    vreal within = v_abs(c1 - c0) / (v_abs(x1 - x0) + V4D_TINY);
    return (y1 - y0) * (c0 + c1 + within * ((x0 - c0) + (x1 - c1)));
}

/// The shared area. Lengths are to be below 1e60, and the rectangle's area above 1e-100.
V4D_INLINE vreal v4d_parallelogram_overlap(v4d_parallelogram p, v4d_point2 half) {
    v4d_point2 low = {p.centre.x - p.v.x, p.centre.y - p.v.y};
    v4d_point2 high = {p.centre.x + p.v.x, p.centre.y + p.v.y};
    v4d_point2 a = {low.x - p.u.x, low.y - p.u.y};
    v4d_point2 b = {low.x + p.u.x, low.y + p.u.y};
    v4d_point2 c = {high.x + p.u.x, high.y + p.u.y};
    v4d_point2 d = {high.x - p.u.x, high.y - p.u.y};
    vreal slope_u = p.u.x * v_safe_reciprocal(p.u.y);
    vreal slope_v = p.v.x * v_safe_reciprocal(p.v.y);
    vreal twice = v4d_edge_integral(a, b, slope_u, half) + v4d_edge_integral(c, d, slope_u, half) +
                  (v4d_edge_integral(b, c, slope_v, half) + v4d_edge_integral(d, a, slope_v, half));
    return 0.5 * v_abs(twice);
}

#endif
