// What the files that implement the box type of solids have in common.
#pragma once

#include "geometry/cpu/box_rows.h"
#include "geometry/hull/hull.h"
#include "geometry/parallelepiped/quaternion_box.h"

gradient_step V4D_CPU(differentiate_3d);

/// A pair's corners, for the hull code. Boxes with quaternions also leave their rotations in
/// `oriented`, in every lane. Returns false if the corners are not finite.
bool V4D_CPU(read_pair_corners)(const box_set *const sets[2], const int64_t boxes[2],
                                v4d_corners corners[2], v4d_oriented_box oriented[2]);

enum { RECORD_DOUBLES = sizeof(v4d_fitted_box) / sizeof(vreal) };
_Static_assert(sizeof(v4d_fitted_box) <= MAX_RECORD_DOUBLES * sizeof(vreal),
               "a chunk must hold the records");

/// Stored in place of the IoS of a pair for which the fits are not accurate enough.
#define NEEDS_HULLS (-1.0)

typedef union record_lanes {
    v4d_fitted_box box;
    vreal fields[RECORD_DOUBLES];
} record_lanes;

V4D_INLINE void load_fits(const box_set *set, const int64_t indices[LANES], record_lanes *fits) {
    const double *records[LANES];
    find_records(set->records, RECORD_DOUBLES, indices, records);
    v_load_records(records, RECORD_DOUBLES, fits->fields);
}

static __attribute__((unused)) void read_corners(const box_set *set, int64_t index,
                                                 v4d_corners *corners) {
    read_triples(set->source, source_of(set, index), V4D_CORNERS, (double *)corners);
}

static __attribute__((unused)) void load_corners(const box_set *set, const int64_t indices[LANES],
                                                 vreal lanes[V4D_CORNER_NUMBERS]) {
    const float *floats[LANES];
    if (find_float_boxes(set, 3, indices, floats)) {
        V4D_UNROLL(6)
        for (int number = 0; number < V4D_CORNER_NUMBERS; number += 4) {
            v_load_four_floats(floats, number, lanes + number);
        }
        return;
    }
    v4d_corners boxes[LANES];
    const double *rows[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        read_corners(set, indices[lane], &boxes[lane]);
        rows[lane] = (const double *)&boxes[lane];
    }
    v_load_records(rows, V4D_CORNER_NUMBERS, lanes);
}
