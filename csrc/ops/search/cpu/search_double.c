// Searches in double precision.

#include "ops/search/cpu/farthest.h"
#include "ops/search/cpu/queries.h"

void V4D_CPU(search_double)(v4d_call *call, const void *argument) {
    const v4d_search_problem *problem = argument;
    (problem->search >= V4D_FARTHEST ? sample_clouds : answer_queries)(call, problem);
}
