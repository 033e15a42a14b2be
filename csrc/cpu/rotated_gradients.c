// The gradients of pairs of rotated boxes, and their DIoU penalty.
#include "cpu/rotated_boxes.h"

#include "math/rectangle_gradients.h"

/// Returns the lanes that are left as they were.
V4D_INLINE vmask put_smaller_first(const double *firsts[LANES], const double *seconds[LANES]) {
    vmask kept = {0};
#pragma GCC unroll 8
    for (int lane = 0; lane < LANES; lane++) {
        const double *both[2] = {firsts[lane], seconds[lane]};
        const bool swap = v4d_is_smaller(both[1], both[0]);
        firsts[lane] = both[swap];
        seconds[lane] = both[!swap];
        kept[lane] = swap - 1;
    }
    return kept;
}

void V4D_CPU(differentiate_rotated)(const box_set *first, const box_set *second,
                                    const pair_batch *batch, v4d_overlap_mode mode,
                                    gradient_sums sums) {
    const box_set *sets[2] = {first, second};
    for (int pair = 0; pair < batch->count; pair += LANES) {
        const int64_t *indices[2] = {batch->first + pair, batch->second + pair};
        const double *records[2][LANES];
        vreal boxes[2][V4D_RECTANGLE_FIELDS];
        for (int i = 0; i < 2; i++) {
            find_records(sets[i]->records, V4D_RECTANGLE_FIELDS, indices[i], records[i]);
            v_load_records(records[i], V4D_RECTANGLE_FIELDS, boxes[i]);
        }
        v4d_pair_sizes sizes = {.share = v_load(batch->share + pair)};
        sizes.first_is_smaller = put_smaller_first(records[0], records[1]);
        vreal smaller[V4D_RECTANGLE_FIELDS];
        v_load_records(records[0], V4D_RECTANGLE_FIELDS, smaller);
        sizes.smaller = smaller[V4D_AREA];
        vreal pose[V4D_POSE_FIELDS];
        pose_pairs(smaller, records[0], records[1], V4D_POSE_IN_FIRST, pose);
        v4d_flows flows[2];
        v4d_pose_flows(pose, sizes, mode, v_load(batch->slope + pair), flows);
        for (int i = 0; i < 2; i++) {
            if (sums.rows[i]) {
                vreal given[V4D_RECTANGLE_FIELDS];
                read_rectangles(sets[i], indices[i], given);
                vreal gradient[V4D_RECTANGLE_FIELDS] = {0};
                v4d_rectangle_gradient(boxes[i], &flows[i], gradient);
                v4d_denormalise_gradient(given, gradient);
                add_to_rows(sums.rows[i], V4D_RECTANGLE_FIELDS, indices[i],
                            lanes_of(~(vmask){0}, batch->count - pair), gradient);
            }
        }
    }
}

void V4D_CPU(add_rotated_distances)(const box_set *first, const box_set *second, double *values,
                                    gradient_sums sums) {
    for (int64_t box = 0; box < first->count; box += LANES) {
        const lane_indices indices = lanes_from(box);
        v4d_placed_rectangle boxes[2];
        for (int i = 0; i < 2; i++) {
            read_rectangles(i ? second : first, indices.at, boxes[i].given);
            v4d_place_rectangle(&boxes[i]);
        }
        const v4d_penalty penalty = v4d_distance_penalty(2, boxes[0].extents, boxes[1].extents);
        if (values) {
            v_store(values + box, v_load(values + box) + penalty.value);
        }
        for (int i = 0; i < 2; i++) {
            if (sums.rows[i]) {
                vreal gradient[V4D_RECTANGLE_FIELDS] = {0};
                v4d_gradient_of_place(&boxes[i], penalty.slopes[i], gradient);
                add_to_rows(sums.rows[i], V4D_RECTANGLE_FIELDS, indices.at,
                            lanes_of(penalty.defined, first->count - box), gradient);
            }
        }
    }
}
