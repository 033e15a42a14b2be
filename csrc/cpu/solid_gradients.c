// The gradients of pairs of 3D boxes, and their DIoU penalty.
#include "cpu/solid_boxes.h"

#include "math/cube_flows.h"
#include "math/distance.h"

static void load_corners(const box_set *set, const int64_t indices[LANES], corner_lanes *lanes) {
    v4d_corners boxes[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        read_corners(set, indices[lane], &boxes[lane]);
    }
    transpose_corners(boxes, lanes);
}

V4D_INLINE void set_row(v4d_affine *affine, int row, v4d_point3 p) {
    affine->at[row][0] = p.x;
    affine->at[row][1] = p.y;
    affine->at[row][2] = p.z;
}

static void flows_of_fits(const v4d_fitted_box *a, const v4d_fitted_box *b, vreal share,
                          v4d_overlap_mode mode, vreal slope, v4d_flows result[2]) {
    const vreal volume_a = v4d_fitted_volume(a);
    const vreal volume_b = v4d_fitted_volume(b);
    v4d_pair_sizes sizes = {share, .smaller = v_min(volume_a, volume_b),
                            .first_is_smaller = volume_a <= volume_b};
    const v4d_parallelepiped larger = v4d_larger_in_smaller(a, b, sizes.first_is_smaller);
    v4d_point3 rows[3];
    sizes.ratio = v_abs(v4d_invert_axes(larger.axes, rows));
    v4d_affine slabs;
    v4d_affine axes;
#pragma GCC unroll 8
    for (int i = 0; i < 3; i++) {
        set_row(&axes, i, larger.axes[i]);
        set_row(&slabs, i, rows[i]);
        slabs.at[i][V4D_CONSTANT] = -v4d_dot(rows[i], larger.centre);
    }
    const vreal aspect = v_max(v4d_fitted_aspect(a), v4d_fitted_aspect(b));
    const vreal tolerance = v4d_touching_share(aspect);
    const vmask upright = v4d_parallelepiped_upright(&larger);
    v4d_flows of_smaller = v4d_prism_flows(&slabs, tolerance);
    if (v_any((share > 0) & ~upright)) {
        const v4d_flows general = v4d_cube_flows(&slabs, tolerance);
#pragma GCC unroll 12
        for (int i = 0; i < 12; i++) {
            vreal *flow = &of_smaller.at[i / 4][i % 4];
            *flow = v_select(upright, *flow, general.at[i / 4][i % 4]);
        }
    }
    const v4d_flows of_larger = v4d_flows_of_larger(3, &of_smaller, share, &slabs, &axes);
    v4d_flows_of_result(3, &of_smaller, &of_larger, sizes.first_is_smaller,
                        v4d_slopes_of_mode(mode, sizes, slope), result);
}

/// Replaces the corners with their gradients. The fit's centre is the mean of the corners, and an
/// axis their mean with signs that say at which end of it each one lies.
static void gradient_of_fit(const v4d_fitted_box *box, const v4d_flows *flows,
                            corner_lanes *lanes) {
    v4d_point3 rows[3];
    v4d_invert_axes(box->shape.axes, rows);
    v4d_point3 by_term[4];
    vreal middles[3];
#pragma GCC unroll 8
    for (int term = 0; term < 4; term++) {
        by_term[term] = (v4d_point3){0};
#pragma GCC unroll 8
        for (int k = 0; k < 3; k++) {
            by_term[term] = v4d_add(by_term[term], v4d_scale(rows[k], 0.125 * flows->at[k][term]));
        }
    }
#pragma GCC unroll 8
    for (int k = 0; k < 3; k++) {
        middles[k] = v4d_dot(rows[k], box->shape.centre);
    }
    for (v4d_point3 *corner = lanes->corners; corner < lanes->corners + V4D_CORNERS; corner++) {
        const v4d_point3 place = v4d_subtract(*corner, box->anchor);
        v4d_point3 sum = by_term[V4D_CONSTANT];
#pragma GCC unroll 8
        for (int k = 0; k < 3; k++) {
            vreal end = v_select(v4d_dot(rows[k], place) > middles[k], v_splat(1), v_splat(-1));
            sum = v4d_add(sum, v4d_scale(by_term[k], end));
        }
        corner->x = sum.x;
        corner->y = sum.y;
        corner->z = sum.z;
    }
}

static void differentiate_hulls(const box_set *const sets[2], const int64_t boxes[2],
                                v4d_overlap_mode mode, double slope, gradient_sums sums) {
    v4d_corners corners[2];
    for (int i = 0; i < 2; i++) {
        read_corners(sets[i], boxes[i], &corners[i]);
    }
    v4d_hull_slopes hulls;
    if (!v4d_hull_overlap_slopes(&corners[0], &corners[1], &hulls)) {
        return;
    }
    const v4d_pair_sizes sizes = {v_splat(hulls.share), v_splat(hulls.ratio),
                                  v_splat(hulls.smaller_volume), v_splat(hulls.smaller) == 0};
    const v4d_mode_slopes by = v4d_slopes_of_mode(mode, sizes, v_splat(slope));
    for (int i = 0; i < 2; i++) {
        const double by_own = i == hulls.smaller ? by.smaller[0] : by.larger[0];
        for (int64_t corner = 0; sums.rows[i] && corner < V4D_CORNERS; corner++) {
            double *to = sums.rows[i] + boxes[i] * CORNER_DOUBLES + 3 * corner;
            v4d_xyz sum = v4d_xyz_step((v4d_xyz){to[0], to[1], to[2]}, by.shared[0],
                                       hulls.shared[i].at[corner]);
            sum = v4d_xyz_step(sum, by_own, hulls.own[i].at[corner]);
            memcpy(to, &sum, sizeof sum);
        }
    }
}

void V4D_CPU(differentiate_solid)(const box_set *first, const box_set *second,
                                  const pair_batch *batch, v4d_overlap_mode mode,
                                  gradient_sums sums) {
    const box_set *const sets[2] = {first, second};
    for (int pair = 0; pair < batch->count; pair += LANES) {
        const int64_t *indices[2] = {batch->first + pair, batch->second + pair};
        const vreal share = v_load(batch->share + pair);
        for (unsigned rest = lanes_of(share == NEEDS_HULLS, batch->count - pair); rest;
             rest &= rest - 1) {
            const int lane = __builtin_ctz(rest);
            differentiate_hulls(sets, (int64_t[]){indices[0][lane], indices[1][lane]}, mode,
                                batch->slope[pair + lane], sums);
        }
        const unsigned fitted = lanes_of(share > 0, batch->count - pair);
        if (!fitted) {
            continue;
        }
        record_lanes fits[2];
        for (int i = 0; i < 2; i++) {
            load_fits(sets[i], indices[i], &fits[i]);
        }
        v4d_flows flows[2];
        flows_of_fits(&fits[0].box, &fits[1].box, share, mode, v_load(batch->slope + pair), flows);
        for (int i = 0; i < 2; i++) {
            if (sums.rows[i]) {
                corner_lanes lanes;
                load_corners(sets[i], indices[i], &lanes);
                gradient_of_fit(&fits[i].box, &flows[i], &lanes);
                add_to_rows(sums.rows[i], CORNER_DOUBLES, indices[i], fitted, lanes.fields);
            }
        }
    }
}

static void find_extents(const corner_lanes *box, v4d_extent extents[3]) {
    for (int k = 0; k < 3; k++) {
        v4d_extent e = {v_splat(0), box->fields[k], box->fields[k]};
        for (int f = k; f < CORNER_DOUBLES; f += 3) {
            e = (v4d_extent){e.centre + 0.125 * box->fields[f], v_min(e.lower, box->fields[f]),
                             v_max(e.upper, box->fields[f])};
        }
        extents[k] = e;
    }
}

/// Replaces the corners with their gradients. Corners that tie for an end share its gradient.
static void gradient_of_extents(const v4d_extent extents[3], const v4d_extent slopes[3],
                                corner_lanes *box) {
    const vreal one = v_splat(1);
    const vreal zero = v_splat(0);
    for (int k = 0; k < 3; k++) {
        vreal lowest = zero;
        vreal highest = zero;
        for (int f = k; f < CORNER_DOUBLES; f += 3) {
            lowest += v_select(box->fields[f] == extents[k].lower, one, zero);
            highest += v_select(box->fields[f] == extents[k].upper, one, zero);
        }
        const vreal by_lower = slopes[k].lower / lowest;
        const vreal by_upper = slopes[k].upper / highest;
        for (int f = k; f < CORNER_DOUBLES; f += 3) {
            box->fields[f] = 0.125 * slopes[k].centre +
                             v_select(box->fields[f] == extents[k].lower, by_lower, zero) +
                             v_select(box->fields[f] == extents[k].upper, by_upper, zero);
        }
    }
}

void V4D_CPU(add_solid_distances)(const box_set *first, const box_set *second, double *values,
                                  gradient_sums sums) {
    for (int64_t box = 0; box < first->count; box += LANES) {
        const lane_indices indices = lanes_from(box);
        corner_lanes boxes[2];
        v4d_extent extents[2][3];
        for (int i = 0; i < 2; i++) {
            load_corners(i ? second : first, indices.at, &boxes[i]);
            find_extents(&boxes[i], extents[i]);
        }
        const v4d_penalty penalty = v4d_distance_penalty(3, extents[0], extents[1]);
        if (values) {
            v_store(values + box, v_load(values + box) + penalty.value);
        }
        for (int i = 0; i < 2; i++) {
            if (sums.rows[i]) {
                gradient_of_extents(extents[i], penalty.slopes[i], &boxes[i]);
                add_to_rows(sums.rows[i], CORNER_DOUBLES, indices.at,
                            lanes_of(penalty.defined, first->count - box), boxes[i].fields);
            }
        }
    }
}
