// The gradients of pairs of rotated boxes, and their DIoU penalty.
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

/// Finds the gradients of the lanes that are marked V4D_EXTREME_PAIR. The others get zeros.
static __attribute__((noinline, cold)) void
differentiate_extremes(const box_set *first, const box_set *second, const pair_batch *batch,
                       int pair, v4d_overlap_mode mode, vreal gradients[2][V4D_RECTANGLE_FIELDS]) {
    for (int lane = 0; lane < LANES; lane++, pair++) {
        double found[2][V4D_RECTANGLE_NUMBERS] = {0};
        if (batch->ios[pair] == V4D_EXTREME_PAIR) {
            v4d_extreme_rectangle_gradients(
                first->records + batch->first[pair] * V4D_RECTANGLE_FIELDS,
                second->records + batch->second[pair] * V4D_RECTANGLE_FIELDS, mode,
                batch->grad_result[pair], found);
        }
        for (int field = 0; field < V4D_RECTANGLE_NUMBERS; field++) {
            gradients[0][field][lane] = found[0][field];
            gradients[1][field][lane] = found[1][field];
        }
    }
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
        v4d_pair_sizes sizes = {.ios = v_load(batch->ios + pair)};
        sizes.first_is_smaller = put_smaller_first(records[0], records[1]);
        vreal smaller[V4D_RECTANGLE_FIELDS];
        vreal larger[V4D_RECTANGLE_FIELDS];
        v_load_records(records[0], V4D_RECTANGLE_FIELDS, smaller);
        v_load_records(records[1], V4D_RECTANGLE_FIELDS, larger);
        sizes.smaller = smaller[V4D_AREA];
        vreal pose[V4D_POSE_FIELDS];
        v4d_rectangle_pose(smaller, larger, pose);
        v4d_affine_gradient by_affine[2];
        v4d_differentiate_pose(pose, sizes, mode, v_load(batch->grad_result + pair), by_affine);
        const vmask extreme = sizes.ios == V4D_EXTREME_PAIR;
        vreal of_extremes[2][V4D_RECTANGLE_FIELDS];
        if (v_any(extreme)) {
            differentiate_extremes(first, second, batch, pair, mode, of_extremes);
        }
        for (int i = 0; i < 2; i++) {
            if (sums.rows[i]) {
                vreal given[V4D_RECTANGLE_FIELDS];
                read_rectangles(sets[i], indices[i], given);
                vreal gradient[V4D_RECTANGLE_FIELDS] = {0};
                v4d_rectangle_gradient(boxes[i], &by_affine[i], gradient);
                for (int field = 0; v_any(extreme) && field < V4D_RECTANGLE_NUMBERS; field++) {
                    gradient[field] = v_select(extreme, of_extremes[i][field], gradient[field]);
                }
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
        v4d_bounded_rectangle boxes[2];
        for (int i = 0; i < 2; i++) {
            read_rectangles(i ? second : first, indices.at, boxes[i].given);
            v4d_bound_rectangle(&boxes[i]);
        }
        const v4d_penalty penalty = v4d_distance_penalty(2, boxes[0].extents, boxes[1].extents);
        if (values) {
            v_store(values + box, v_load(values + box) + penalty.value);
        }
        for (int i = 0; i < 2; i++) {
            if (sums.rows[i]) {
                vreal gradient[V4D_RECTANGLE_FIELDS] = {0};
                v4d_gradient_of_bounds(&boxes[i], penalty.grads[i], penalty.magnification,
                                       gradient);
                add_to_rows(sums.rows[i], V4D_RECTANGLE_FIELDS, indices.at,
                            lanes_of(penalty.defined, first->count - box), gradient);
            }
        }
    }
}
