// What the files that implement the box types of rotated and upright boxes have in common.
#pragma once

#include "geometry/cpu/box_rows.h"
#include "geometry/rectangle/footprint.h"
#include "geometry/rectangle/upright.h"

/// These three serve both types. For upright boxes, `measure_rotated` measures the footprints.
void V4D_CPU(prepare_rotated)(const box_set *original, int64_t begin, int64_t end);
bool V4D_CPU(enclose_rotated)(const box_set *set, int64_t box, box_shape *shape);
void V4D_CPU(measure_rotated)(const box_set *first, const box_set *second, pair_batch *batch);

gradient_step V4D_CPU(differentiate_rotated), V4D_CPU(differentiate_upright);

V4D_INLINE void read_footprints(const box_set *set, const int64_t indices[LANES],
                                v4d_footprint *box) {
    if (v4d_has_vertical(set->format)) {
        const uint8_t *columns = set->format.columns;
        vreal row[V4D_COLUMNS];
        read_rows(set, indices, V4D_COLUMNS, row);
        V4D_UNROLL(5)
        for (int field = 0; field < V4D_RECTANGLE_NUMBERS; field++) {
            box->rectangle[field] = row[columns[field]];
        }
        box->z = row[columns[V4D_COLUMN_Z]];
        box->z_size = row[columns[V4D_COLUMN_Z_SIZE]];
    } else {
        read_rows(set, indices, V4D_RECTANGLE_NUMBERS, box->rectangle);
        box->z = box->z_size = v_splat(0);
    }
    v4d_read_footprint(set->format, box);
}

/// Completes one of a set's records, for the code for extreme pairs.
static __attribute__((unused)) void read_exactly(const box_set *set, int64_t box,
                                                 double exact[V4D_EXACT_FIELDS]) {
    memcpy(exact, set->records + box * V4D_RECTANGLE_FIELDS, sizeof(double[V4D_RECTANGLE_FIELDS]));
    exact[V4D_DEGREES_LOST] = 0;
    if (set->format.radians) {
        const int64_t offset = set->format.columns[V4D_COLUMN_ANGLE] * set->source->strides[1];
        const double given = v4d_read_float(source_of(set, box) + offset, set->source->dtype);
        exact[V4D_DEGREES_LOST] =
            v4d_degrees_lost(set->format.turns_toward_y ? -given : given, exact[V4D_DEGREES]);
    }
}

/// The heights of a vector of a batch's pairs of upright boxes, and the areas of their footprints.
V4D_INLINE v4d_vertical load_vertical(const box_set *first, const box_set *second,
                                      const pair_batch *batch, int pair, vreal areas[2]) {
    vreal a[UPRIGHT_ARRAYS];
    vreal b[UPRIGHT_ARRAYS];
    v_gather(first->upright, UPRIGHT_ARRAYS, batch->first + pair, a);
    v_gather(second->upright, UPRIGHT_ARRAYS, batch->second + pair, b);
    const vreal z[2] = {a[UPRIGHT_Z], b[UPRIGHT_Z]};
    const vreal sizes[2] = {a[UPRIGHT_Z_SIZE], b[UPRIGHT_Z_SIZE]};
    areas[0] = a[UPRIGHT_AREA];
    areas[1] = b[UPRIGHT_AREA];
    return v4d_vertical_of(z, sizes, v4d_fraction_below(first->format));
}

static __attribute__((unused)) void read_upright_pair(const box_set *first, const box_set *second,
                                                      const pair_batch *batch, int pair,
                                                      double shared_height,
                                                      v4d_upright_pair *found) {
    read_exactly(first, batch->first[pair], found->footprints[0]);
    read_exactly(second, batch->second[pair], found->footprints[1]);
    found->heights[0] = first->upright[UPRIGHT_Z_SIZE][batch->first[pair]];
    found->heights[1] = second->upright[UPRIGHT_Z_SIZE][batch->second[pair]];
    found->shared_height = shared_height;
}
