// The nearest neighbours of a vector of queries that lie close together. Each point that they may
// need is compared with all of them at once, and put in its place without a branch for each query.
#pragma once

#include "points/cpu/tree.h"

/// One place in each query's list of neighbours.
typedef struct neighbors {
    vreal distances;
    vint indices;
} neighbors;

typedef struct nearest_search {
    const tree *tree;
    vreal queries[3], lower[3], upper[3]; ///< the last two are the queries' bounding box
    int64_t k;
    neighbors *list; ///< nearest first
} nearest_search;

/// Lists up to this long stay in registers, and take every point without first testing it.
enum { SHORT_LIST = 3 };

V4D_INLINE vmask is_nearer(neighbors a, neighbors b) {
    return (a.distances < b.distances) | ((a.distances == b.distances) & (a.indices < b.indices));
}

V4D_INLINE neighbors select_neighbors(vmask first, neighbors a, neighbors b) {
    return (neighbors){v_select(first, a.distances, b.distances),
                       v_select_index(first, a.indices, b.indices)};
}

V4D_INLINE void insert_points(const nearest_search *s, const tree_leaf *leaf, neighbors *list,
                              int64_t k, bool is_short) {
    for (int place = 0; place < leaf->points; place++) {
        const neighbors new = {squared_length(s->queries[0] - leaf->at[0][place],
                                              s->queries[1] - leaf->at[1][place],
                                              s->queries[2] - leaf->at[2][place]),
                               v_splat_index(leaf->index[place])};
        int64_t rank = k - 1;
        vmask enters = is_nearer(new, list[rank]);
        for (; rank > 0 && (is_short || v_any(enters)); rank--) {
            const vmask passes = is_nearer(new, list[rank - 1]);
            list[rank] =
                select_neighbors(passes, list[rank - 1], select_neighbors(enters, new, list[rank]));
            enters = passes;
        }
        list[rank] = select_neighbors(enters, new, list[rank]);
    }
}

static void search_leaf(const nearest_search *s, const tree_leaf *leaf) {
    if (s->k == SHORT_LIST) {
        neighbors list[] = {s->list[0], s->list[1], s->list[2]};
        insert_points(s, leaf, list, SHORT_LIST, true);
        memcpy(s->list, list, sizeof list);
    } else {
        insert_points(s, leaf, s->list, s->k, false);
    }
}

/// Whether a child may hold a point that some query would take.
V4D_INLINE bool is_needed(const nearest_search *s, const tree_node *node, int place) {
    vreal gaps[3];
    for (int axis = 0; axis < 3; axis++) {
        gaps[axis] =
            gap_between(v_splat(node->lower[axis][place]), v_splat(node->upper[axis][place]),
                        s->queries[axis], s->queries[axis]);
    }
    const neighbors best = {squared_length(gaps[0], gaps[1], gaps[2]),
                            v_splat_index(node->lowest[place])};
    return v_any(is_nearer(best, s->list[s->k - 1]));
}

/// Visits the children nearest first, so that the lists soon rule out the rest.
static void search_node(const nearest_search *s,
                        const tree_node *node) { // NOLINT(misc-no-recursion)
    vreal distances[FANOUT / LANES];
    for (int first = 0; first < FANOUT; first += LANES) {
        distances[first / LANES] = distances_to_children(node, first, s->lower, s->upper);
    }
    for (unsigned left = (1U << node->children) - 1; left;) {
        vreal least = distances[0];
        for (int v = 1; v < FANOUT / LANES; v++) {
            least = v_min(least, distances[v]);
        }
        least = v_smallest(least);
        if (!v_any(least <= s->list[s->k - 1].distances)) {
            return;
        }
        unsigned nearest = 0;
        for (int v = 0; v < FANOUT / LANES; v++) {
            const vmask equal = distances[v] == least;
            nearest |= v_bits(equal) << v * LANES;
            distances[v] = v_select(equal, v_splat(INFINITY), distances[v]);
        }
        for (nearest &= left, left &= ~nearest; nearest; nearest &= nearest - 1) {
            const int place = __builtin_ctz(nearest);
            const int32_t child = node->child[place];
            if (!is_needed(s, node, place)) {
                continue;
            }
            if (child < 0) {
                search_leaf(s, &s->tree->leaves[~child]);
            } else {
                search_node(s, &s->tree->nodes[child]);
            }
        }
    }
}

/// Answers the queries in a leaf of their own tree. The outputs have `k` numbers for each query.
static void find_neighbors(nearest_search *s, const tree_leaf *queries, real *distances,
                           int64_t *indices) {
    for (int first = 0; first < queries->points; first += LANES) {
        for (int axis = 0; axis < 3; axis++) {
            // Unused lanes repeat the first query.
            const vreal given = v_load(queries->at[axis] + first);
            s->queries[axis] = v_select(v_abs(given) < INFINITY, given, v_splat(given[0]));
            s->lower[axis] = v_smallest(s->queries[axis]);
            s->upper[axis] = v_largest(s->queries[axis]);
        }
        for (int64_t rank = 0; rank < s->k; rank++) {
            s->list[rank] = (neighbors){v_splat(INFINITY), v_splat_index(INT32_MAX)};
        }
        search_node(s, s->tree->nodes);
        for (int lane = 0; lane < v4d_min(queries->points - first, LANES); lane++) {
            const int64_t row = queries->index[first + lane] * s->k;
            for (int64_t rank = 0; rank < s->k; rank++) {
                const int64_t index = s->list[rank].indices[lane];
                distances[row + rank] = s->list[rank].distances[lane];
                indices[row + rank] = index == INT32_MAX ? -1 : index;
            }
        }
    }
}
