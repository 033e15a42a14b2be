// Sparse convolution in single precision.
#define V4D_SINGLE_PRECISION

#include "ops/sparse_conv/cpu/passes.h"

void V4D_CPU(sparse_conv)(v4d_call *call, const void *argument) {
    const v4d_sparse_conv_problem *problem = argument;
    if (problem->needs_double) {
        V4D_CPU(sparse_conv_double)(call, problem);
    } else {
        run_pass(call, problem);
    }
}
