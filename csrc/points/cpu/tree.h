// The spatial index of every search: a tree of bounding boxes, with as many children in a node as a
// few vectors can test at once. Its items, points or boxes, are sorted along a Z-order curve, and a
// range of them is split where that curve crosses the coarsest grid line.
#pragma once

#include "points/cpu/coordinates.h"
#include "runtime/integers.h"
#include "runtime/scratch.h"
#include "runtime/sort.h"

enum { FANOUT = 16, LEAF_POINTS = 32 };

/// Children are in the order of their lowest items. Unused ones have bounds that meet nothing.
typedef struct tree_node {
    _Alignas(V4D_CACHE_LINE) real lower[3][FANOUT];
    real upper[3][FANOUT];
    /// A node's index, or the complement of a leaf's. In a tree of boxes, each box is a leaf.
    int32_t child[FANOUT];
    int32_t lowest[FANOUT]; ///< the lowest index of an item in each child
    int32_t children;
} tree_node;

/// Unused places have NaN coordinates, which fail every comparison.
typedef struct tree_leaf {
    _Alignas(V4D_CACHE_LINE) real at[3][LEAF_POINTS];
    int32_t index[LEAF_POINTS];
    int32_t points;
} tree_leaf;

typedef struct tree {
    /// The items' bounds by axis, which the caller fills in. For points, the two are the same.
    real *lower[3], *upper[3];
    tree_node *nodes;  ///< the first is the root
    tree_leaf *leaves; ///< NULL in a tree of boxes
    int32_t node_count, leaf_count;
    /// The indices of the items. The first `finite` are in the tree, and the others are not finite.
    v4d_keyed *order, *spare;
    int64_t finite;
    /// For each place in `order`, how fine the grid line before it is.
    uint16_t *fineness;
} tree;

/// No split leaves a side with less than a quarter of a leaf, which bounds the number of leaves.
V4D_INLINE int64_t most_leaves(int64_t points) {
    return points / (LEAF_POINTS / 4) + 1;
}

static inline tree allocate_tree(v4d_call *call, int64_t items, bool of_points) {
    tree t = {.nodes =
                  v4d_scratch(call, of_points ? most_leaves(items) : items + 1, sizeof(tree_node)),
              .order = v4d_scratch(call, items, sizeof(v4d_keyed)),
              .spare = v4d_scratch(call, items, sizeof(v4d_keyed)),
              .fineness = v4d_scratch(call, items, sizeof(uint16_t))};
    t.leaves = of_points ? v4d_scratch(call, most_leaves(items), sizeof(tree_leaf)) : NULL;
    for (int axis = 0; axis < 3; axis++) {
        t.lower[axis] = v4d_scratch(call, items, sizeof(real));
        t.upper[axis] = of_points ? t.lower[axis] : v4d_scratch(call, items, sizeof(real));
    }
    return t;
}

V4D_INLINE int64_t leaf_size(const tree *t) {
    return t->leaves ? LEAF_POINTS : 1;
}

typedef struct subtree {
    real lower[3], upper[3];
    int32_t child, lowest;
} subtree;

V4D_INLINE subtree bounds_of_items(const tree *t, v4d_range range) {
    subtree found = {
        {INFINITY, INFINITY, INFINITY}, {-INFINITY, -INFINITY, -INFINITY}, 0, INT32_MAX};
    for (int64_t place = range.begin; place < range.end; place++) {
        const int64_t item = t->order[place].index;
        found.lowest = (int32_t)v4d_min(found.lowest, item);
        V4D_UNROLL(3)
        for (int axis = 0; axis < 3; axis++) {
            const real low = t->lower[axis][item];
            const real high = t->upper[axis][item];
            found.lower[axis] = found.lower[axis] < low ? found.lower[axis] : low;
            found.upper[axis] = found.upper[axis] > high ? found.upper[axis] : high;
        }
    }
    return found;
}

enum { CELL_BITS = 10, KEYED_AT_ONCE = 64, MOST_RESORTS = 250 };

/// Moves bit i to bit 3 * i.
V4D_INLINE uint32_t spread_bits(uint32_t x) {
    x = (x | x << 16) & 0x030000FFU;
    x = (x | x << 8) & 0x0300F00FU;
    x = (x | x << 4) & 0x030C30C3U;
    return (x | x << 2) & 0x09249249U;
}

/// Gives each item the position of its cell along the curve. False if all share one cell.
static inline bool set_keys(tree *t, v4d_range range) {
    const subtree box = bounds_of_items(t, range);
    // Halving keeps the differences finite.
    real extent = 0;
    for (int axis = 0; axis < 3; axis++) {
        const real side = box.upper[axis] / 2 - box.lower[axis] / 2;
        extent = side > extent ? side : extent;
    }
    const real scale = ((1 << CELL_BITS) - 1) / extent;
    uint32_t any = 0;
    for (int64_t begin = range.begin; isfinite(scale) && begin < range.end;
         begin += KEYED_AT_ONCE) {
        const int64_t count = v4d_min(range.end - begin, KEYED_AT_ONCE);
        uint32_t keys[KEYED_AT_ONCE] = {0};
        for (int axis = 0; axis < 3; axis++) {
            real places[KEYED_AT_ONCE];
            for (int64_t i = 0; i < count; i++) {
                places[i] = t->lower[axis][t->order[begin + i].index];
            }
            for (int64_t i = 0; i < count; i++) {
                const real cell = (places[i] / 2 - box.lower[axis] / 2) * scale;
                keys[i] |= spread_bits((uint32_t)(int32_t)cell) << axis;
            }
        }
        for (int64_t i = 0; i < count; i++) {
            t->order[begin + i].key = keys[i];
            any |= keys[i];
        }
    }
    return any != 0;
}

/// Items that crowd into one cell, as all do beside a distant outlier, are sorted on a finer grid.
static void sort_items(tree *t, v4d_range range, int depth) { // NOLINT(misc-no-recursion)
    if (depth == MOST_RESORTS || range.end - range.begin <= leaf_size(t) || !set_keys(t, range)) {
        memset(t->fineness + range.begin + 1, 0xFF,
               (size_t)(range.end - range.begin - 1) * sizeof(uint16_t));
        return;
    }
    v4d_sort(t->order + range.begin, t->spare, range.end - range.begin);
    for (int64_t begin = range.begin, place = begin + 1; place <= range.end; place++) {
        const uint64_t change = place < range.end ? t->order[place].key ^ t->order[begin].key : 1;
        if (change == 0) {
            continue;
        }
        if (place < range.end) {
            t->fineness[place] = (uint16_t)(64 * depth + __builtin_clzll(change));
        }
        if (place - begin > 1) {
            sort_items(t, (v4d_range){begin, place}, depth + 1);
        }
        begin = place;
    }
}

/// The coarsest grid line that leaves each side a fair share, so that the tree stays shallow.
static inline int64_t find_split(const tree *t, v4d_range range) {
    const int64_t least = v4d_max((range.end - range.begin) / 8, (leaf_size(t) + 3) / 4);
    int64_t place = range.begin + least;
    uint16_t coarsest = UINT16_MAX;
    for (int64_t each = place; each <= range.end - least; each++) {
        coarsest = t->fineness[each] < coarsest ? t->fineness[each] : coarsest;
    }
    if (coarsest == UINT16_MAX) {
        return (range.begin + range.end) / 2;
    }
    while (t->fineness[place] != coarsest) {
        place++;
    }
    return place;
}

static inline subtree make_leaf(tree *t, v4d_range range) {
    subtree made = bounds_of_items(t, range);
    made.child = ~(t->leaves ? t->leaf_count++ : made.lowest);
    if (!t->leaves) {
        return made;
    }
    tree_leaf *leaf = &t->leaves[~made.child];
    leaf->points = (int32_t)(range.end - range.begin);
    for (int place = 0; place < LEAF_POINTS; place++) {
        leaf->at[0][place] = leaf->at[1][place] = leaf->at[2][place] = NAN;
        leaf->index[place] = INT32_MAX;
    }
    for (int place = 0; place < leaf->points; place++) {
        const int64_t item = t->order[range.begin + place].index;
        leaf->index[place] = (int32_t)item;
        for (int axis = 0; axis < 3; axis++) {
            leaf->at[axis][place] = t->lower[axis][item];
        }
    }
    return made;
}

/// Splits until the parts are of the size that fills the nodes below them. Returns their number.
static inline int split_range(const tree *t, v4d_range range, v4d_range parts[FANOUT]) {
    int64_t wanted = leaf_size(t);
    while (wanted * (FANOUT / 2) < range.end - range.begin) {
        wanted *= FANOUT / 2;
    }
    parts[0] = range;
    int count = range.end > range.begin;
    for (; count > 0 && count < FANOUT; count++) {
        v4d_range *largest = parts;
        for (v4d_range *part = parts; part < parts + count; part++) {
            largest = part->end - part->begin > largest->end - largest->begin ? part : largest;
        }
        if (largest->end - largest->begin <= wanted) {
            break;
        }
        parts[count] = (v4d_range){find_split(t, *largest), largest->end};
        largest->end = parts[count].begin;
    }
    return count;
}

static subtree make_node(tree *t, v4d_range range) { // NOLINT(misc-no-recursion)
    const subtree none = bounds_of_items(t, (v4d_range){0});
    subtree whole = none;
    whole.child = t->node_count++;
    tree_node *node = &t->nodes[whole.child];
    v4d_range parts[FANOUT];
    subtree children[FANOUT];
    node->children = split_range(t, range, parts);
    for (int count = 0; count < node->children; count++) {
        const bool is_leaf = parts[count].end - parts[count].begin <= leaf_size(t);
        const subtree made = is_leaf ? make_leaf(t, parts[count]) : make_node(t, parts[count]);
        int place = count;
        for (; place > 0 && children[place - 1].lowest > made.lowest; place--) {
            children[place] = children[place - 1];
        }
        children[place] = made;
    }
    for (int place = 0; place < FANOUT; place++) {
        const subtree *child = place < node->children ? &children[place] : &none;
        node->child[place] = child->child;
        node->lowest[place] = child->lowest;
        for (int axis = 0; axis < 3; axis++) {
            const real low = node->lower[axis][place] = child->lower[axis];
            const real high = node->upper[axis][place] = child->upper[axis];
            whole.lower[axis] = whole.lower[axis] < low ? whole.lower[axis] : low;
            whole.upper[axis] = whole.upper[axis] > high ? whole.upper[axis] : high;
        }
    }
    whole.lowest = node->lowest[0];
    return whole;
}

/// Indexes the first `items` of `lower` and `upper`.
static void build_tree(tree *t, int64_t items) {
    t->finite = t->node_count = t->leaf_count = 0;
    for (int64_t item = 0, others = items; item < items; item++) {
        real probe = 0; // It becomes NaN unless every number is finite.
        for (int axis = 0; axis < 3; axis++) {
            probe += 0 * t->lower[axis][item] * t->upper[axis][item];
        }
        t->order[probe == 0 ? t->finite++ : --others].index = item;
    }
    if (t->finite > 0) {
        sort_items(t, (v4d_range){0, t->finite}, 0);
    }
    make_node(t, (v4d_range){0, t->finite});
}

static inline void index_cloud(tree *t, const v4d_view *cloud) {
    read_points(cloud, 0, cloud->shape[0], t->lower);
    build_tree(t, cloud->shape[0]);
}

/// The squared distances from a box to LANES of a node's children, from child `first` on.
V4D_INLINE vreal distances_to_children(const tree_node *node, int first, const vreal lower[3],
                                       const vreal upper[3]) {
    vreal gaps[3];
    for (int axis = 0; axis < 3; axis++) {
        gaps[axis] = gap_between(v_load(node->lower[axis] + first),
                                 v_load(node->upper[axis] + first), lower[axis], upper[axis]);
    }
    return squared_length(gaps[0], gaps[1], gaps[2]);
}

V4D_INLINE vreal distances_to_points(const tree_leaf *leaf, int first, const vreal from[3]) {
    return squared_length(v_load(leaf->at[0] + first) - from[0],
                          v_load(leaf->at[1] + first) - from[1],
                          v_load(leaf->at[2] + first) - from[2]);
}
