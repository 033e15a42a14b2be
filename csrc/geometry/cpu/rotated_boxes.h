// What the files that implement the box type of rotated boxes have in common.
#pragma once

#include "geometry/cpu/box_rows.h"
#include "geometry/rectangle/rectangle.h"

gradient_step V4D_CPU(differentiate_rotated);
distance_step V4D_CPU(add_rotated_distances);

/// Reads the five numbers of each box, ready for v4d_normalise_rectangle.
V4D_INLINE void read_rectangles(const box_set *set, const int64_t indices[LANES], vreal box[]) {
    const v4d_view *source = set->source;
    const float *floats[LANES];
    if (find_float_boxes(set, 2, indices, floats)) {
        v_load_four_floats(floats, 1, box + 1);
        v_load_four_floats(floats, 0, box);
    } else {
        V4D_UNROLL(5)
        for (int field = 0; field <= V4D_DEGREES; field++) {
            vreal lanes = {0};
            V4D_UNROLL(8)
            for (int lane = 0; lane < LANES; lane++) {
                const char *item = source_of(set, indices[lane]) + field * source->strides[1];
                lanes[lane] = v4d_read_float(item, source->dtype);
            }
            box[field] = lanes;
        }
    }
    if (v_any(v_abs(box[V4D_DEGREES]) > V4D_LARGEST_ANGLE)) {
        for (int lane = 0; lane < LANES; lane++) {
            box[V4D_DEGREES][lane] = fmod(box[V4D_DEGREES][lane], 360);
        }
    }
}
