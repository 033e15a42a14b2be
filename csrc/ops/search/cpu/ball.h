// Ball query: the lowest indices among the points in a ball. Once it has found enough, it skips
// whatever has only higher indices, so a crowded ball takes little longer than a sparse one.
#pragma once

#include "points/cpu/tree.h"

/// Up to this many indices are sorted by counting, in vectors, how many are below each.
enum { RANKED_INDICES = 256 };

typedef struct ball_search {
    const tree *tree;
    vreal center[3], outer, inner; ///< the radii are squared
    int64_t wanted, found;
    int32_t limit; ///< No index from here on can be among the lowest.
    /// Each has room for `ball_room` entries.
    int32_t *indices;
    v4d_keyed *keyed, *spare;
} ball_search;

V4D_INLINE int64_t ball_room(int64_t wanted) {
    return 2 * wanted + 2 * (int64_t)LEAF_POINTS;
}

/// Sorts the indices, and keeps as many as are wanted.
static void keep_lowest(ball_search *s) {
    const int64_t found = s->found;
    if (found <= RANKED_INDICES) {
        int32_t sorted[RANKED_INDICES];
        for (int64_t first = 0; first < found; first += FLOAT_LANES) {
            vint32 indices;
            vint32 ranks = {0};
            memcpy(&indices, s->indices + first, sizeof indices);
            V4D_UNROLL(4)
            for (int64_t other = 0; other < found; other++) {
                ranks -= indices > s->indices[other];
            }
            for (int64_t lane = 0; lane < v4d_min(found - first, FLOAT_LANES); lane++) {
                sorted[ranks[lane]] = s->indices[first + lane];
            }
        }
        memcpy(s->indices, sorted, (size_t)found * sizeof(int32_t));
    } else {
        for (int64_t i = 0; i < found; i++) {
            s->keyed[i].key = (uint64_t)s->indices[i];
        }
        v4d_sort(s->keyed, s->spare, found);
        for (int64_t i = 0; i < found; i++) {
            s->indices[i] = (int32_t)s->keyed[i].key;
        }
    }
    if (found >= s->wanted) {
        s->found = s->wanted;
        s->limit = s->indices[s->wanted - 1];
    }
}

V4D_INLINE void collect_in_leaf(ball_search *s, const tree_leaf *leaf) {
    unsigned hits = 0;
    for (int first = 0; first < LEAF_POINTS; first += LANES) {
        const vreal distances = distances_to_points(leaf, first, s->center);
        const vmask inside = (distances < s->outer) & ((distances >= s->inner) | (distances == 0));
        hits |= v_bits(inside) << first;
    }
    for (int first = 0; first < LEAF_POINTS; first += FLOAT_LANES) {
        vint32 indices;
        memcpy(&indices, leaf->index + first, sizeof indices);
        const unsigned lanes = hits >> first & v_lane_bits(indices < s->limit);
        s->found += v_store_selected(s->indices + s->found, indices, lanes);
    }
    if (s->found >= 2 * s->wanted) {
        keep_lowest(s);
    }
}

static void collect_in_node(ball_search *s, const tree_node *node) { // NOLINT(misc-no-recursion)
    unsigned near = 0;
    for (int first = 0; first < FANOUT; first += LANES) {
        near |= v_bits(distances_to_children(node, first, s->center, s->center) < s->outer)
                << first;
    }
    for (; near && node->lowest[__builtin_ctz(near)] < s->limit; near &= near - 1) {
        const int32_t child = node->child[__builtin_ctz(near)];
        if (child < 0) {
            collect_in_leaf(s, &s->tree->leaves[~child]);
        } else {
            collect_in_node(s, &s->tree->nodes[child]);
        }
    }
}

/// Spare places repeat the first index. An empty ball gives -1.
static void query_ball(ball_search *s, const real center[3], int64_t count, int64_t *indices) {
    s->found = 0;
    s->limit = INT32_MAX;
    for (int axis = 0; axis < 3; axis++) {
        s->center[axis] = v_splat(center[axis]);
    }
    if (isfinite(center[0]) && isfinite(center[1]) && isfinite(center[2])) {
        collect_in_node(s, s->tree->nodes);
        keep_lowest(s);
    }
    const int64_t found = s->found;
    const int64_t spare = found ? s->indices[0] : -1;
    for (int64_t i = 0; i < found; i++) {
        indices[i] = s->indices[i];
    }
    for (int64_t i = found; i < count; i++) {
        indices[i] = spare;
    }
}
