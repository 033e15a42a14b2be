// Rotated boxes and their pairs are arrays of numbers, so that a loop can move them between
// records in memory and lanes of vectors.
#pragma once

#include "runtime/portable.h"
#include "vis4d_ops.h"

#include <math.h>
#include <stdbool.h>

/// A box in normal form: positive sides, and an angle in (-45, 45].
enum v4d_rectangle_field {
    V4D_X,
    V4D_Y,
    V4D_WIDTH,
    V4D_HEIGHT,
    V4D_DEGREES,
    V4D_AREA,
    V4D_SINE,
    V4D_COSINE,
    V4D_RECTANGLE_FIELDS,
};

/// The caller gives a box as this many numbers, which are its first fields.
enum { V4D_RECTANGLE_NUMBERS = V4D_DEGREES + 1 };

V4D_PORTABLE bool v4d_is_smaller(const double *a, const double *b) {
    return a[V4D_AREA] < b[V4D_AREA];
}

/// Converts an intersection over the smaller box (IoS) to an area, or with `over_first` to an IoF.
V4D_PORTABLE double v4d_convert_ios(const double *a, const double *b, double ios, bool over_first) {
    const double *smaller = v4d_is_smaller(b, a) ? b : a;
    double factor = smaller[V4D_AREA];
    if (over_first) {
        factor = smaller == a
                     ? 1
                     : fmin(b[V4D_WIDTH] / a[V4D_WIDTH] * (b[V4D_HEIGHT] / a[V4D_HEIGHT]), 1.0);
    }
    return ios > 0 ? ios * factor : 0;
}

/// A pose is a pair in a frame where one box is the rectangle [-half, half] and the other is a
/// parallelogram. The two area fields hold a quarter of the areas in that frame.
enum v4d_pose_field {
    V4D_HALF_X,
    V4D_HALF_Y,
    V4D_CENTRE_X,
    V4D_CENTRE_Y,
    V4D_U_X,
    V4D_U_Y,
    V4D_V_X,
    V4D_V_Y,
    V4D_FIRST_AREA,
    V4D_SECOND_AREA,
    V4D_POSE_FIELDS,
};

/// The pose for the IoU of very thin boxes, or of boxes near the ends of double's range.
V4D_SCALAR void v4d_extreme_rectangle_pose(const double a[V4D_RECTANGLE_FIELDS],
                                           const double b[V4D_RECTANGLE_FIELDS],
                                           double pose[V4D_POSE_FIELDS]);

/// Stored in place of the IoS of a pair that needs the next two functions.
#define V4D_EXTREME_PAIR (-1.0)

/// The IoF or the intersection area of boxes of any two sizes and aspect ratios.
V4D_SCALAR double v4d_extreme_rectangle_overlap(const double a[V4D_RECTANGLE_FIELDS],
                                                const double b[V4D_RECTANGLE_FIELDS],
                                                v4d_overlap_mode mode);

/// The gradients of such a pair's result for both boxes in normal form, times `grad_result`.
V4D_SCALAR void v4d_extreme_rectangle_gradients(const double a[V4D_RECTANGLE_FIELDS],
                                                const double b[V4D_RECTANGLE_FIELDS],
                                                v4d_overlap_mode mode, double grad_result,
                                                double gradients[2][V4D_RECTANGLE_NUMBERS]);
