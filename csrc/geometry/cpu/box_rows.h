// Moves boxes between memory, where each box is a row, and vectors, where each box is a lane.
#pragma once

#include "geometry/cpu/box_set.h"
#include "simd/cpu/convert.h"

typedef struct lane_indices {
    int64_t at[LANES];
} lane_indices;

V4D_INLINE lane_indices lanes_from(int64_t first) {
    lane_indices indices;
    for (int lane = 0; lane < LANES; lane++) {
        indices.at[lane] = first + lane;
    }
    return indices;
}

/// Finds the addresses of these boxes. Returns false unless each is contiguous float32.
V4D_INLINE bool find_float_boxes(const box_set *set, int rank, const int64_t indices[LANES],
                                 const float *boxes[LANES]) {
    if (set->source->dtype != V4D_FLOAT32 || !v4d_is_dense(set->source, 1, rank)) {
        return false;
    }
    V4D_UNROLL(8)
    for (int lane = 0; lane < LANES; lane++) {
        boxes[lane] = (const float *)source_of(set, indices[lane]);
    }
    return true;
}

/// Reads the (count, 3) numbers at `from`, which are one item of a view of rank 3.
V4D_INLINE void read_triples(const v4d_view *view, const char *from, int count, double *to) {
    const bool dense =
        view->strides[2] == view->item_bytes && view->strides[1] == 3 * view->item_bytes;
    if (dense && view->dtype == V4D_FLOAT32) {
        for (int i = 0; i < 3 * count; i++) {
            to[i] = ((const float *)from)[i];
        }
    } else if (dense && view->dtype == V4D_FLOAT64) {
        memcpy(to, from, (size_t)count * sizeof(double[3]));
    } else {
        V4D_UNROLL(1)
        for (int64_t i = 0; i < count; i++) {
            for (int axis = 0; axis < 3; axis++) {
                to[3 * i + axis] = v4d_read_float(
                    from + i * view->strides[1] + axis * view->strides[2], view->dtype);
            }
        }
    }
}

/// Adds the lanes that are set in `lanes` to their rows, in order. `count` is a multiple of LANES.
V4D_INLINE void add_to_rows(double *rows, int count, const int64_t indices[LANES], unsigned lanes,
                            const vreal *fields) {
    for (int f = 0; f < count; f += LANES) {
        vreal parts[LANES];
        v_transpose_doubles(fields + f, parts);
        V4D_UNROLL(8)
        for (int lane = 0; lane < LANES; lane++) {
            if (lanes >> lane & 1) {
                double *to = rows + indices[lane] * count + f;
                v_store(to, v_load(to) + parts[lane]);
            }
        }
    }
}

/// A bit for each lane that is set, among the first `count`.
V4D_INLINE unsigned lanes_of(vmask mask, int64_t count) {
    // NOLINTNEXTLINE(clang-analyzer-core.BitwiseShift): the count is never negative.
    return v_double_bits(mask) & ((1U << (count < LANES ? count : LANES)) - 1);
}
