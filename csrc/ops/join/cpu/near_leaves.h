// Lists the leaves that a few neighbouring boxes may intersect, in one descent of the tree for all.
#pragma once

#include "geometry/cpu/box_tree.h"

typedef struct near_leaves {
    int count;
    int64_t groups[RUN_PAIRS];
    _Alignas(V4D_VECTOR_BYTES) float bounds[2][MAX_AXES][RUN_PAIRS];
} near_leaves;

/// Returns false if there are too many leaves. `frame` must hold more boxes than one leaf does.
V4D_INLINE bool find_leaves(const box_tree *tree, int axes, const box_set *chunk, v4d_range boxes,
                            v4d_range frame, near_leaves *near) {
    probe all = probe_of(chunk, axes, boxes.begin);
    for (int axis = 0; axis < axes; axis++) {
        float lower = INFINITY;
        float upper = -INFINITY;
        for (int64_t box = boxes.begin; box < boxes.end; box++) {
            lower = chunk->bounds.lower[axis][box] < lower ? chunk->bounds.lower[axis][box] : lower;
            upper = chunk->bounds.upper[axis][box] > upper ? chunk->bounds.upper[axis][box] : upper;
        }
        all.lower[axis] = lower - (vfloat){0};
        all.upper[axis] = upper - (vfloat){0};
    }
    tree_search search;
    tree_start(&search, all, frame);
    near->count = 0;
    int64_t group = 0;
    for (unsigned found; (found = tree_next(tree, axes, &search, 1, &group));) {
        if (near->count + __builtin_popcount(found) >= RUN_PAIRS) {
            return false;
        }
        for (; found; found &= found - 1, near->count++) {
            const int64_t leaf = near->groups[near->count] =
                group * TREE_FANOUT + __builtin_ctz(found);
            for (int axis = 0; axis < axes; axis++) {
                near->bounds[0][axis][near->count] = tree->bounds[1].lower[axis][leaf];
                near->bounds[1][axis][near->count] = tree->bounds[1].upper[axis][leaf];
            }
        }
    }
    return true;
}

/// Redirects a search that has just started to the listed leaves that its probe intersects.
V4D_INLINE void start_at_leaves(tree_search *search, int axes, near_leaves *near) {
    const bounds_list leaves = {{near->bounds[0][0], near->bounds[0][1], near->bounds[0][2]},
                                {near->bounds[1][0], near->bounds[1][1], near->bounds[1][2]}};
    uint64_t hits = scan_bounds(&leaves, axes, &search->box, 0, near->count);
    search->depth = 0;
    for (hits &= (UINT64_C(1) << near->count) - 1; hits; hits &= hits - 1) {
        search->stack[search->depth++] = (struct tree_node){0, near->groups[__builtin_ctzll(hits)]};
    }
}
