// Voxelization: what the kernels are given.
#pragma once

#include "runtime/instruction_set.h"

/// The arrays are by x, y and z. For points of 32 bits or fewer, the numbers are those of floats.
typedef struct v4d_voxel_grid {
    double low[3], size[3], cells[3];
} v4d_voxel_grid;

typedef struct v4d_voxelize_problem {
    v4d_view points;
    v4d_voxel_grid grid;
    /// If true, the call reserves the voxels, their coordinates and their counts.
    bool fills_voxels;
    int64_t max_points, max_voxels;
    int64_t *coordinates; ///< otherwise, those of each point
} v4d_voxelize_problem;

v4d_kernel V4D_EACH_ISA(voxelize);
