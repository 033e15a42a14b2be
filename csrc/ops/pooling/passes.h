// The passes of each operator, given its checked arguments by slot.
#pragma once

#include "runtime/request.h"

enum v4d_pooling_slot {
    FEATURES = 1,
    COORDINATES,
    REDUCE,
    CELLS,
    DEPTH,
    PAIR_CELLS,
    DEPTH_INDICES,
    FEATURE_INDICES,
    CELL_COUNT,
    GIVEN_VOXELS,
    VOXEL_FEATURES,
    VOXEL_COORDINATES,
    VOXEL_OF_POINT,
    COUNTS,
    POOLED,
    GRAD_VOXEL_FEATURES,
    GRAD_POOLED,
    GRAD_FEATURES,
    GRAD_DEPTH,
};

void v4d_run_scatter(v4d_request *request);
void v4d_run_scatter_backward(v4d_request *request);

/// These two serve both versions. The first has no `DEPTH`.
void v4d_run_bev_pool(v4d_request *request);
void v4d_run_bev_pool_backward(v4d_request *request);
