// From a box's centre, sizes and rotation to its corners: what the kernels are given.
#pragma once

#include "runtime/instruction_set.h"

/// It is a backward pass if the gradients are given.
typedef struct v4d_corner_problem {
    v4d_rotation_form form;
    v4d_view centers, sizes, rotation;
    v4d_view corners; ///< in the backward pass, their gradient
    v4d_view grad_centers, grad_sizes, grad_rotation;
} v4d_corner_problem;

v4d_kernel V4D_EACH_ISA(corners);
