// How scores are ranked, and how IoUs are compared with a threshold.
#pragma once

#include "runtime/portable.h"

#include <math.h>
#include <string.h>

/// A key that sorts scores from high to low. NaN comes first, and +0 ties with -0.
V4D_PORTABLE uint64_t v4d_rank_key(double score) {
    const uint64_t sign = UINT64_C(1) << 63;
    double size = fabs(score);
    uint64_t bits = 0;
    memcpy(&bits, &size, sizeof bits);
    return isnan(score) ? 0 : score < 0 ? sign + bits : sign - bits;
}

/// The margin within which an IoU counts as equal to a threshold, so that rounding doesn't decide
/// whether 3/10 exceeds 0.3. It is 0 for thresholds of 0 and 1, where IoUs are exact.
V4D_PORTABLE double v4d_rounding_allowance(double threshold) {
    return threshold > 0 && threshold < 1 ? 1e-12 * threshold * (1 - threshold) : 0;
}
