// Searches in single precision.
#define V4D_SINGLE_PRECISION

#include "ops/search/cpu/farthest.h"
#include "ops/search/cpu/queries.h"

void V4D_CPU(search)(v4d_call *call, const void *argument) {
    const v4d_search_problem *problem = argument;
    if (problem->needs_double) {
        V4D_CPU(search_double)(call, problem);
    } else {
        (problem->search >= V4D_FARTHEST ? sample_clouds : answer_queries)(call, problem);
    }
}
