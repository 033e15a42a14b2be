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

/// Lane i of gathered[k] is arrays[k][indices[i]].
V4D_INLINE void v_gather(double *const arrays[], int count, const int64_t indices[LANES],
                         vreal gathered[]) {
    vint64 steps;
    memcpy(&steps, indices, sizeof steps);
    steps -= indices[0];
    vint64 ascending;
    memcpy(&ascending, lanes_from(0).at, sizeof ascending);
    // Where most pairs overlap, a vector's boxes are adjacent or all the same, which loads faster.
    const bool adjacent = v_all(steps == ascending);
    const bool same = v_all(steps == 0);
    V4D_UNROLL(3)
    for (int k = 0; k < count; k++) {
        vreal lanes = adjacent ? v_load(arrays[k] + indices[0]) : v_splat(arrays[k][indices[0]]);
        if (!adjacent && !same) {
            V4D_UNROLL(8)
            for (int lane = 1; lane < LANES; lane++) {
                lanes[lane] = arrays[k][indices[lane]];
            }
        }
        gathered[k] = lanes;
    }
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

/// Reads rows of `count` numbers, which must be at least 4.
V4D_INLINE void read_rows(const box_set *set, const int64_t indices[LANES], int count,
                          vreal row[]) {
    const v4d_view *source = set->source;
    const float *floats[LANES];
    if (find_float_boxes(set, 2, indices, floats)) {
        v_load_four_floats(floats, count - 4, row + count - 4);
        V4D_UNROLL(2)
        for (int first = 0; first < count - 4; first += 4) {
            v_load_four_floats(floats, first, row + first);
        }
        return;
    }
    const char *boxes[LANES];
    V4D_UNROLL(8)
    for (int lane = 0; lane < LANES; lane++) {
        boxes[lane] = source_of(set, indices[lane]);
    }
    for (int column = 0; column < count; column++) {
        vreal lanes = {0};
        V4D_UNROLL(8)
        for (int lane = 0; lane < LANES; lane++) {
            lanes[lane] = v4d_read_float(boxes[lane] + column * source->strides[1], source->dtype);
        }
        row[column] = lanes;
    }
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
