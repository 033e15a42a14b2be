// The overlap of upright boxes of any sizes and aspect ratios, and its gradients. Both come from
// the fraction of each box that the other covers, which is always within range.
#include "geometry/rectangle/rectangle_fields.h"
#include "geometry/rectangle/unbounded.h"

#include <float.h>
#include <math.h>
#include <string.h>

typedef struct coverage {
    double of_footprint[2], of_volume[2];
    unbounded area; ///< of the footprints' intersection
} coverage;

static V4D_SCALAR coverage find_coverage(const v4d_upright_pair *pair) {
    coverage found;
    for (int i = 0; i < 2; i++) {
        found.of_footprint[i] =
            v4d_extreme_rectangle_overlap(pair->footprints[i], pair->footprints[!i], V4D_IOF);
        found.of_volume[i] = found.of_footprint[i] * (pair->shared_height / pair->heights[i]);
    }
    // The smaller fraction may have underflowed.
    const int most = found.of_footprint[1] > found.of_footprint[0];
    const double *box = pair->footprints[most];
    found.area = u_times(found.of_footprint[most],
                         u_product(u_scaled(box[V4D_WIDTH], 0), u_scaled(box[V4D_HEIGHT], 0)));
    return found;
}

/// The union's volume is the intersection's, times this over the product of the fractions.
static V4D_SCALAR double either_of(const double fractions[2]) {
    return fractions[0] + fractions[1] * (1 - fractions[0]);
}

static V4D_SCALAR double iou_of(const double fractions[2]) {
    const double least = fmin(fractions[0], fractions[1]);
    return least > 0 ? least * fmin(fmax(fractions[0], fractions[1]) / either_of(fractions), 1.0)
                     : 0;
}

V4D_SCALAR double v4d_extreme_upright_overlap(const v4d_upright_pair *pair, v4d_overlap_mode mode) {
    const coverage found = find_coverage(pair);
    if (mode == V4D_INTERSECTION) {
        return u_to_double(u_product(found.area, u_scaled(pair->shared_height, 0)));
    }
    return mode == V4D_IOF ? found.of_volume[0] : iou_of(found.of_volume);
}

V4D_SCALAR void v4d_extreme_upright_gradients(const v4d_upright_pair *pair, v4d_overlap_mode mode,
                                              double grad_result, v4d_upright_gradients *result) {
    const coverage found = find_coverage(pair);
    memset(result, 0, sizeof *result);
    if (mode == V4D_INTERSECTION) {
        v4d_extreme_rectangle_gradients(pair->footprints[0], pair->footprints[1], mode,
                                        grad_result * pair->shared_height, result->footprints);
        // An infinity would turn a derivative of 0 into NaN.
        const double by_height = u_to_double(u_product(found.area, u_scaled(grad_result, 0)));
        result->shared = fmax(fmin(by_height, DBL_MAX), -DBL_MAX);
        result->unit = 1;
        return;
    }
    result->unit = pair->shared_height;
    const double iou = iou_of(found.of_volume);
    // At an IoU of 1 the derivatives are 0, and rounding must not make them anything else.
    if (mode == V4D_IOU && !(iou > 0 && iou <= 1 - 1e-13)) {
        return;
    }
    for (int i = 0; i < (mode == V4D_IOF ? 1 : 2); i++) {
        const double root = mode == V4D_IOF ? 1 : iou / found.of_volume[i];
        const double by_fraction = grad_result * root * root;
        double parts[2][V4D_RECTANGLE_NUMBERS];
        v4d_extreme_rectangle_gradients(pair->footprints[i], pair->footprints[!i], V4D_IOF,
                                        by_fraction * (pair->shared_height / pair->heights[i]),
                                        parts);
        for (int field = 0; field < V4D_RECTANGLE_NUMBERS; field++) {
            result->footprints[i][field] += parts[0][field];
            result->footprints[!i][field] += parts[1][field];
        }
        result->own[i] = -by_fraction * found.of_volume[i];
        result->shared -= result->own[i];
    }
}
