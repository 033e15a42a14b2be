// Loads solids into vectors: as their records of fitted parallelepipeds, or as their corners.
#pragma once

#include "geometry/cpu/box_rows.h"
#include "geometry/hull/hull.h"
#include "geometry/parallelepiped/quaternion_box.h"

enum { RECORD_DOUBLES = sizeof(v4d_fitted_box) / sizeof(vreal) };
_Static_assert(sizeof(v4d_fitted_box) <= MAX_RECORD_DOUBLES * sizeof(vreal),
               "a chunk must hold the records");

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
