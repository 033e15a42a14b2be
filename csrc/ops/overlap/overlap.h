// Box IoU, its other modes and its losses: what the kernels are given.
#pragma once

#include "geometry/box_format.h"
#include "geometry/leading_axes.h"
#include "geometry/modes.h"
#include "runtime/instruction_set.h"

#include <float.h>
#include <math.h>

/// A batch of pairwise problems has several "items". The views describe the first of them.
typedef struct v4d_overlap_problem {
    v4d_box_format format;
    v4d_overlap_mode mode;
    bool aligned, backward;
    v4d_view boxes[2];
    v4d_view result; ///< in the backward pass, its gradient
    v4d_view volume; ///< beside an IoU matrix of 3D boxes
    /// In an aligned forward pass, the gradients of each result by its own two boxes.
    v4d_view grad_boxes[2];
    /// An aligned backward pass may get those back, which spares it from finding them again.
    v4d_view saved[2];
    /// The items of an output follow one another.
    int64_t items;
    v4d_leading_axes boxes_axes[2], result_axes;
} v4d_overlap_problem;

/// An aligned pair's own gradient, times that of its result. Unless the boxes are float64, the
/// first is rounded to float as if it had been saved, so that both backward passes give the same
/// bits.
V4D_PORTABLE double v4d_scale_gradient(double gradient, double factor, bool float64) {
    if (fabs(gradient) <= FLT_MAX) {
        return factor * (float64 ? gradient : (float)gradient);
    }
    // The factor may bring it back into range. A factor of 0, as from a mask, always does.
    return factor == 0 ? 0 : factor * gradient;
}

v4d_kernel V4D_EACH_ISA(overlap);
