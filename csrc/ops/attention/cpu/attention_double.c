// Attention in double precision.

#include "ops/attention/cpu/backward.h"
#include "ops/attention/cpu/forward.h"

void V4D_CPU(attention_double)(v4d_call *call, const void *argument) {
    const v4d_attention_problem *problem = argument;
    (problem->backward ? attention_backward : attention_forward)(call, problem);
}
