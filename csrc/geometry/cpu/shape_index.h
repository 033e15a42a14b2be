// A second test for the nodes of a box tree, which bounds the IoU that their boxes can have with a
// probe. Axis-aligned bounds prune nothing among long diagonal boxes, in a dense cluster, or around
// giant boxes. This index costs several times as much to build, so an operator turns to it only
// after it has measured many pairs in vain.
#pragma once

#include "geometry/cpu/box_set.h"

enum { SHAPE_LEVELS = 16 };

/// The entries of one group of the tree. A box's vectors are its centre and then its half axes. For
/// each box of an entry, each number of those is within `radii` of `middles`.
typedef struct shape_group {
    double middles[1 + MAX_AXES][MAX_AXES][BOUNDS_GROUP],
        radii[1 + MAX_AXES][MAX_AXES][BOUNDS_GROUP];
    /// The least fraction of its parallelepiped that a box fills.
    double least_fill[BOUNDS_GROUP];
    double least_volume[BOUNDS_GROUP], most_volume[BOUNDS_GROUP];
} shape_group;

typedef struct shape_index {
    /// Maps the scene to a frame in which its average box is about a cube. IoUs stay the same.
    double frame[MAX_AXES][MAX_AXES];
    /// Boxes whose IoU with the probe is certainly below this are not wanted.
    double least_iou;
    shape_group *levels[SHAPE_LEVELS]; ///< from level 1 on
} shape_index;

/// A box as the points x for which each rows[k] . (x - centre) is within 1, give or take `margins`.
typedef struct shape_probe {
    bool is_usable;
    double centre[MAX_AXES], rows[MAX_AXES][MAX_AXES], margins[MAX_AXES];
    double least_volume, most_volume, least_fill;
} shape_probe;

/// Reorders a prepared set so that similar boxes are adjacent, prepares it again, and indexes it.
/// `order` is the set's own. If `keyed`, boxes stay among those with their key. NULL without
/// memory.
const shape_index *V4D_CPU(index_shapes)(v4d_call *call, const box_set *set, v4d_keyed *order,
                                         bool keyed, double least_iou);

void V4D_CPU(aim_at_shape)(const shape_index *index, const box_set *set, int64_t box,
                           shape_probe *shape);

/// A bit for each entry of a group that may hold a wanted box.
unsigned V4D_CPU(scan_shapes)(const shape_index *index, int axes, int level, int64_t group,
                              const shape_probe *shape);
