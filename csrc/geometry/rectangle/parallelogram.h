// The area of the intersection of a parallelogram and an axis-aligned rectangle.
//
// Clamping x and y to the rectangle maps the parallelogram's boundary to the boundary of the
// intersection, plus segments that enclose nothing. So the area is the integral of
// clamp(x) d clamp(y) along the four edges. That is continuous in every input, so edges that touch
// or coincide are no special case.
#pragma once

#include "simd/lanes.h"

typedef struct v4d_point2 {
    vreal x, y;
} v4d_point2;

/// The points centre + s u + t v for s and t in [-1, 1].
typedef struct v4d_parallelogram {
    v4d_point2 centre, u, v;
} v4d_parallelogram;

/// Shapes that overlap by less than this fraction of their extent count as only touching. It covers
/// the rounding error, which grows with their aspect ratio.
V4D_INLINE vreal v4d_contact_tolerance(vreal aspect) {
    return v_min(1e-14 + 2e-15 * aspect, v_splat(1e-7));
}

/// Whether a line separates the parallelogram from the rectangle [-half, half], or they only touch.
V4D_INLINE vmask v4d_parallelogram_apart(v4d_parallelogram p, v4d_point2 half, vreal tolerance) {
    vreal shrink = 1 - tolerance;
    vreal span = v_abs(p.u.x * p.v.y - p.u.y * p.v.x);
    return (v_abs(p.centre.x) > shrink * (half.x + v_abs(p.u.x) + v_abs(p.v.x))) |
           (v_abs(p.centre.y) > shrink * (half.y + v_abs(p.u.y) + v_abs(p.v.y))) |
           (v_abs(p.centre.x * p.u.y - p.centre.y * p.u.x) >
            shrink * (span + half.x * v_abs(p.u.y) + half.y * v_abs(p.u.x))) |
           (v_abs(p.centre.x * p.v.y - p.centre.y * p.v.x) >
            shrink * (span + half.x * v_abs(p.v.y) + half.y * v_abs(p.v.x)));
}

/// An edge that has been cut to the rectangle's range of y.
typedef struct v4d_span {
    vreal x0, x1, rise;
} v4d_span;

/// `slope` is dx / dy.
V4D_INLINE v4d_span v4d_cut_to_height(v4d_point2 from, v4d_point2 to, vreal slope, vreal half_y) {
    vreal y0 = v_clamp(from.y, half_y);
    vreal y1 = v_clamp(to.y, half_y);
    return (v4d_span){from.x + (y0 - from.y) * slope, to.x + (y1 - to.y) * slope, y1 - y0};
}

/// The first step of v4d_parallelogram_overlap, which cuts the four edges.
V4D_INLINE void v4d_parallelogram_spans(v4d_parallelogram p, vreal half_y, v4d_span spans[4]) {
    v4d_point2 low = {p.centre.x - p.v.x, p.centre.y - p.v.y};
    v4d_point2 high = {p.centre.x + p.v.x, p.centre.y + p.v.y};
    v4d_point2 a = {low.x - p.u.x, low.y - p.u.y};
    v4d_point2 b = {low.x + p.u.x, low.y + p.u.y};
    v4d_point2 c = {high.x + p.u.x, high.y + p.u.y};
    v4d_point2 d = {high.x - p.u.x, high.y - p.u.y};
    vreal slope_u = v_safe_quotient(p.u.x, p.u.y);
    vreal slope_v = v_safe_quotient(p.v.x, p.v.y);
    spans[0] = v4d_cut_to_height(a, b, slope_u, half_y);
    spans[1] = v4d_cut_to_height(b, c, slope_v, half_y);
    spans[2] = v4d_cut_to_height(c, d, slope_u, half_y);
    spans[3] = v4d_cut_to_height(d, a, slope_v, half_y);
}

/// The second step, which integrates clamp(x) dy along the spans.
V4D_INLINE vreal v4d_area_within_spans(const v4d_span spans[4], vreal half_x) {
    vreal twice = v_splat(0);
    V4D_UNROLL(4)
    for (int k = 0; k < 4; k++) {
        v4d_span s = spans[k];
        vreal c0 = v_clamp(s.x0, half_x);
        vreal c1 = v_clamp(s.x1, half_x);
        // The fraction of the span where x isn't clamped. It is in [0, 1] even for a tiny span.
        vreal within = v_abs(c1 - c0) / (v_abs(s.x1 - s.x0) + V4D_TINY);
        twice += s.rise * (c0 + c1 + within * ((s.x0 + s.x1) - (c0 + c1)));
    }
    return 0.5 * v_abs(twice);
}

/// The intersection's area. Lengths must be below 1e60, and the rectangle's area above 1e-100.
V4D_INLINE vreal v4d_parallelogram_overlap(v4d_parallelogram p, v4d_point2 half) {
    v4d_span spans[4];
    v4d_parallelogram_spans(p, half.y, spans);
    return v4d_area_within_spans(spans, half.x);
}
