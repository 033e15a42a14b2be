// A tree of bounds over a set of boxes, from which boxes can be taken away. Unlike a grid, it has
// no cell size to get wrong when the boxes' sizes or spacing vary widely.
#ifndef V4D_CPU_BOX_TREE_H
#define V4D_CPU_BOX_TREE_H

#include "cpu/box_set.h"

enum { TREE_FANOUT = BOUNDS_GROUP, TREE_MAX_LEVELS = 16 };

/// Level 0 lists the set's boxes. Entry n of a higher level encloses group n of the one below, and
/// the top level is one group.
typedef struct box_tree {
    int levels;
    bounds_list bounds[TREE_MAX_LEVELS];
    /// For each group, a bit for each entry that still holds a box.
    uint16_t *occupied[TREE_MAX_LEVELS];
} box_tree;

/// For a set of at least one box, in an order that keeps neighbours close. False without memory.
bool V4D_CPU(build_box_tree)(v4d_call *call, const box_set *set, box_tree *tree);

V4D_INLINE bool tree_holds(const box_tree *tree, uint64_t box) {
    return tree->occupied[0][box / TREE_FANOUT] >> box % TREE_FANOUT & 1;
}

V4D_INLINE void tree_remove(box_tree *tree, uint64_t box) {
    uint64_t entry = box;
    for (int level = 0; level < tree->levels; level++, entry /= TREE_FANOUT) {
        uint16_t *group = &tree->occupied[level][entry / TREE_FANOUT];
        *group &= (uint16_t)~(1U << entry % TREE_FANOUT);
        if (*group) {
            return;
        }
    }
}

/// A bit for each occupied entry of a group that meets the probe.
V4D_INLINE unsigned tree_scan(const box_tree *tree, int axes, int level, int64_t group,
                              const probe *box) {
    return (unsigned)scan_bounds(&tree->bounds[level], axes, box, group * TREE_FANOUT,
                                 TREE_FANOUT) &
           tree->occupied[level][group];
}

#endif
