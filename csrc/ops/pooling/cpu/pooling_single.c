// Passes over rows in single precision.
#define V4D_SINGLE_PRECISION

#include "ops/pooling/cpu/rows.h"

void V4D_CPU(pooling)(v4d_call *call, const void *argument) {
    const v4d_pooling_problem *problem = argument;
    if (problem->needs_double) {
        V4D_CPU(pooling_double)(call, problem);
    } else {
        run_pass(call, problem);
    }
}
