// Reads a rotated box, or an upright box's footprint, from a row of any format, and writes its
// gradient back in that format's columns.
#pragma once

#include "geometry/box_format.h"
#include "geometry/rectangle/rectangle.h"

#define V4D_DEGREES_PER_RADIAN 57.29577951308232

/// Up to this many radians, the quarter turns can be subtracted exactly in three parts.
#define V4D_MODERATE_RADIANS 1e6

typedef struct v4d_footprint {
    /// The five numbers that v4d_normalise_rectangle takes, and room for its other fields.
    vreal rectangle[V4D_RECTANGLE_FIELDS];
    vreal z, z_size; ///< z points up
    vreal radians;   ///< the angle with the kernels' sign, or 0 in a format of degrees
    vmask turned;    ///< whether the two sides were swapped, to remove a quarter turn
    vmask allowed;   ///< false if the format's own rules make the box empty
} v4d_footprint;

/// Removes the quarter turns while the angle is still in radians. What is left then converts to
/// degrees with an error that is relative to its own size, however many turns there were.
V4D_INLINE void v4d_reduce_radians(v4d_footprint *box) {
    const vreal radians = box->radians;
    vreal quarters = v_round(radians * (V4D_DEGREES_PER_RADIAN / 90));
    // These add up to pi / 2. The first two are short, so that their products are exact.
    vreal rest = radians - quarters * 0x1.921fb544p+0;
    rest = (rest - quarters * 0x1.0b4611a6p-34) - quarters * 0x1.3198a2e037073p-69;
    if (v_any(v_abs(radians) > V4D_MODERATE_RADIANS)) {
        for (int lane = 0; lane < LANES; lane++) {
            if (fabs(V_LANE(radians, lane)) > V4D_MODERATE_RADIANS) {
                bool turned = false;
                V_LANE(rest, lane) = v4d_reduce_large_radians(V_LANE(radians, lane), &turned);
                V_LANE(quarters, lane) = turned;
            }
        }
    }
    vreal *sides = box->rectangle + V4D_WIDTH;
    const vreal first = sides[0];
    box->turned = v4d_is_odd(quarters);
    sides[0] = v_select(box->turned, sides[1], first);
    sides[1] = v_select(box->turned, first, sides[1]);
    box->rectangle[V4D_DEGREES] = rest * V4D_DEGREES_PER_RADIAN;
}

/// Completes a box whose `rectangle`, and `z` and `z_size` if it has them, hold the row's numbers.
V4D_INLINE void v4d_read_footprint(v4d_box_format format, v4d_footprint *box) {
    const vreal zero = v_splat(0);
    vreal *rectangle = box->rectangle;
    box->turned = zero != 0;
    box->allowed = zero == 0;
    box->radians = zero;
    if (v4d_has_vertical(format)) {
        const vmask has_height =
            format.shape == V4D_RECTANGLES ? box->z_size >= 0 : box->z_size > 0;
        box->allowed = (rectangle[V4D_WIDTH] > 0) & has_height;
        // If either of these isn't finite, neither is x.
        rectangle[V4D_X] += box->z * 0 + box->z_size * 0;
        box->z = format.z_points_down ? -box->z : box->z;
    }
    if (format.turns_toward_y) {
        rectangle[V4D_DEGREES] = -rectangle[V4D_DEGREES];
    }
    if (format.radians) {
        box->radians = rectangle[V4D_DEGREES];
        v4d_reduce_radians(box);
    } else if (v_any(v_abs(rectangle[V4D_DEGREES]) > V4D_LARGEST_ANGLE)) {
        for (int lane = 0; lane < LANES; lane++) {
            V_LANE(rectangle[V4D_DEGREES], lane) =
                fmod(V_LANE(rectangle[V4D_DEGREES], lane), 360.0);
        }
    }
}

/// Converts the gradient of a box's normal form, z and |z_size|, which is in the order of
/// v4d_column, to the gradient of its row. `gradient` is overwritten on the way.
V4D_INLINE void v4d_gradient_of_row(v4d_box_format format, const v4d_footprint *box,
                                    vreal gradient[V4D_COLUMNS], vreal row[]) {
    const vreal *given = box->rectangle;
    const vmask swapped = v4d_is_odd(v4d_quarter_turns(given[V4D_DEGREES]));
    vreal width = v_select(swapped, gradient[V4D_HEIGHT], gradient[V4D_WIDTH]);
    vreal height = v_select(swapped, gradient[V4D_WIDTH], gradient[V4D_HEIGHT]);
    width = v_select(given[V4D_WIDTH] < 0, -width, width);
    height = v_select(given[V4D_HEIGHT] < 0, -height, height);
    gradient[V4D_WIDTH] = v_select(box->turned, height, width);
    gradient[V4D_HEIGHT] = v_select(box->turned, width, height);
    gradient[V4D_DEGREES] *=
        (format.turns_toward_y ? -1 : 1) * (format.radians ? V4D_DEGREES_PER_RADIAN : 1);
    if (!v4d_has_vertical(format)) {
        V4D_UNROLL(5)
        for (int column = 0; column < V4D_RECTANGLE_NUMBERS; column++) {
            row[column] = gradient[column];
        }
        return;
    }
    gradient[V4D_COLUMN_Z] *= format.z_points_down ? -1 : 1;
    gradient[V4D_COLUMN_Z_SIZE] *= v_select(box->z_size < 0, v_splat(-1), v_splat(1));
    V4D_UNROLL(7)
    for (int column = 0; column < V4D_COLUMNS; column++) {
        row[format.columns[column]] = gradient[column];
    }
}
