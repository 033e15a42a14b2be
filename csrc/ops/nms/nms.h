// Non-maximum suppression: what the kernels are given.
#pragma once

#include "geometry/box_format.h"
#include "runtime/instruction_set.h"

/// The kernel reserves the indices to keep once it has counted them.
typedef struct v4d_nms_problem {
    v4d_box_format format;
    v4d_view boxes, scores, labels;
    double threshold;
    v4d_view suppressors; ///< an output, if it has data
} v4d_nms_problem;

v4d_kernel V4D_EACH_ISA(nms);
