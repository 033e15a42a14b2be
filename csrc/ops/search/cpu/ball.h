// Ball query: the lowest indices among the points in a ball. There are trees of the whole cloud, of
// its first quarter, of the first quarter of that, and so on. The smallest that has enough points
// in the ball has the answer, so the time stops growing with the ball's crowd.
#pragma once

#include "points/cpu/tree.h"

/// Up to this many indices are sorted by counting, in vectors, how many are below each.
enum { RANKED_INDICES = 256 };

typedef struct ball_search {
    const tree *tree;              ///< the one that is being searched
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

V4D_INLINE int64_t points_in_tree(int64_t points, int64_t tree_index) {
    return points >> 2 * tree_index;
}

static int64_t count_ball_trees(int64_t points, int64_t wanted) {
    int64_t trees = 1;
    while (points_in_tree(points, trees) / 4 > v4d_max(wanted, LEAF_POINTS)) {
        trees++;
    }
    return trees;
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

/// The children of which every point is nearer than the inner radius, and none is at the centre.
static unsigned children_in_hole(const ball_search *s, const tree_node *node) {
    unsigned inside = 0;
    for (int first = 0; first < FANOUT; first += LANES) {
        vreal farthest = v_splat(0);
        for (int axis = 0; axis < 3; axis++) {
            const vreal step = v_max(v_load(node->upper[axis] + first) - s->center[axis],
                                     s->center[axis] - v_load(node->lower[axis] + first));
            farthest += v_rounded_product(step, step);
        }
        const vreal nearest = distances_to_children(node, first, s->center, s->center);
        inside |= v_bits((farthest < s->inner) & (nearest > 0)) << first;
    }
    return inside;
}

static void collect_in_node(ball_search *s, const tree_node *node) { // NOLINT(misc-no-recursion)
    unsigned near = 0;
    for (int first = 0; first < FANOUT; first += LANES) {
        near |= v_bits(distances_to_children(node, first, s->center, s->center) < s->outer)
                << first;
    }
    near &= s->inner[0] > 0 ? ~children_in_hole(s, node) : ~0U;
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
static void query_ball(ball_search *s, const tree *trees, int64_t tree_count, const real center[3],
                       int64_t count, int64_t *indices) {
    s->found = 0;
    for (int axis = 0; axis < 3; axis++) {
        s->center[axis] = v_splat(center[axis]);
    }
    const bool is_finite = isfinite(center[0]) && isfinite(center[1]) && isfinite(center[2]);
    for (int64_t next = tree_count - 1; is_finite;) {
        s->tree = &trees[next];
        s->found = 0;
        s->limit = INT32_MAX;
        collect_in_node(s, s->tree->nodes);
        if (next == 0 || s->found >= s->wanted) {
            keep_lowest(s);
            break;
        }
        // Each tree should have four times as many hits, so those that can't have enough are
        // skipped.
        for (int64_t expected = s->found + 1; next > 0 && expected <= s->wanted; expected *= 4) {
            next--;
        }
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
