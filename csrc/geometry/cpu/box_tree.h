// A tree of bounds over a set of boxes, from which boxes can be taken away. Unlike a grid, it has
// no cell size to get wrong when the boxes' sizes or spacing vary widely.
#pragma once

#include "geometry/cpu/box_set.h"

#include "runtime/integers.h"

enum { TREE_FANOUT = BOUNDS_GROUP, TREE_LEVEL_BITS = 4, TREE_MAX_LEVELS = 16 };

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

V4D_INLINE bool tree_is_empty(const box_tree *tree) {
    return tree->occupied[tree->levels - 1][0] == 0;
}

/// Removes the boxes of a leaf, which is a group of level 0, that have a bit in `entries`.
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

/// A bit for each occupied entry of a group that meets the probe.
V4D_INLINE unsigned tree_scan(const box_tree *tree, int axes, int level, int64_t group,
                              const probe *box) {
    return (unsigned)scan_bounds(&tree->bounds[level], axes, box, group * TREE_FANOUT,
                                 TREE_FANOUT) &
           tree->occupied[level][group];
}

/// Goes through the groups of boxes that meet a probe, within a range of the set that isn't empty.
/// Boxes may be removed meanwhile.
typedef struct tree_search {
    probe box;
    int64_t first, last;
    int depth;
    struct tree_node {
        int level;
        int64_t group;
    } stack[TREE_MAX_LEVELS * TREE_FANOUT];
} tree_search;

V4D_INLINE void tree_start(tree_search *search, probe box, v4d_range range) {
    search->box = box;
    search->first = range.begin;
    search->last = range.end - 1;
    // The lowest group that spans the range.
    const int level =
        (63 - __builtin_clzll((uint64_t)(search->first ^ search->last) | 1)) / TREE_LEVEL_BITS;
    search->stack[0] =
        (struct tree_node){level, search->first >> level * TREE_LEVEL_BITS >> TREE_LEVEL_BITS};
    search->depth = 1;
}

/// For a search that ends at level 1, in a tree that has one.
V4D_INLINE void tree_start_above_leaves(tree_search *search, probe box, v4d_range range) {
    tree_start(search, box, range);
    if (search->stack[0].level == 0) {
        search->stack[0] = (struct tree_node){1, search->stack[0].group >> TREE_LEVEL_BITS};
    }
}

/// A bit for each entry of a group that has boxes from `first` to `last`. Some entry does.
V4D_INLINE unsigned entries_between(int64_t first, int64_t last, int level, int64_t group) {
    const int64_t base = group * TREE_FANOUT;
    const int64_t low = v4d_max((first >> level * TREE_LEVEL_BITS) - base, 0);
    const int64_t high = v4d_min((last >> level * TREE_LEVEL_BITS) - base, TREE_FANOUT - 1);
    return (2U << high) - (1U << low);
}

/// A bit for each entry that is found in the next group of `level`, or 0 when there is none left.
V4D_INLINE unsigned tree_next(const box_tree *tree, int axes, tree_search *search, int level,
                              int64_t *group) {
    while (search->depth > 0) {
        const struct tree_node node = search->stack[--search->depth];
        const int64_t base = node.group * TREE_FANOUT;
        unsigned entries = tree_scan(tree, axes, node.level, node.group, &search->box) &
                           entries_between(search->first, search->last, node.level, node.group);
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

/// Queues a box with each one found in a group. True if the batch may not hold another group.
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
