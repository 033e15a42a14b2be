// The sparse join, which lists the pairs of boxes that overlap: what the kernel is given.
#pragma once

#include "geometry/box_format.h"
#include "runtime/instruction_set.h"

/// The kernel reserves its two outputs, the pairs and their IoUs, once it has counted them.
typedef struct v4d_join_problem {
    v4d_box_format format;
    v4d_view boxes[2], frames[2];
    double min_iou;
    v4d_dtype iou_dtype;
} v4d_join_problem;

v4d_kernel V4D_EACH_ISA(join);
