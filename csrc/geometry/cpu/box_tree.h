// A bounding volume hierarchy over a set of boxes, from which boxes can be removed. Unlike a grid,
// it has no cell size to get wrong when the boxes' sizes or spacing vary widely.
#pragma once

#include "geometry/cpu/shape_index.h"
#include "runtime/integers.h"

enum { TREE_FANOUT = BOUNDS_GROUP, TREE_LEVEL_BITS = 4, TREE_MAX_LEVELS = 16 };

/// Level 0 lists the set's boxes. Entry n of a higher level encloses group n of the one below, and
/// the top level is one group.
typedef struct box_tree {
    int levels;
    bounds_list bounds[TREE_MAX_LEVELS];
    /// For each group, a bit for each entry that still holds a box.
    uint16_t *occupied[TREE_MAX_LEVELS];
    /// NULL unless the operator has asked for it.
    const shape_index *shapes;
} box_tree;

/// The set must not be empty, and its order should keep neighbours close. False without memory.
bool V4D_CPU(build_box_tree)(v4d_call *call, const box_set *set, const shape_index *shapes,
                             box_tree *tree);

V4D_INLINE bool tree_holds(const box_tree *tree, uint64_t box) {
    return tree->occupied[0][box / TREE_FANOUT] >> box % TREE_FANOUT & 1;
}

V4D_INLINE int64_t tree_count(const box_tree *tree, int64_t boxes) {
    int64_t count = 0;
    for (int64_t leaf = 0; leaf < v4d_divide_up(boxes, TREE_FANOUT); leaf++) {
        count += __builtin_popcount(tree->occupied[0][leaf]);
    }
    return count;
}

V4D_INLINE bool tree_is_empty(const box_tree *tree) {
    return tree->occupied[tree->levels - 1][0] == 0;
}

/// Removes the boxes that have a bit in `entries` from a leaf, which is a group of level 0.
V4D_INLINE void tree_remove_some(box_tree *tree, uint64_t group, unsigned entries) {
    for (int level = 0; level < tree->levels; level++) {
        tree->occupied[level][group] &= (uint16_t)~entries;
        if (tree->occupied[level][group]) {
            return;
        }
        entries = 1U << group % TREE_FANOUT;
        group /= TREE_FANOUT;
    }
}

V4D_INLINE void tree_remove(box_tree *tree, uint64_t box) {
    tree_remove_some(tree, box / TREE_FANOUT, 1U << box % TREE_FANOUT);
}

/// A bit for each occupied entry of a group that intersects the probe.
V4D_INLINE unsigned tree_scan(const box_tree *tree, int axes, int level, int64_t group,
                              const probe *box) {
    return (unsigned)scan_bounds(&tree->bounds[level], axes, box, group * TREE_FANOUT,
                                 TREE_FANOUT) &
           tree->occupied[level][group];
}

/// An iterator over the groups of boxes that intersect a probe, within a non-empty range of the
/// set. Boxes may be removed from the tree during the search.
typedef struct tree_search {
    probe box;
    shape_probe shape;
    int64_t first, last;
    int depth;
    struct tree_node {
        int level;
        int64_t group;
    } stack[TREE_MAX_LEVELS * TREE_FANOUT];
} tree_search;

V4D_INLINE void tree_start(tree_search *search, probe box, v4d_range range) {
    search->box = box;
    search->shape.is_usable = false;
    search->first = range.begin;
    search->last = range.end - 1;
    // The search starts at the lowest group that spans the range.
    const int level =
        (63 - __builtin_clzll((uint64_t)(search->first ^ search->last) | 1)) / TREE_LEVEL_BITS;
    search->stack[0] =
        (struct tree_node){level, search->first >> level * TREE_LEVEL_BITS >> TREE_LEVEL_BITS};
    search->depth = 1;
}

/// Lets a search that has just started skip what the tree's shape index rules out, if there is one.
V4D_INLINE void tree_aim(const box_tree *tree, tree_search *search, const box_set *set,
                         int64_t box) {
    if (tree->shapes) {
        V4D_CPU(aim_at_shape)(tree->shapes, set, box, &search->shape);
    }
}

/// Starts a search that will stop at level 1. The tree must have that level.
V4D_INLINE void tree_start_above_leaves(tree_search *search, probe box, v4d_range range) {
    tree_start(search, box, range);
    if (search->stack[0].level == 0) {
        search->stack[0] = (struct tree_node){1, search->stack[0].group >> TREE_LEVEL_BITS};
    }
}

/// A bit for each entry of a group that holds boxes from `first` to `last`. There must be one.
V4D_INLINE unsigned entries_between(int64_t first, int64_t last, int level, int64_t group) {
    const int64_t base = group * TREE_FANOUT;
    const int64_t low = v4d_max((first >> level * TREE_LEVEL_BITS) - base, 0);
    const int64_t high = v4d_min((last >> level * TREE_LEVEL_BITS) - base, TREE_FANOUT - 1);
    return (2U << high) - (1U << low);
}

/// Moves to the next group of `level` with hits, and returns a bit for each hit, or 0 at the end.
V4D_INLINE unsigned tree_next(const box_tree *tree, int axes, tree_search *search, int level,
                              int64_t *group) {
    while (search->depth > 0) {
        const struct tree_node node = search->stack[--search->depth];
        const int64_t base = node.group * TREE_FANOUT;
        unsigned entries = tree_scan(tree, axes, node.level, node.group, &search->box) &
                           entries_between(search->first, search->last, node.level, node.group);
        if (__builtin_expect(search->shape.is_usable, 0) && node.level > 0 && entries) {
            entries &=
                V4D_CPU(scan_shapes)(tree->shapes, axes, node.level, node.group, &search->shape);
        }
        if (node.level == level && entries) {
            *group = node.group;
            return entries;
        }
        for (; entries; entries &= entries - 1) {
            search->stack[search->depth++] =
                (struct tree_node){node.level - 1, base + __builtin_ctz(entries)};
        }
    }
    return 0;
}

/// Queues a pair of `box` with each box found in a group. True if the batch must now be flushed.
V4D_INLINE bool queue_found(pair_batch *batch, int64_t box, const box_set *set, int64_t group,
                            unsigned found) {
    int count = batch->count;
    for (; found; found &= found - 1) {
        const int64_t other = group * TREE_FANOUT + __builtin_ctz(found);
        prefetch_record(set, other);
        batch->first[count] = box;
        batch->second[count++] = other;
    }
    batch->count = count;
    return count > BATCH_PAIRS - TREE_FANOUT;
}
