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

/// The code for extreme pairs takes one more field. It is what V4D_DEGREES lost by rounding, if the
/// angle was given in radians.
enum { V4D_DEGREES_LOST = V4D_RECTANGLE_FIELDS, V4D_EXACT_FIELDS };

/// Returns that field, given the angle in radians and the box's V4D_DEGREES. It is 0 for 0 radians.
V4D_RARE double v4d_degrees_lost(double radians, double degrees);

/// Removes the quarter turns from any angle. `turned` is whether their number is odd.
V4D_RARE double v4d_reduce_large_radians(double radians, bool *turned);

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
V4D_SCALAR void v4d_extreme_rectangle_pose(const double a[V4D_EXACT_FIELDS],
                                           const double b[V4D_EXACT_FIELDS],
                                           double pose[V4D_POSE_FIELDS]);

/// The second box's centre and angle in the first one's frame.
typedef struct v4d_placement2 {
    double x, y, sine, cosine;
} v4d_placement2;

/// Accurate relative to the thinner side, whatever the aspect ratio. x and y may overflow for boxes
/// that are millions of lengths apart.
V4D_SCALAR v4d_placement2 v4d_place_exactly(const double a[V4D_EXACT_FIELDS],
                                            const double b[V4D_EXACT_FIELDS]);

/// Stored in place of the IoS of a pair that needs the next two functions.
#define V4D_EXTREME_PAIR (-1.0)

/// The IoF or the intersection area of boxes of any two sizes and aspect ratios.
V4D_RARE double v4d_extreme_rectangle_overlap(const double a[V4D_EXACT_FIELDS],
                                              const double b[V4D_EXACT_FIELDS],
                                              v4d_overlap_mode mode);

/// The gradients of such a pair's result for both boxes in normal form, times `grad_result`.
V4D_RARE void v4d_extreme_rectangle_gradients(const double a[V4D_EXACT_FIELDS],
                                              const double b[V4D_EXACT_FIELDS],
                                              v4d_overlap_mode mode, double grad_result,
                                              double gradients[2][V4D_RECTANGLE_NUMBERS]);

/// Two upright boxes whose heights overlap, for the two functions below.
typedef struct v4d_upright_pair {
    double footprints[2][V4D_EXACT_FIELDS];
    double heights[2], shared_height;
} v4d_upright_pair;

typedef struct v4d_upright_gradients {
    double footprints[2][V4D_RECTANGLE_NUMBERS];
    double shared, own[2], unit; ///< as in v4d_height_derivatives
} v4d_upright_gradients;

/// The IoU, the IoF or the intersection's volume, for upright boxes of any sizes.
V4D_SCALAR double v4d_extreme_upright_overlap(const v4d_upright_pair *pair, v4d_overlap_mode mode);

V4D_SCALAR void v4d_extreme_upright_gradients(const v4d_upright_pair *pair, v4d_overlap_mode mode,
                                              double grad_result, v4d_upright_gradients *result);
