// The gradients of pairs of solids.
#include "geometry/cpu/boxes_3d.h"
#include "geometry/parallelepiped/box_gradients.h"

static void add_to_quaternion_box(v4d_oriented_box *box, const double by_corner[V4D_CORNER_NUMBERS],
                                  double *row) {
    vreal lanes[V4D_CORNER_NUMBERS];
    for (int number = 0; number < V4D_CORNER_NUMBERS; number++) {
        lanes[number] = v_splat(by_corner[number]);
    }
    v4d_gradient_of_quaternion_box(box, lanes);
    for (int number = 0; number < V4D_QUATERNION_NUMBERS; number++) {
        row[number] += lanes[number][0];
    }
}

static void differentiate_hulls(const box_set *const sets[2], const int64_t boxes[2],
                                v4d_overlap_mode mode, double grad_result, gradient_sums sums) {
    v4d_corners corners[2];
    v4d_oriented_box oriented[2];
    v4d_hull_gradients hulls;
    if (!V4D_CPU(read_pair_corners)(sets, boxes, corners, oriented) ||
        !v4d_differentiate_hulls(&corners[0], &corners[1], mode, &hulls)) {
        return;
    }
    const v4d_pair_sizes sizes = {v_splat(hulls.ios), v_splat(hulls.ratio),
                                  v_splat(hulls.smaller_volume), v_splat(hulls.smaller) == 0};
    const v4d_mode_derivatives by = v4d_differentiate_mode(mode, sizes, v_splat(grad_result));
    for (int i = 0; i < 2; i++) {
        const double by_own = i == hulls.smaller ? by.smaller[0] : by.larger[0];
        if (!sums.rows[i]) {
            continue;
        }
        double *row = sums.rows[i] + boxes[i] * V4D_CORNER_NUMBERS;
        if (v4d_has_quaternion(sets[i]->format)) {
            double by_corner[V4D_CORNER_NUMBERS] = {0};
            v4d_add_hull_gradient(&hulls, i, by.intersection[0], by_own, by_corner);
            add_to_quaternion_box(&oriented[i], by_corner, row);
        } else {
            v4d_add_hull_gradient(&hulls, i, by.intersection[0], by_own, row);
        }
    }
}

/// Converts the gradient of fits to that of their boxes' numbers.
V4D_INLINE void find_row_gradients(const box_set *set, const int64_t indices[LANES],
                                   v4d_fitted_box *fit, const v4d_affine_gradient *by_affine,
                                   vreal lanes[V4D_CORNER_NUMBERS]) {
    v4d_oriented_box oriented;
    if (v4d_has_quaternion(set->format)) {
        read_rows(set, indices, V4D_QUATERNION_NUMBERS, lanes);
        v4d_read_quaternion_box(lanes, &oriented);
        v4d_centred_corners(&oriented, lanes);
        fit->anchor = (v4d_point3){0};
    } else {
        load_corners(set, indices, lanes);
    }
    v4d_gradient_of_fit(fit, by_affine, lanes);
    if (v4d_has_quaternion(set->format)) {
        v4d_gradient_of_quaternion_box(&oriented, lanes);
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
                find_row_gradients(sets[i], indices[i], &fits[i].box, &by_affine[i], lanes);
                add_to_rows(sums.rows[i], V4D_CORNER_NUMBERS, indices[i], fitted, lanes);
            }
        }
    }
}
