// Finds the outline of each shape of box, for a penalty, and converts its gradient to the box's.
#pragma once

#include "geometry/parallelepiped/box_gradients.h"
#include "geometry/parallelepiped/quaternion_box.h"
#include "geometry/penalty.h"

typedef struct v4d_outlined_footprint {
    v4d_footprint given;
    vreal normal[V4D_RECTANGLE_FIELDS];
} v4d_outlined_footprint;

/// For a box whose `given` is set. An empty box has the outline of its sizes' magnitudes.
V4D_INLINE void v4d_outline_footprint(v4d_overlap_mode mode, v4d_box_format format,
                                      v4d_outlined_footprint *box, v4d_outline *outline) {
    const bool upright = format.shape == V4D_UPRIGHT_BOXES;
    const vreal z = upright ? box->given.z : v_splat(0);
    const vreal z_size = upright ? v_abs(box->given.z_size) : v_splat(0);
    vreal *n = box->normal;
    vreal zero_if_finite = v_splat(0);
    for (int field = 0; field < V4D_RECTANGLE_NUMBERS; field++) {
        n[field] = box->given.rectangle[field];
        zero_if_finite += n[field] * 0;
    }
    const vmask filled = v4d_normalise_rectangle(n) & box->given.allowed;
    if (v4d_is_giou(mode)) {
        *outline = (v4d_outline){0};
        for (int field = 0; field < V4D_RECTANGLE_FIELDS; field++) {
            outline->fields[field] = n[field];
        }
        outline->fields[V4D_X] += zero_if_finite;
        outline->fields[V4D_FILLED] = v_select(filled, v_splat(1), v_splat(0));
        outline->fields[V4D_Z] = z;
        outline->fields[V4D_Z_SIZE] = z_size;
        outline->fields[V4D_RADIANS] = box->given.radians;
        return;
    }
    for (int k = 0; k < 2; k++) {
        vreal radius =
            0.5 * (n[V4D_COSINE] * n[V4D_WIDTH + k] + v_abs(n[V4D_SINE]) * n[V4D_HEIGHT - k]);
        const vreal origin = n[V4D_X + k];
        outline->extents[k] = (v4d_extent){0 * origin + 0 * radius, -radius, radius, origin};
    }
    const real below = v4d_fraction_below(format);
    outline->extents[2] =
        (v4d_extent){(0.5 - below) * z_size + 0 * z, -below * z_size, (1 - below) * z_size, z};
}

/// Converts the gradient of a box's extents to that of its normal form, z and size along z.
V4D_INLINE void v4d_gradient_of_bounds(v4d_box_format format, const vreal n[],
                                       const v4d_extent by_extent[3], vreal gradient[V4D_COLUMNS]) {
    vreal sign =
        v_select(n[V4D_SINE] > 0, v_splat(1), v_select(n[V4D_SINE] < 0, v_splat(-1), v_splat(0)));
    gradient[V4D_WIDTH] = gradient[V4D_HEIGHT] = gradient[V4D_DEGREES] = v_splat(0);
    for (int k = 0; k < 2; k++) {
        vreal by_radius = 0.5 * (by_extent[k].upper - by_extent[k].lower);
        gradient[V4D_X + k] = by_extent[k].centre + by_extent[k].lower + by_extent[k].upper;
        gradient[V4D_WIDTH + k] += by_radius * n[V4D_COSINE];
        gradient[V4D_HEIGHT - k] += by_radius * v_abs(n[V4D_SINE]);
        gradient[V4D_DEGREES] +=
            V4D_RADIANS_PER_DEGREE * by_radius *
            (sign * n[V4D_COSINE] * n[V4D_HEIGHT - k] - n[V4D_SINE] * n[V4D_WIDTH + k]);
    }
    const v4d_extent by = by_extent[2];
    const real below = v4d_fraction_below(format);
    gradient[V4D_COLUMN_Z] = by.centre + by.lower + by.upper;
    gradient[V4D_COLUMN_Z_SIZE] =
        (0.5 - below) * by.centre - below * by.lower + (1 - below) * by.upper;
}

/// Sets `row` to the gradient of the box's numbers. `factor` is applied last.
V4D_INLINE void v4d_gradient_of_outlined_footprint(v4d_overlap_mode mode, v4d_box_format format,
                                                   const v4d_outlined_footprint *box,
                                                   const v4d_outline *by, vreal factor,
                                                   vreal row[]) {
    vreal gradient[V4D_COLUMNS];
    if (v4d_is_giou(mode)) {
        for (int field = 0; field < V4D_RECTANGLE_NUMBERS; field++) {
            gradient[field] = by->fields[field];
        }
        gradient[V4D_COLUMN_Z] = by->fields[V4D_Z];
        gradient[V4D_COLUMN_Z_SIZE] = by->fields[V4D_Z_SIZE];
    } else {
        v4d_gradient_of_bounds(format, box->normal, by->extents, gradient);
    }
    for (int column = 0; column < V4D_COLUMNS; column++) {
        gradient[column] *= factor;
    }
    v4d_gradient_of_row(format, &box->given, gradient, row);
}

typedef struct v4d_outlined_solid {
    /// The box's row. For a quaternion, it is then replaced by the corners around the centre.
    vreal numbers[V4D_CORNER_NUMBERS];
    v4d_extent extents[3]; ///< of those corners
    v4d_oriented_box oriented;
} v4d_outlined_solid;

/// For a box whose `numbers` are set. Solids have only DIoU's penalty.
V4D_INLINE void v4d_outline_solid(v4d_box_format format, v4d_outlined_solid *box,
                                  v4d_outline *outline) {
    vreal centre[3] = {box->numbers[0], box->numbers[1], box->numbers[2]};
    if (v4d_has_quaternion(format)) {
        v4d_read_quaternion_box(box->numbers, &box->oriented);
        v4d_centred_corners(&box->oriented, box->numbers);
    }
    v4d_find_extents(box->numbers, box->extents);
    for (int k = 0; k < 3; k++) {
        const v4d_extent e = box->extents[k];
        outline->extents[k] = v4d_has_quaternion(format)
                                  ? (v4d_extent){0 * centre[k] + 0 * e.centre, e.lower + e.origin,
                                                 e.upper + e.origin, centre[k]}
                                  : e;
    }
}

/// Overwrites the start of the box's `numbers` with their gradient. `factor` is applied last.
V4D_INLINE void v4d_gradient_of_outlined_solid(v4d_box_format format, v4d_outlined_solid *box,
                                               const v4d_outline *by, vreal factor) {
    v4d_gradient_of_extents(box->extents, by->extents, factor, box->numbers);
    if (v4d_has_quaternion(format)) {
        v4d_gradient_of_quaternion_box(&box->oriented, box->numbers);
    }
}
