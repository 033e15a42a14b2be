// What the files of the family of rotated boxes share.
#ifndef V4D_CPU_ROTATED_BOXES_H
#define V4D_CPU_ROTATED_BOXES_H

#include "cpu/box_rows.h"
#include "cpu/box_set.h"

#include "math/rectangle.h"

void V4D_CPU(differentiate_rotated)(const box_set *first, const box_set *second,
                                    const pair_batch *batch, v4d_overlap_mode mode,
                                    gradient_sums sums);
void V4D_CPU(add_rotated_distances)(const box_set *first, const box_set *second, double *values,
                                    gradient_sums sums);

/// The five numbers of each box, ready for v4d_normalise_rectangle.
V4D_INLINE void read_rectangles(const box_set *set, const int64_t indices[LANES], vreal box[]) {
    const v4d_view *source = set->source;
    const float *floats[LANES];
    if (find_float_boxes(set, 2, indices, floats)) {
        v_load_four_floats(floats, 1, box + 1);
        v_load_four_floats(floats, 0, box);
    } else {
#pragma GCC unroll 5
        for (int field = 0; field <= V4D_DEGREES; field++) {
            vreal lanes = {0};
#pragma GCC unroll 8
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

static __attribute__((noinline, cold, unused)) void
repose_extremes(const double *const first[], const double *const second[], vmask ordinary,
                v4d_pose_use use, vreal poses[]) {
    for (int lane = 0; lane < LANES; lane++) {
        if (!ordinary[lane]) {
            double pose[V4D_POSE_FIELDS];
            v4d_extreme_rectangle_pose(first[lane], second[lane], use, pose);
            for (int field = 0; field < V4D_POSE_FIELDS; field++) {
                poses[field][lane] = pose[field];
            }
        }
    }
}

/// `a` holds the boxes of `firsts`.
V4D_INLINE void pose_pairs(const vreal a[], const double *const firsts[],
                           const double *const seconds[], v4d_pose_use use,
                           vreal poses[V4D_POSE_FIELDS]) {
    vreal b[V4D_RECTANGLE_FIELDS];
    v_load_records(seconds, V4D_RECTANGLE_FIELDS, b);
    v4d_rectangle_pose(a, b, poses);
    vmask ordinary = v4d_rectangles_ordinary(a, b, use);
    if (!v_all(ordinary)) {
        // Copies, so that the lanes' addresses stay in registers otherwise.
        const double *records[2][LANES];
        for (int lane = 0; lane < LANES; lane++) {
            records[0][lane] = firsts[lane];
            records[1][lane] = seconds[lane];
        }
        repose_extremes(records[0], records[1], ordinary, use, poses);
    }
}

#endif
