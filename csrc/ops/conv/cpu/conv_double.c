// Deformable convolution in double precision.

#include "ops/conv/cpu/backward.h"
#include "ops/conv/cpu/forward.h"

void V4D_CPU(conv_double)(v4d_call *call, const void *argument) {
    const v4d_conv_problem *problem = argument;
    (problem->backward ? conv_backward : conv_forward)(call, problem);
}
