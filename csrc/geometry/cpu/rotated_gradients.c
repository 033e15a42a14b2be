// The gradients of pairs of rotated boxes, and of upright ones.
#include "geometry/cpu/rotated_boxes.h"
#include "geometry/rectangle/rectangle_gradients.h"

/// Swaps the pairs whose second box is smaller. Returns the lanes that were not swapped.
V4D_INLINE vmask put_smaller_first(const double *firsts[LANES], const double *seconds[LANES]) {
    vmask kept = {0};
    V4D_UNROLL(8)
    for (int lane = 0; lane < LANES; lane++) {
        const double *both[2] = {firsts[lane], seconds[lane]};
        const bool swap = v4d_is_smaller(both[1], both[0]);
        firsts[lane] = both[swap];
        seconds[lane] = both[!swap];
        kept[lane] = swap - 1;
    }
    return kept;
}

/// The gradients of a vector of pairs' footprints in normal form, and what their heights' come
/// from.
typedef struct pair_gradients {
    vreal footprints[2][V4D_RECTANGLE_FIELDS];
    v4d_height_derivatives heights;
} pair_gradients;

/// Replaces the gradients of the lanes that are marked V4D_EXTREME_PAIR.
static __attribute__((noinline, cold)) void
differentiate_extremes(const box_set *first, const box_set *second, const pair_batch *batch,
                       int pair, v4d_overlap_mode mode, pair_gradients *gradients) {
    for (int lane = 0; lane < LANES; lane++) {
        if (batch->ios[pair + lane] != V4D_EXTREME_PAIR) {
            continue;
        }
        const double grad_result = batch->grad_result[pair + lane];
        v4d_upright_pair boxes;
        v4d_upright_gradients found = {0};
        if (first->format.shape == V4D_UPRIGHT_BOXES) {
            const v4d_vertical vertical = load_vertical(first, second, batch, pair, (vreal[2]){0});
            read_upright_pair(first, second, batch, pair + lane, v4d_shared_height(&vertical)[lane],
                              &boxes);
            v4d_extreme_upright_gradients(&boxes, mode, grad_result, &found);
            gradients->heights.shared[lane] = found.shared;
            gradients->heights.own[0][lane] = found.own[0];
            gradients->heights.own[1][lane] = found.own[1];
            gradients->heights.unit[lane] = found.unit;
        } else {
            read_exactly(first, batch->first[pair + lane], boxes.footprints[0]);
            read_exactly(second, batch->second[pair + lane], boxes.footprints[1]);
            v4d_extreme_rectangle_gradients(boxes.footprints[0], boxes.footprints[1], mode,
                                            grad_result, found.footprints);
        }
        for (int field = 0; field < V4D_RECTANGLE_NUMBERS; field++) {
            gradients->footprints[0][field][lane] = found.footprints[0][field];
            gradients->footprints[1][field][lane] = found.footprints[1][field];
        }
    }
}

/// `vertical` is NULL for rotated boxes.
V4D_INLINE void differentiate_lanes(const box_set *const sets[2], const pair_batch *batch, int pair,
                                    v4d_overlap_mode mode, const v4d_vertical *vertical,
                                    gradient_sums sums) {
    const int64_t *indices[2] = {batch->first + pair, batch->second + pair};
    const double *records[2][LANES];
    vreal boxes[2][V4D_RECTANGLE_FIELDS];
    for (int i = 0; i < 2; i++) {
        find_records(sets[i]->records, V4D_RECTANGLE_FIELDS, indices[i], records[i]);
        v_load_records(records[i], V4D_RECTANGLE_FIELDS, boxes[i]);
    }
    v4d_pair_sizes sizes = {.ios = v_load(batch->ios + pair)};
    sizes.first_is_smaller = put_smaller_first(records[0], records[1]);
    vreal smaller[V4D_RECTANGLE_FIELDS];
    vreal larger[V4D_RECTANGLE_FIELDS];
    v_load_records(records[0], V4D_RECTANGLE_FIELDS, smaller);
    v_load_records(records[1], V4D_RECTANGLE_FIELDS, larger);
    sizes.smaller = smaller[V4D_AREA];
    vreal pose[V4D_POSE_FIELDS];
    v4d_rectangle_pose(smaller, larger, pose);
    pair_gradients found;
    v4d_affine_gradient by_affine[2];
    v4d_differentiate_pose(pose, sizes, mode, v_load(batch->grad_result + pair), vertical,
                           &found.heights, by_affine);
    for (int i = 0; i < 2; i++) {
        if (sums.rows[i]) {
            v4d_rectangle_gradient(boxes[i], &by_affine[i], found.footprints[i]);
        }
    }
    if (v_any(sizes.ios == V4D_EXTREME_PAIR)) {
        differentiate_extremes(sets[0], sets[1], batch, pair, mode, &found);
    }
    for (int i = 0; i < 2; i++) {
        if (sums.rows[i]) {
            vreal *gradient = found.footprints[i];
            gradient[V4D_COLUMN_Z] = gradient[V4D_COLUMN_Z_SIZE] = v_splat(0);
            if (vertical) {
                v4d_gradient_of_heights(vertical, &found.heights, i, &gradient[V4D_COLUMN_Z],
                                        &gradient[V4D_COLUMN_Z_SIZE]);
            }
            v4d_footprint given;
            read_footprints(sets[i], indices[i], &given);
            vreal row[V4D_RECTANGLE_FIELDS] = {0};
            v4d_gradient_of_row(sets[i]->format, &given, gradient, row);
            add_to_rows(sums.rows[i], V4D_RECTANGLE_FIELDS, indices[i],
                        lanes_of(~(vmask){0}, batch->count - pair), row);
        }
    }
}

void V4D_CPU(differentiate_rotated)(const box_set *first, const box_set *second,
                                    const pair_batch *batch, v4d_overlap_mode mode,
                                    gradient_sums sums) {
    const box_set *const sets[2] = {first, second};
    for (int pair = 0; pair < batch->count; pair += LANES) {
        differentiate_lanes(sets, batch, pair, mode, NULL, sums);
    }
}

void V4D_CPU(differentiate_upright)(const box_set *first, const box_set *second,
                                    const pair_batch *batch, v4d_overlap_mode mode,
                                    gradient_sums sums) {
    const box_set *const sets[2] = {first, second};
    for (int pair = 0; pair < batch->count; pair += LANES) {
        const v4d_vertical vertical = load_vertical(first, second, batch, pair, (vreal[2]){0});
        differentiate_lanes(sets, batch, pair, mode, &vertical, sums);
    }
}
