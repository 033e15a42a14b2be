// A tree of bounds over a set of boxes, from which boxes can be taken away. Unlike a grid, it has
// no cell size to get wrong when the boxes' sizes or spacing vary widely.
#ifndef V4D_CPU_BOX_TREE_H
#define V4D_CPU_BOX_TREE_H

#include "core/sort.h"
#include "cpu/box_set.h"

enum { TREE_FANOUT = 16, TREE_MAX_LEVELS = 16 };

/// Child c of node n is node n * TREE_FANOUT + c of the level below. Under level 0 are the slots,
/// one for each box.
typedef struct box_tree {
    int axes, levels;
    /// For each node, its children's lower and upper bounds on each axis in turn.
    float *bounds[TREE_MAX_LEVELS];
    /// For each node, a bit for each child that still holds a box.
    uint16_t *occupied[TREE_MAX_LEVELS];
    v4d_keyed *box_in_slot;
    int64_t *slot_of_box;
} box_tree;

/// For a set with at least one box. `spare` has room for one item per box. False without memory.
bool V4D_CPU(build_box_tree)(v4d_call *call, const box_set *set, v4d_keyed *spare, box_tree *tree);

V4D_INLINE bool tree_holds(const box_tree *tree, int64_t box) {
    uint64_t slot = (uint64_t)tree->slot_of_box[box];
    return tree->occupied[0][slot / TREE_FANOUT] >> slot % TREE_FANOUT & 1;
}

V4D_INLINE void tree_remove(box_tree *tree, int64_t box) {
    uint64_t child = (uint64_t)tree->slot_of_box[box];
    for (int level = 0; level < tree->levels; level++, child /= TREE_FANOUT) {
        uint16_t *siblings = &tree->occupied[level][child / TREE_FANOUT];
        *siblings &= (uint16_t)~(1U << child % TREE_FANOUT);
        if (*siblings) {
            return;
        }
    }
}

/// A bit for each occupied child of a node whose bounds meet the probe.
V4D_INLINE unsigned tree_children_meeting(const box_tree *tree, int axes, int level, int64_t node,
                                          const probe *box) {
    const float *bounds = tree->bounds[level] + node * axes * 2 * TREE_FANOUT;
    unsigned hits = 0;
#pragma GCC unroll 4
    for (int child = 0; child < TREE_FANOUT; child += FLOAT_LANES) {
        vint32 met = ~(vint32){0};
        for (int axis = 0; axis < axes; axis++) {
            const float *lower = bounds + (int64_t)axis * 2 * TREE_FANOUT + child;
            met &= meets(box, axis, lower, lower + TREE_FANOUT);
        }
        hits |= v_lane_bits(met) << child;
    }
    return hits & tree->occupied[level][node];
}

#endif
