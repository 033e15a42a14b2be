// The pose for the IoU of very thin boxes, and of boxes near the ends of double's range. Each axis
// is scaled by a power of two that makes the longer box about square.
#include "geometry/rectangle/rectangle_offset.h"

#include <math.h>
#include <stdbool.h>
#include <string.h>

/// side * factor * 2^exponent, with no overflow or underflow on the way.
static V4D_SCALAR double scaled_product(double side, double factor, int exponent) {
    int side_exponent = 0;
    double mantissa = frexp(side, &side_exponent);
    return ldexp(mantissa * factor, side_exponent + exponent);
}

static V4D_SCALAR void pose_in_first(const double a[], const double b[],
                                     double pose[V4D_POSE_FIELDS]) {
    int shift_x = -ilogb(a[V4D_WIDTH]);
    int shift_y = -ilogb(a[V4D_HEIGHT]);
    pose[V4D_HALF_X] = ldexp(a[V4D_WIDTH], shift_x);
    pose[V4D_HALF_Y] = ldexp(a[V4D_HEIGHT], shift_y);
    pose[V4D_FIRST_AREA] = pose[V4D_HALF_X] * pose[V4D_HALF_Y];
    int height_exponent = 0;
    double height = frexp(b[V4D_HEIGHT], &height_exponent);
    pose[V4D_SECOND_AREA] =
        scaled_product(b[V4D_WIDTH], height, height_exponent + shift_x + shift_y);

    ddouble offset[2];
    const int shift = offset_in_first(a, b, offset);
    pose[V4D_CENTRE_X] = ldexp(offset[0].high, shift_x - shift + 1);
    pose[V4D_CENTRE_Y] = ldexp(offset[1].high, shift_y - shift + 1);

    double turn_sine = 0;
    double turn_cosine = 0;
    relative_turn(a, b, &turn_sine, &turn_cosine);
    pose[V4D_U_X] = scaled_product(b[V4D_WIDTH], turn_cosine, shift_x);
    pose[V4D_U_Y] = scaled_product(b[V4D_WIDTH], -turn_sine, shift_y);
    pose[V4D_V_X] = scaled_product(b[V4D_HEIGHT], turn_sine, shift_x);
    pose[V4D_V_Y] = scaled_product(b[V4D_HEIGHT], turn_cosine, shift_y);
}

V4D_SCALAR void v4d_extreme_rectangle_pose(const double a[V4D_EXACT_FIELDS],
                                           const double b[V4D_EXACT_FIELDS],
                                           double pose[V4D_POSE_FIELDS]) {
    const bool swap = longer_side(b) > longer_side(a);
    pose_in_first(swap ? b : a, swap ? a : b, pose);
    // With values this large the IoU is negligible, so the pose becomes one of two separate boxes.
    for (int field = 0; field < V4D_POSE_FIELDS; field++) {
        if (!(fabs(pose[field]) < 1e60)) {
            memset(pose, 0, V4D_POSE_FIELDS * sizeof(double));
            pose[V4D_HALF_X] = pose[V4D_HALF_Y] = pose[V4D_FIRST_AREA] = 1;
            pose[V4D_CENTRE_X] = 2;
        }
    }
}

V4D_SCALAR v4d_placement2 v4d_place_exactly(const double a[V4D_EXACT_FIELDS],
                                            const double b[V4D_EXACT_FIELDS]) {
    ddouble offset[2];
    const int shift = offset_in_first(a, b, offset);
    v4d_placement2 place = {ldexp(offset[0].high, -shift), ldexp(offset[1].high, -shift), 0, 0};
    relative_turn(a, b, &place.sine, &place.cosine);
    return place;
}
