// Boxes whose corners rounding has moved too far for a parallelepiped to stand for them.
#pragma once

#include "geometry/cpu/solid_records.h"

/// Measures a vector of pairs of boxes that are given by corners, to about 1e-7. Returns the lanes
/// in which it has. The others need the general code for hulls.
vmask V4D_CPU(measure_warped)(const box_set *const sets[2], const int64_t boxes[2][LANES],
                              v4d_fitted_overlap *overlap);
