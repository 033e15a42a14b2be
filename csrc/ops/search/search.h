// Searches in point clouds: what the kernels are given.
#pragma once

#include "points/clouds.h"
#include "runtime/instruction_set.h"

typedef enum v4d_search {
    V4D_BALL_QUERY,
    V4D_NEAREST,
    V4D_FARTHEST,
    V4D_FARTHEST_BY_DISTANCE,
} v4d_search;

typedef struct v4d_search_problem {
    v4d_search search;
    bool needs_double;
    v4d_batch points; ///< or the matrices of their distances
    v4d_batch queries;
    double radius, min_radius;
    /// The outputs are contiguous, with `count` numbers for each query, or else for each cloud.
    int64_t count;
    int64_t *indices;
    void *distances;
} v4d_search_problem;

v4d_kernel V4D_EACH_ISA(search), V4D_EACH_ISA(search_double);
