// Points in boxes: what the kernels are given.
#pragma once

#include "geometry/box_format.h"
#include "points/clouds.h"
#include "runtime/instruction_set.h"

typedef struct v4d_in_boxes_problem {
    v4d_box_format format;
    v4d_batch points, boxes;
    /// Whether to list every pair of a box and a point in it, in the output that the call reserves.
    bool lists_pairs;
    int64_t *first_boxes;
} v4d_in_boxes_problem;

v4d_kernel V4D_EACH_ISA(in_boxes);
