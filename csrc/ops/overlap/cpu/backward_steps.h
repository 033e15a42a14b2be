// The steps that the pairwise and the aligned backward pass share.
#pragma once

#include "geometry/cpu/box_set.h"
#include "geometry/rectangle/rectangle_fields.h"
#include "simd/cpu/convert.h"

/// Adds the gradients of a batch whose pairs and `grad_result` are set, and empties the batch.
static inline void add_gradients(const box_set *first, const box_set *second, pair_batch *batch,
                                 bool measured, v4d_overlap_mode mode, gradient_sums sums) {
    if (!measured) {
        batch->wanted = PAIR_IOS;
        first->type->measure(first, second, batch);
    }
    int overlapping = 0;
    for (int pair = 0; pair < batch->count; pair++) {
        batch->first[overlapping] = batch->first[pair];
        batch->second[overlapping] = batch->second[pair];
        batch->grad_result[overlapping] = batch->grad_result[pair];
        batch->ios[overlapping] = batch->ios[pair];
        overlapping += batch->ios[pair] != 0;
    }
    batch->count = overlapping;
    fill_last_vector(batch);
    first->type->differentiate(first, second, batch, mode, sums);
    batch->count = 0;
}

/// Zeroes the rows for `count` boxes and returns them, or NULL if the gradient isn't wanted.
static inline double *start_rows(const box_type *type, const v4d_view *gradient, double *rows,
                                 int64_t count) {
    return gradient->data
               ? memset(rows, 0, (size_t)(count * type->gradient_doubles) * sizeof(double))
               : NULL;
}

/// The length of a row of gradients of rotated or upright boxes, with its padding.
enum { PADDED_ROW = V4D_RECTANGLE_FIELDS };

/// Stores up to a chunk of rows as the gradients of the boxes from `first` on. `rows` may be NULL.
static inline void store_rows(const box_set *set, const v4d_view *gradient, int64_t first,
                              const double *rows, int64_t count) {
    if (!rows) {
        return;
    }
    const int64_t numbers = set->format.numbers;
    const int64_t length = set->type->gradient_doubles;
    char *to = gradient->data + first * gradient->strides[0];
    if (numbers == length) {
        store_reals(to, gradient->dtype, rows, count * numbers);
    } else if (length != PADDED_ROW) {
        for (int64_t box = 0; box < count; box++) {
            store_reals(to + box * gradient->strides[0], gradient->dtype, rows + box * length,
                        numbers);
        }
    } else {
        // Packing the rows allows one contiguous store. Each row overwrites the padding of the
        // last.
        double packed[(CHUNK_BOXES + 1) * PADDED_ROW] = {0};
        for (int64_t box = 0; box < count; box++) {
            memcpy(packed + box * numbers, rows + box * PADDED_ROW, sizeof(double[PADDED_ROW]));
        }
        store_reals(to, gradient->dtype, packed, count * numbers);
    }
}
