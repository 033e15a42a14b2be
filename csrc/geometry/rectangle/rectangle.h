// The IoU of two rotated boxes. rectangle_fields.h defines a box's normal form and a pair's pose.
#pragma once

#include "geometry/rectangle/parallelogram.h"
#include "geometry/rectangle/rectangle_fields.h"

#include <float.h>

#define V4D_RADIANS_PER_DEGREE 0.017453292519943295

/// Before v4d_normalise_rectangle, whole turns must be removed from any angle larger than this.
#define V4D_LARGEST_ANGLE 1e14

/// Evaluates Taylor series, which reach double precision for angles up to 45 degrees.
V4D_INLINE void v4d_small_sincos(vreal degrees, vreal *sine, vreal *cosine) {
    vreal x = degrees * V4D_RADIANS_PER_DEGREE;
    vreal square = x * x;
    vreal odd = v_splat(1);
    vreal even = v_splat(1);
    V4D_UNROLL(8)
    for (int n = 16; n > 0; n -= 2) {
        odd = 1 - odd * (square * (1.0 / (n * (n + 1))));
        even = 1 - even * (square * (1.0 / (n * (n - 1))));
    }
    *sine = x * odd;
    *cosine = even;
}

/// The number of quarter turns to subtract from an angle to bring it into (-45, 45].
V4D_INLINE vreal v4d_quarter_turns(vreal degrees) {
    vreal quarters = v_round(degrees * (1.0 / 90));
    quarters += v_select(degrees - 90 * quarters <= -45, v_splat(-1), v_splat(0));
    return quarters + v_select(degrees - 90 * quarters > 45, v_splat(1), v_splat(0));
}

V4D_INLINE vmask v4d_is_odd(vreal whole) {
    return 2 * v_round(0.5 * whole) != whole;
}

/// Does all of v4d_normalise_rectangle except the sine and cosine.
V4D_INLINE vmask v4d_reduce_rectangle(vreal box[V4D_RECTANGLE_FIELDS]) {
    vreal zero_if_finite = v_splat(0);
    for (int field = 0; field <= V4D_DEGREES; field++) {
        zero_if_finite += box[field] * 0;
    }
    vreal width = box[V4D_WIDTH];
    vreal height = box[V4D_HEIGHT];
    vmask valid =
        (zero_if_finite == 0) & (((width > 0) & (height > 0)) | ((width < 0) & (height < 0)));

    vreal quarters = v4d_quarter_turns(box[V4D_DEGREES]);
    vmask swapped = v4d_is_odd(quarters);
    box[V4D_DEGREES] -= 90 * quarters;
    box[V4D_WIDTH] = v_abs(v_select(swapped, height, width));
    box[V4D_HEIGHT] = v_abs(v_select(swapped, width, height));
    box[V4D_AREA] = width * height;
    return valid;
}

/// Puts a box's five numbers in normal form, fills in the other fields, and returns whether it has
/// an area. Quarter turns are removed exactly, so all ways to write one box give the same fields.
V4D_INLINE vmask v4d_normalise_rectangle(vreal box[V4D_RECTANGLE_FIELDS]) {
    vmask valid = v4d_reduce_rectangle(box);
    v4d_small_sincos(box[V4D_DEGREES], &box[V4D_SINE], &box[V4D_COSINE]);
    return valid;
}

/// What bounds are widened by. Rounding could otherwise collapse those of a small, distant box.
V4D_INLINE vreal v4d_bounds_margin(vreal position, vreal size) {
    return (size + v_abs(position)) * 1e-15 + DBL_MIN;
}

/// Half the size, along an axis, of the axis-aligned bounding box of a box in normal form.
V4D_INLINE vreal v4d_rectangle_radius(const vreal box[], int axis) {
    vreal radius = 0.5 * box[V4D_COSINE] * box[V4D_WIDTH + axis] +
                   0.5 * v_abs(box[V4D_SINE]) * box[V4D_HEIGHT - axis];
    return radius + v4d_bounds_margin(box[V4D_X + axis], radius);
}

/// The second box in the first one's frame, at twice the size so that no side needs halving.
V4D_INLINE void v4d_rectangle_pose(const vreal a[], const vreal b[], vreal pose[V4D_POSE_FIELDS]) {
    vreal dx = 2 * (b[V4D_X] - a[V4D_X]);
    vreal dy = 2 * (b[V4D_Y] - a[V4D_Y]);
    vmask parallel = a[V4D_DEGREES] == b[V4D_DEGREES];
    // The FMAs are explicit, or a compiler might fuse a different product in each inlined copy.
    vreal cosine = v_fma(a[V4D_COSINE], b[V4D_COSINE], a[V4D_SINE] * b[V4D_SINE]);
    vreal sine = v_fma(a[V4D_COSINE], b[V4D_SINE], -(a[V4D_SINE] * b[V4D_COSINE]));
    cosine = v_select(parallel, v_splat(1), cosine);
    sine = v_select(parallel, v_splat(0), sine);
    pose[V4D_HALF_X] = a[V4D_WIDTH];
    pose[V4D_HALF_Y] = a[V4D_HEIGHT];
    pose[V4D_CENTRE_X] = v_fma(dx, a[V4D_COSINE], -(dy * a[V4D_SINE]));
    pose[V4D_CENTRE_Y] = v_fma(dx, a[V4D_SINE], dy * a[V4D_COSINE]);
    pose[V4D_U_X] = b[V4D_WIDTH] * cosine;
    pose[V4D_U_Y] = -b[V4D_WIDTH] * sine;
    pose[V4D_V_X] = b[V4D_HEIGHT] * sine;
    pose[V4D_V_Y] = b[V4D_HEIGHT] * cosine;
    pose[V4D_FIRST_AREA] = a[V4D_AREA];
    pose[V4D_SECOND_AREA] = b[V4D_AREA];
}

/// Rounding in v4d_rectangle_pose changes the intersection by about 1e-16 * longest side^2. Returns
/// whether that is negligible compared with `area`, and the sides' products stay within range.
V4D_INLINE vmask v4d_pose_is_good_for(const vreal a[], const vreal b[], vreal area, real longest) {
    vreal side = v_max(v_max(a[V4D_WIDTH], a[V4D_HEIGHT]), v_max(b[V4D_WIDTH], b[V4D_HEIGHT]));
    return (side * side < 1e7 * area) & (side < longest) & (side > 1e-40);
}

/// Whether v4d_rectangle_pose is accurate for the IoU. Other pairs need v4d_extreme_rectangle_pose.
V4D_INLINE vmask v4d_ordinary_for_iou(const vreal a[], const vreal b[]) {
    return v4d_pose_is_good_for(a, b, v_max(a[V4D_AREA], b[V4D_AREA]), 1e50);
}

/// The same for the other modes and all gradients, which must be accurate relative to the smaller
/// box. Rounding in a gradient that is truly 0 must also not overflow float32. Other pairs need
/// v4d_extreme_rectangle_overlap and v4d_extreme_rectangle_gradients.
V4D_INLINE vmask v4d_ordinary_for_ios(const vreal a[], const vreal b[]) {
    return v4d_pose_is_good_for(a, b, v_min(a[V4D_AREA], b[V4D_AREA]), 1e20);
}

V4D_INLINE v4d_parallelogram v4d_pose_parallelogram(const vreal pose[V4D_POSE_FIELDS]) {
    return (v4d_parallelogram){
        .centre = {pose[V4D_CENTRE_X], pose[V4D_CENTRE_Y]},
        .u = {pose[V4D_U_X], pose[V4D_U_Y]},
        .v = {pose[V4D_V_X], pose[V4D_V_Y]},
    };
}

/// The intersection over the union (IoU), and the intersection over the smaller box (IoS).
typedef struct v4d_ratios {
    vreal iou, ios;
} v4d_ratios;

/// `area` is the area of the intersection in the pose's frame.
V4D_INLINE v4d_ratios v4d_pose_ratios(const vreal pose[V4D_POSE_FIELDS], vreal area) {
    vreal smaller = v_min(pose[V4D_FIRST_AREA], pose[V4D_SECOND_AREA]);
    vreal larger = v_max(pose[V4D_FIRST_AREA], pose[V4D_SECOND_AREA]);
    vreal intersection = v_min(0.25 * area, smaller);
    v4d_ratios ratios = {intersection / (larger + (smaller - intersection)),
                         intersection / v_max(smaller, v_splat(DBL_MIN))};
    // Separate boxes get rounding noise instead of 0, so tiny results need a separating-axis test.
    vmask tiny = intersection < 1e-7 * larger;
    if (!v_any(tiny)) {
        return ratios;
    }
    v4d_point2 half = {pose[V4D_HALF_X], pose[V4D_HALF_Y]};
    v4d_parallelogram other = v4d_pose_parallelogram(pose);
    vreal side = v_max(v_max(half.x, half.y), v_max(v_abs(other.u.x) + v_abs(other.u.y),
                                                    v_abs(other.v.x) + v_abs(other.v.y)));
    vmask apart = v4d_parallelogram_apart(other, half, v4d_contact_tolerance(side * side / larger));
    return (v4d_ratios){v_select(tiny & apart, v_splat(0), ratios.iou),
                        v_select(tiny & apart, v_splat(0), ratios.ios)};
}
