// Turns each RoI into a grid of sample positions, and sorts the RoIs by image.
#pragma once

#include "runtime/call.h"

/// Sample (row, column) lies at center + (row - middle_row) * down + (column - middle_column) *
/// across. The points are (x, y), in pixels. A grid with no samples in its bins gives zeros.
typedef struct v4d_roi_grid {
    double center[2], across[2], down[2];
    double middle_row, middle_column;
    int64_t bin_rows, bin_columns; ///< the samples in one bin
    int64_t roi;                   ///< the index among the RoIs as they were given
} v4d_roi_grid;

/// The grids of image i are [starts[i], starts[i + 1]), in the order of the RoIs.
typedef struct v4d_roi_grids {
    v4d_roi_grid *at;
    int64_t *starts;
} v4d_roi_grids;

typedef struct v4d_roi_settings {
    v4d_box_kind kind;
    int64_t images, bins[2], sampling_ratio;
    double scale;
    bool aligned;
} v4d_roi_settings;

/// Fails the call if an RoI names no image of the batch, or if there is no memory.
v4d_roi_grids v4d_make_roi_grids(v4d_call *call, const v4d_view *rois, v4d_roi_settings settings);
