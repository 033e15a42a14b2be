// Sparse convolution in double precision.

#include "ops/sparse_conv/cpu/passes.h"

void V4D_CPU(sparse_conv_double)(v4d_call *call, const void *argument) {
    run_pass(call, argument);
}
