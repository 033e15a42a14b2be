// A box of any format as the intersection of slabs, each the space between two parallel planes.
#pragma once

#include "geometry/box_format.h"
#include "geometry/hull/hull.h"
#include "runtime/view.h"

/// A point is inside if low < normal . (point - origin) < high.
typedef struct v4d_slab {
    v4d_xyz normal;
    double low, high;
} v4d_slab;

typedef struct v4d_slabs {
    v4d_xyz origin;
    int count;
    v4d_slab at[V4D_HULL_FACES];
    double lower[3], upper[3]; ///< bounds that hold the whole box, or NaN if it is empty
} v4d_slabs;

void v4d_find_slabs(v4d_box_format format, const v4d_view *boxes, int64_t box, v4d_slabs *slabs);
