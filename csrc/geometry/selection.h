// How scores are ranked, and IoUs held against a threshold.
#pragma once

#include "runtime/portable.h"

#include <math.h>
#include <string.h>

/// Rises as the score falls. NaN comes first, and the two zeros tie.
V4D_PORTABLE uint64_t v4d_rank_key(double score) {
    const uint64_t sign = UINT64_C(1) << 63;
    double size = fabs(score);
    uint64_t bits = 0;
    memcpy(&bits, &size, sizeof bits);
    return isnan(score) ? 0 : score < 0 ? sign + bits : sign - bits;
}

/// An IoU that equals a threshold, such as 1/2 or 3/10, must not land on either side of it by
/// rounding. The allowance vanishes at 0 and 1, where IoUs are exact.
V4D_PORTABLE double v4d_rounding_allowance(double threshold) {
    return threshold > 0 && threshold < 1 ? 1e-12 * threshold * (1 - threshold) : 0;
}
