// Orders boxes along a Z-curve, so that those close in the order are close in space.
#pragma once

#include "geometry/box_format.h"
#include "runtime/sort.h"
#include "runtime/view.h"

/// Fills `order` with the boxes' indices, sorted by their positions or first corners. `order` and
/// `spare` have an item for each box. If `ids` has data, the boxes are sorted by id first, and each
/// item's key is its id.
void v4d_z_order(const v4d_view *source, v4d_box_format format, const v4d_view *ids,
                 v4d_keyed *order, v4d_keyed *spare);
