// The gradients of pairs of 3D boxes, and their DIoU penalty.
#include "geometry/cpu/boxes_3d.h"
#include "geometry/parallelepiped/box_gradients.h"

static void differentiate_hulls(const box_set *const sets[2], const int64_t boxes[2],
                                v4d_overlap_mode mode, double grad_result, gradient_sums sums) {
    v4d_corners corners[2];
    for (int i = 0; i < 2; i++) {
        read_corners(sets[i], boxes[i], &corners[i]);
    }
    v4d_hull_gradients hulls;
    if (!v4d_differentiate_hulls(&corners[0], &corners[1], mode, &hulls)) {
        return;
    }
    const v4d_pair_sizes sizes = {v_splat(hulls.ios), v_splat(hulls.ratio),
                                  v_splat(hulls.smaller_volume), v_splat(hulls.smaller) == 0};
    const v4d_mode_derivatives by = v4d_differentiate_mode(mode, sizes, v_splat(grad_result));
    for (int i = 0; i < 2; i++) {
        const double by_own = i == hulls.smaller ? by.smaller[0] : by.larger[0];
        if (sums.rows[i]) {
            v4d_add_hull_gradient(&hulls, i, by.intersection[0], by_own,
                                  sums.rows[i] + boxes[i] * V4D_CORNER_NUMBERS);
        }
    }
}

void V4D_CPU(differentiate_3d)(const box_set *first, const box_set *second, const pair_batch *batch,
                               v4d_overlap_mode mode, gradient_sums sums) {
    const box_set *const sets[2] = {first, second};
    for (int pair = 0; pair < batch->count; pair += LANES) {
        const int64_t *indices[2] = {batch->first + pair, batch->second + pair};
        const vreal ios = v_load(batch->ios + pair);
        for (unsigned rest = lanes_of(ios == NEEDS_HULLS, batch->count - pair); rest;
             rest &= rest - 1) {
            const int lane = __builtin_ctz(rest);
            differentiate_hulls(sets, (int64_t[]){indices[0][lane], indices[1][lane]}, mode,
                                batch->grad_result[pair + lane], sums);
        }
        const unsigned fitted = lanes_of(ios > 0, batch->count - pair);
        if (!fitted) {
            continue;
        }
        record_lanes fits[2];
        for (int i = 0; i < 2; i++) {
            load_fits(sets[i], indices[i], &fits[i]);
        }
        v4d_affine_gradient by_affine[2];
        v4d_differentiate_fits(&fits[0].box, &fits[1].box, ios, mode,
                               v_load(batch->grad_result + pair), by_affine);
        for (int i = 0; i < 2; i++) {
            if (sums.rows[i]) {
                vreal lanes[V4D_CORNER_NUMBERS];
                load_corners(sets[i], indices[i], lanes);
                v4d_gradient_of_fit(&fits[i].box, &by_affine[i], lanes);
                add_to_rows(sums.rows[i], V4D_CORNER_NUMBERS, indices[i], fitted, lanes);
            }
        }
    }
}

void V4D_CPU(add_3d_distances)(const box_set *first, const box_set *second, double *values,
                               gradient_sums sums) {
    for (int64_t box = 0; box < first->count; box += LANES) {
        const lane_indices indices = lanes_from(box);
        vreal boxes[2][V4D_CORNER_NUMBERS];
        v4d_extent extents[2][3];
        for (int i = 0; i < 2; i++) {
            load_corners(i ? second : first, indices.at, boxes[i]);
            v4d_find_extents(boxes[i], extents[i]);
        }
        const v4d_penalty penalty = v4d_distance_penalty(3, extents[0], extents[1]);
        if (values) {
            v_store(values + box, v_load(values + box) + penalty.value);
        }
        for (int i = 0; i < 2; i++) {
            if (sums.rows[i]) {
                v4d_gradient_of_extents(extents[i], penalty.grads[i], penalty.magnification,
                                        boxes[i]);
                add_to_rows(sums.rows[i], V4D_CORNER_NUMBERS, indices.at,
                            lanes_of(penalty.defined, first->count - box), boxes[i]);
            }
        }
    }
}
