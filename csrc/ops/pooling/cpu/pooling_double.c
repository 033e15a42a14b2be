// Passes over rows in double precision.

#include "ops/pooling/cpu/rows.h"

void V4D_CPU(pooling_double)(v4d_call *call, const void *argument) {
    run_pass(call, argument);
}
