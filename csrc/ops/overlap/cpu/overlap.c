#include "ops/overlap/cpu/passes.h"

void V4D_CPU(overlap)(v4d_call *call, const void *argument) {
    const v4d_overlap_problem *problem = argument;
    if (problem->aligned) {
        V4D_CPU(aligned)(call, problem);
    } else if (problem->backward) {
        V4D_CPU(pairwise_backward)(call, problem);
    } else {
        V4D_CPU(pairwise_forward)(call, problem);
    }
}
