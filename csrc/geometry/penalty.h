// The penalties that GIoU and DIoU subtract from the IoU. Unlike an overlap, they must be found for
// every pair, however far apart. So each box is first reduced to the few numbers that they need.
#pragma once

#include "geometry/distance.h"
#include "geometry/modes.h"
#include "geometry/rectangle/enclosure.h"
#include "geometry/rectangle/footprint.h"
#include "geometry/rectangle/upright.h"

/// For GIoU, an outline is a rectangle in normal form, whose x is NaN if the box isn't finite.
/// V4D_FILLED takes the place of its area, and is 0 for an empty box and otherwise 1.
enum {
    V4D_FILLED = V4D_AREA,
    V4D_Z = V4D_RECTANGLE_FIELDS,
    V4D_Z_SIZE,
    V4D_RADIANS,
    V4D_OUTLINE_FIELDS = 3 * sizeof(v4d_extent) / sizeof(vreal),
};

/// Those numbers of a box, or their gradients.
typedef union v4d_outline {
    vreal fields[V4D_OUTLINE_FIELDS];
    v4d_extent extents[3]; ///< for DIoU
} v4d_outline;

/// A mode's result is the IoU minus `value`, or 1 minus that for a loss.
typedef struct v4d_pair_penalty {
    vreal value;
    vreal by_iou; ///< the derivative of IoU - value with respect to the IoU
    /// In these lanes, the gradients of `value` at a fixed IoU are `grads` times `magnification`.
    /// In the others they are 0, and `grads` must be ignored.
    vmask has_gradient;
    v4d_outline grads[2];
    vreal magnification;
} v4d_pair_penalty;

V4D_INLINE vmask v4d_is_finite(vreal x) {
    return x * 0 == 0;
}

V4D_INLINE vmask v4d_outline_is_finite(v4d_overlap_mode mode, int axes, const v4d_outline *box) {
    if (v4d_is_giou(mode)) {
        return v4d_is_finite(box->fields[V4D_X]);
    }
    const v4d_extent *extents = box->extents;
    return v4d_is_finite(extents[0].centre * 0 + extents[1].centre * 0 +
                         extents[axes - 1].centre * 0);
}

/// Places one lane's pair again, in twice double's precision.
V4D_INLINE void v4d_place_needles(const vreal a[], const vreal b[], int lane,
                                  v4d_placed_pair *pair) {
    double boxes[2][V4D_EXACT_FIELDS];
    for (int i = 0; i < 2; i++) {
        const vreal *box = i ? b : a;
        for (int field = 0; field < V4D_RECTANGLE_FIELDS; field++) {
            boxes[i][field] = V_LANE(box[field], lane);
        }
        boxes[i][V4D_DEGREES_LOST] =
            v4d_degrees_lost(V_LANE(box[V4D_RADIANS], lane), boxes[i][V4D_DEGREES]);
    }
    const v4d_placement2 place = v4d_place_exactly(boxes[0], boxes[1]);
    // If that overflows, the boxes are so far apart that the last digits don't matter.
    if (isfinite(place.x) && isfinite(place.y)) {
        V_LANE(pair->offset.x, lane) = place.x;
        V_LANE(pair->offset.y, lane) = place.y;
    }
    V_LANE(pair->sine, lane) = place.sine;
    V_LANE(pair->cosine, lane) = place.cosine;
}

/// `a` must have the longest side.
V4D_INLINE void v4d_place_pair(const vreal a[], const vreal b[], vmask finite,
                               v4d_placed_pair *pair) {
    const v4d_point2 d = {b[V4D_X] - a[V4D_X], b[V4D_Y] - a[V4D_Y]};
    const vmask parallel = a[V4D_DEGREES] == b[V4D_DEGREES];
    *pair = (v4d_placed_pair){
        {{a[V4D_WIDTH], a[V4D_HEIGHT]}, {b[V4D_WIDTH], b[V4D_HEIGHT]}},
        {d.x * a[V4D_COSINE] - d.y * a[V4D_SINE], d.x * a[V4D_SINE] + d.y * a[V4D_COSINE]},
        v_select(parallel, v_splat(0), a[V4D_COSINE] * b[V4D_SINE] - a[V4D_SINE] * b[V4D_COSINE]),
        v_select(parallel, v_splat(1), a[V4D_COSINE] * b[V4D_COSINE] + a[V4D_SINE] * b[V4D_SINE]),
    };
    // Rounding moves the second box by 1e-16 of the longest side, which matters only if both are
    // thin.
    const vreal thickest =
        v_max(v_min(a[V4D_WIDTH], a[V4D_HEIGHT]), v_min(b[V4D_WIDTH], b[V4D_HEIGHT]));
    const vmask needles =
        finite & (thickest > 0) & (thickest < 1e-7 * v_max(a[V4D_WIDTH], a[V4D_HEIGHT]));
    if (v_any(needles)) {
        V4D_UNROLL(1)
        for (int lane = 0; lane < LANES; lane++) {
            if (V_LANE(needles, lane) & 1) {
                v4d_place_needles(a, b, lane, pair);
            }
        }
    }
}

/// Converts the gradient of a placed pair to those of its outlines.
V4D_INLINE void v4d_unplace_gradient(const vreal frame[], const v4d_placed_gradient *placed,
                                     v4d_outline grads[2]) {
    const v4d_point2 by = placed->offset;
    V4D_UNROLL(2)
    for (int i = 0; i < 2; i++) {
        vreal *fields = grads[i].fields;
        const real sign = i ? 1 : -1;
        fields[V4D_X] = sign * (by.x * frame[V4D_COSINE] + by.y * frame[V4D_SINE]);
        fields[V4D_Y] = sign * (by.y * frame[V4D_COSINE] - by.x * frame[V4D_SINE]);
        fields[V4D_WIDTH] = placed->sides[i][0];
        fields[V4D_HEIGHT] = placed->sides[i][1];
        fields[V4D_DEGREES] = -V4D_RADIANS_PER_DEGREE * placed->turns[i];
    }
}

/// Swaps the two outlines in these lanes.
V4D_INLINE void v4d_swap_outlines(vmask lanes, const v4d_outline *a, const v4d_outline *b,
                                  v4d_outline swapped[2]) {
    V4D_UNROLL(16)
    for (int field = 0; field < V4D_OUTLINE_FIELDS; field++) {
        swapped[0].fields[field] = v_select(lanes, b->fields[field], a->fields[field]);
        swapped[1].fields[field] = v_select(lanes, a->fields[field], b->fields[field]);
    }
}

/// The fraction of the enclosure that neither box covers. The union's size is the sum of the boxes'
/// sizes over 1 + IoU, so the IoU is all that this needs of their overlap.
V4D_INLINE void v4d_enclosure_penalty(v4d_box_format format, const v4d_outline *first,
                                      const v4d_outline *second, vreal iou, bool with_gradients,
                                      v4d_pair_penalty *penalty) {
    const vreal zero = v_splat(0);
    const bool upright = format.shape == V4D_UPRIGHT_BOXES;
    const vmask swap = v_max(second->fields[V4D_WIDTH], second->fields[V4D_HEIGHT]) >
                       v_max(first->fields[V4D_WIDTH], first->fields[V4D_HEIGHT]);
    v4d_outline boxes[2];
    v4d_swap_outlines(swap, first, second, boxes);
    const vreal *a = boxes[0].fields;
    const vreal *b = boxes[1].fields;
    const vmask finite = v4d_is_finite(a[V4D_X]) & v4d_is_finite(b[V4D_X]);
    v4d_placed_pair pair;
    v4d_place_pair(a, b, finite, &pair);
    v4d_enclosure e;
    v4d_enclose(&pair, &e);

    const vreal z[2] = {a[V4D_Z], b[V4D_Z]};
    const vreal z_sizes[2] = {a[V4D_Z_SIZE], b[V4D_Z_SIZE]};
    const v4d_vertical vertical = v4d_vertical_of(z, z_sizes, v4d_fraction_below(format));
    const vreal joint = v4d_joint_height(&vertical);
    const vreal over_hull = 1 / ((1 + iou) * e.hull);
    vreal per_area[2] = {a[V4D_FILLED] * over_hull, b[V4D_FILLED] * over_hull};
    for (int i = 0; i < 2 && upright; i++) {
        per_area[i] *= z_sizes[i] / joint;
    }
    const vreal covered = per_area[0] * e.areas[0] + per_area[1] * e.areas[1];
    // The hull has no area if both boxes are empty, and NaN if their distance overflows.
    const vmask measured = (e.hull > 1e-150) & (covered >= 0);
    // Where the union is convex, rounding must not make the GIoU differ from the IoU.
    const vmask has_gap = finite & ~(measured & (covered > 1 - 1e-13));
    penalty->value = v_select(has_gap, v_select(measured, 1 - covered, v_splat(1)), zero);
    if (!with_gradients) {
        return;
    }
    // Boxes that only touch have no gap either, but then the IoU has no gradient to go by.
    penalty->has_gradient = (has_gap | (finite & (iou == 0))) & measured;
    penalty->by_iou = v_select(penalty->has_gradient, 1 - covered / (1 + iou), v_splat(1));
    penalty->magnification = v_splat(1);
    const vreal by_areas[2] = {-per_area[0], -per_area[1]};
    v4d_placed_gradient placed;
    v4d_differentiate_enclosure(&e, covered / e.hull, by_areas, &placed);
    v4d_outline grads[2] = {0};
    v4d_unplace_gradient(a, &placed, grads);
    if (upright) {
        vreal by_z[2];
        vreal by_size[2];
        v4d_differentiate_shared_height(&vertical, by_z, by_size);
        for (int i = 0; i < 2; i++) {
            const vreal per_height = boxes[i].fields[V4D_FILLED] * over_hull * e.areas[i];
            grads[i].fields[V4D_Z] = -covered * by_z[i] / joint;
            grads[i].fields[V4D_Z_SIZE] = (covered * (1 - by_size[i]) - per_height) / joint;
        }
    }
    v4d_swap_outlines(swap, &grads[0], &grads[1], penalty->grads);
}

/// Without `with_gradients`, only `value` is set. DIoU doesn't read `iou`.
V4D_INLINE void v4d_penalise(v4d_overlap_mode mode, v4d_box_format format, const v4d_outline *a,
                             const v4d_outline *b, vreal iou, bool with_gradients,
                             v4d_pair_penalty *penalty) {
    if (v4d_is_giou(mode)) {
        v4d_enclosure_penalty(format, a, b, iou, with_gradients, penalty);
        return;
    }
    const bool detached = mode == V4D_DETACHED_DIOU_LOSS;
    // Each number of axes gets a copy, in which the loops unroll.
    const v4d_penalty found = v4d_axes_of(format) == 2
                                  ? v4d_distance_penalty(2, a->extents, b->extents, detached)
                                  : v4d_distance_penalty(3, a->extents, b->extents, detached);
    penalty->value = found.value;
    if (!with_gradients) {
        return;
    }
    penalty->by_iou = v_splat(1);
    penalty->has_gradient = found.defined;
    penalty->magnification = found.magnification;
    for (int i = 0; i < 2; i++) {
        penalty->grads[i] = (v4d_outline){0};
        for (int axis = 0; axis < v4d_axes_of(format); axis++) {
            penalty->grads[i].extents[axis] = found.grads[i][axis];
        }
    }
}
