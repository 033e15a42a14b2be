// A batch of point clouds, and what the descriptions of the operators on them have in common.
#pragma once

#include "geometry/leading_axes.h"
#include "runtime/request.h"

/// Each item is (rows, columns). An operator on one cloud has a batch of one.
typedef struct v4d_batch {
    v4d_view first;
    v4d_leading_axes axes;
    int64_t items;
} v4d_batch;

v4d_batch v4d_batch_in(const v4d_request *request, int slot);

static inline v4d_view v4d_item(const v4d_batch *batch, int64_t item) {
    v4d_view view = batch->first;
    view.data = view.data ? view.data + v4d_offset_of_item(&batch->axes, item) : NULL;
    return view;
}

/// Requires that a tensor which has passed its checks, unless it is left out, has rows of at least
/// x, y and z, and so few that the kernels can number them in 32 bits.
void v4d_check_cloud(v4d_request *request, int slot);

/// Requires that an axis, which holds `what`, has fewer than 2^31 of them.
void v4d_check_count(v4d_request *request, int slot, int64_t count, const char *what);
