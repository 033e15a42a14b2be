// Deformable convolution in single precision.
#define V4D_SINGLE_PRECISION

#include "ops/conv/cpu/backward.h"
#include "ops/conv/cpu/forward.h"

void V4D_CPU(conv)(v4d_call *call, const void *argument) {
    const v4d_conv_problem *problem = argument;
    if (problem->needs_double) {
        V4D_CPU(conv_double)(call, problem);
    } else {
        (problem->backward ? conv_backward : conv_forward)(call, problem);
    }
}
