// Attention in single precision.
#define V4D_SINGLE_PRECISION

#include "ops/attention/cpu/backward.h"
#include "ops/attention/cpu/forward.h"

void V4D_CPU(attention)(v4d_call *call, const void *argument) {
    const v4d_attention_problem *problem = argument;
    if (problem->needs_double) {
        V4D_CPU(attention_double)(call, problem);
    } else {
        (problem->backward ? attention_backward : attention_forward)(call, problem);
    }
}
