// The overlap of two upright boxes, which is that of their footprints times that of their heights.
#pragma once

#include "geometry/affine_gradient.h"
#include "geometry/rectangle/rectangle_fields.h"

/// Two boxes along z.
typedef struct v4d_vertical {
    vreal sizes[2];
    /// From the second box's floor up to the first's roof, and from the first's up to the second's.
    vreal reaches[2];
    real below; ///< the fraction of a box's height that lies below its z
} v4d_vertical;

/// The rounding error of a + b.
V4D_INLINE vreal v4d_error_of_sum(vreal a, vreal b) {
    const vreal part_of_b = (a + b) - a;
    return (a - ((a + b) - part_of_b)) + (b - part_of_b);
}

/// The sums keep their rounding errors, so a flat box that lies across the roof of a tall one is
/// measured relative to its own height. The products are exact, as `below` is 0 or 1/2.
V4D_INLINE v4d_vertical v4d_vertical_of(const vreal z[2], const vreal sizes[2], real below) {
    const vreal rise = z[1] - z[0];
    const vreal rise_error = v4d_error_of_sum(z[1], -z[0]);
    v4d_vertical vertical = {{sizes[0], sizes[1]}, {-rise, rise}, below};
    V4D_UNROLL(2)
    for (int i = 0; i < 2; i++) {
        const vreal up = (1 - below) * sizes[i];
        const vreal down = below * sizes[!i];
        vertical.reaches[i] = ((up + down) + vertical.reaches[i]) +
                              (v4d_error_of_sum(up, down) + (i ? rise_error : -rise_error));
    }
    return vertical;
}

/// The height that the two boxes share. It is 0 if they are apart.
V4D_INLINE vreal v4d_shared_height(const v4d_vertical *v) {
    const vreal least = v_min(v_min(v->sizes[0], v->sizes[1]), v_min(v->reaches[0], v->reaches[1]));
    return v_select((v->reaches[0] > 0) & (v->reaches[1] > 0), least, v_splat(0));
}

/// From the lower floor to the higher roof.
V4D_INLINE vreal v4d_joint_height(const v4d_vertical *v) {
    return v_max(v_max(v->sizes[0], v->sizes[1]), v_max(v->reaches[0], v->reaches[1]));
}

/// Whether a volume and its gradients stay within range. The footprints must be ordinary too.
V4D_INLINE vmask v4d_heights_are_ordinary(const v4d_vertical *v) {
    return (v_max(v->sizes[0], v->sizes[1]) < 1e20) & (v_min(v->sizes[0], v->sizes[1]) > 1e-40);
}

/// The derivatives of the shared height, by each box's z and size. Where two roofs or two floors
/// are level, each box gets half. The joint height's are 0 and 1 minus these.
V4D_INLINE void v4d_differentiate_shared_height(const v4d_vertical *v, vreal by_z[2],
                                                vreal by_size[2]) {
    // Whether the first box's roof is the lower, and its floor the higher. Either comparison has a
    // form for each box, and that of the flatter box keeps more digits.
    const vmask first_is_flatter = v->sizes[0] <= v->sizes[1];
    vreal inner[2];
    V4D_UNROLL(2)
    for (int end = 0; end < 2; end++) {
        const vreal margin = v_select(first_is_flatter, v->reaches[!end] - v->sizes[0],
                                      v->sizes[1] - v->reaches[end]);
        inner[end] =
            v_select(margin > 0, v_splat(1), v_select(margin == 0, v_splat(0.5), v_splat(0)));
    }
    by_z[0] = inner[0] - inner[1];
    by_z[1] = -by_z[0];
    by_size[0] = inner[0] * (1 - v->below) + inner[1] * v->below;
    by_size[1] = 1 - by_size[0];
}

/// For an ordinary pair. `ios` is the footprints' intersection over the smaller of their `areas`.
V4D_INLINE vreal v4d_upright_result(v4d_overlap_mode mode, const v4d_vertical *v,
                                    const vreal areas[2], vreal ios) {
    const vreal volumes[2] = {areas[0] * v->sizes[0], areas[1] * v->sizes[1]};
    const vreal smaller = v_min(volumes[0], volumes[1]);
    const vreal shared = v_min(ios * v_min(areas[0], areas[1]) * v4d_shared_height(v), smaller);
    if (mode == V4D_INTERSECTION) {
        return shared;
    }
    return shared /
           (mode == V4D_IOF ? volumes[0] : v_max(volumes[0], volumes[1]) + (smaller - shared));
}

/// A result's derivatives with respect to the relative growth of the shared height and of each
/// box's height. Their sums are divided by `unit` last, so that terms which cancel can't overflow.
typedef struct v4d_height_derivatives {
    vreal shared, own[2], unit;
} v4d_height_derivatives;

/// As v4d_differentiate_mode, given the sizes of the footprints. It also fills in `heights`.
V4D_INLINE v4d_mode_derivatives v4d_differentiate_upright(v4d_overlap_mode mode,
                                                          v4d_pair_sizes footprints,
                                                          const v4d_vertical *v, vreal grad_result,
                                                          v4d_height_derivatives *heights) {
    // Here "smaller" goes on meaning the box with the smaller footprint.
    const vmask first = footprints.first_is_smaller;
    const vreal smaller = v_select(first, v->sizes[0], v->sizes[1]);
    const vreal larger = v_select(first, v->sizes[1], v->sizes[0]);
    const vreal shared = v4d_shared_height(v);
    const v4d_pair_sizes volumes = {footprints.ios * (shared / smaller),
                                    footprints.ratio * (larger / smaller),
                                    footprints.smaller * smaller, first};
    v4d_mode_derivatives by = v4d_differentiate_mode(mode, volumes, grad_result);
    heights->shared = by.intersection * volumes.ios;
    heights->own[0] = v_select(first, by.smaller, by.larger);
    heights->own[1] = v_select(first, by.larger, by.smaller);
    heights->unit = shared;
    by.intersection *= shared / smaller;
    return by;
}

/// Sets the gradients of one box's z and size.
V4D_INLINE void v4d_gradient_of_heights(const v4d_vertical *v, const v4d_height_derivatives *by,
                                        int box, vreal *of_z, vreal *of_size) {
    vreal by_z[2];
    vreal by_size[2];
    v4d_differentiate_shared_height(v, by_z, by_size);
    const vreal fraction = v4d_shared_height(v) / v->sizes[box];
    *of_z = by->shared * by_z[box] / by->unit;
    *of_size = (by->shared * by_size[box] + by->own[box] * fraction) / by->unit;
}
