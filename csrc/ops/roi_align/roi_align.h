// Rotated RoIAlign: what the kernels are given.
#pragma once

#include "ops/roi_align/grids.h"
#include "runtime/instruction_set.h"

typedef struct v4d_roi_align_problem {
    bool backward, needs_double;
    v4d_view maps;   ///< the input, or in the backward pass its gradient
    v4d_view pooled; ///< the output, or in the backward pass its gradient
    v4d_roi_grids grids;
} v4d_roi_align_problem;

v4d_kernel V4D_EACH_ISA(roi_align), V4D_EACH_ISA(roi_align_double);
