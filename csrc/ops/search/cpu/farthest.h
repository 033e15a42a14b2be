// Farthest point sampling. Each point keeps its distance from the nearest sample so far, and each
// child of a node keeps its farthest point. A new sample changes only the children whose boxes are
// nearer to it than that point's distance.
#pragma once

#include "ops/search/search.h"
#include "points/cpu/tree.h"
#include "runtime/threads.h"
#include "simd/cpu/convert.h"

typedef struct candidate {
    real distance;
    int32_t index;
} candidate;

/// For each child of a node. An unused one has a negative distance, as has an unused place in a
/// leaf.
typedef struct node_candidates {
    real distances[FANOUT];
    int32_t indices[FANOUT];
} node_candidates;

typedef struct sampling {
    tree tree;
    node_candidates *nodes;
    real *distances; ///< by leaf and place, or with a matrix by point
    real *row;       ///< of that matrix
} sampling;

/// The largest of some distances, and among equals the one with the lowest index.
V4D_INLINE candidate farthest_of(const vreal *distances, int vectors, const int32_t *indices) {
    vreal largest = distances[0];
    for (int v = 1; v < vectors; v++) {
        largest = v_max(largest, distances[v]);
    }
    largest = v_largest(largest);
    unsigned ties = 0;
    for (int v = 0; v < vectors; v++) {
        ties |= v_bits(distances[v] == largest) << v * LANES;
    }
    candidate best = {largest[0], indices[__builtin_ctz(ties)]};
    while ((ties &= ties - 1)) {
        best.index = (int32_t)v4d_min(best.index, indices[__builtin_ctz(ties)]);
    }
    return best;
}

V4D_INLINE candidate update_leaf(const sampling *s, int64_t number, const vreal sample[3]) {
    const tree_leaf *leaf = &s->tree.leaves[number];
    real *kept = s->distances + number * LEAF_POINTS;
    vreal distances[LEAF_POINTS / LANES];
    for (int first = 0; first < LEAF_POINTS; first += LANES) {
        const vreal before = v_load(kept + first);
        const vreal new = distances_to_points(leaf, first, sample);
        v_store(kept + first, distances[first / LANES] = v_select(new < before, new, before));
    }
    return farthest_of(distances, LEAF_POINTS / LANES, leaf->index);
}

// NOLINTNEXTLINE(misc-no-recursion)
static candidate update_node(const sampling *s, int32_t number, const vreal sample[3]) {
    const tree_node *node = &s->tree.nodes[number];
    node_candidates *kept = &s->nodes[number];
    unsigned near = 0;
    for (int first = 0; first < FANOUT; first += LANES) {
        const vreal distances = distances_to_children(node, first, sample, sample);
        near |= v_bits(distances < v_load(kept->distances + first)) << first;
    }
    for (; near; near &= near - 1) {
        const int place = __builtin_ctz(near);
        const int32_t child = node->child[place];
        const candidate found =
            child < 0 ? update_leaf(s, ~child, sample) : update_node(s, child, sample);
        kept->distances[place] = found.distance;
        kept->indices[place] = found.index;
    }
    vreal distances[FANOUT / LANES];
    memcpy(distances, kept->distances, sizeof distances);
    return farthest_of(distances, FANOUT / LANES, kept->indices);
}

static void sample_cloud(sampling *s, const v4d_view *cloud, int64_t count, int64_t *indices) {
    tree *t = &s->tree;
    index_cloud(t, cloud);
    for (int64_t node = 0; node < t->node_count; node++) {
        for (int place = 0; place < FANOUT; place++) {
            s->nodes[node].distances[place] = place < t->nodes[node].children ? INFINITY : -1;
            s->nodes[node].indices[place] = t->nodes[node].lowest[place];
        }
    }
    for (int64_t leaf = 0; leaf < t->leaf_count; leaf++) {
        for (int place = 0; place < LEAF_POINTS; place++) {
            s->distances[leaf * LEAF_POINTS + place] =
                place < t->leaves[leaf].points ? INFINITY : -1;
        }
    }
    int32_t next = t->finite ? t->nodes[0].lowest[0] : -1;
    for (int64_t done = 0; done < count; done++) {
        indices[done] = next;
        if (next >= 0) {
            const vreal sample[] = {v_splat(t->lower[0][next]), v_splat(t->lower[1][next]),
                                    v_splat(t->lower[2][next])};
            next = update_node(s, 0, sample).index;
        }
    }
}

/// A point whose distance from itself is not finite is left out. Any other NaN is ignored.
static void sample_matrix(const sampling *s, const v4d_view *matrix, int64_t count,
                          int64_t *indices) {
    const int64_t points = matrix->shape[0];
    const int64_t padded = v4d_round_up(points, LANES);
    const int64_t diagonal = matrix->strides[0] + matrix->strides[1];
    int64_t next = -1;
    for (int64_t point = padded - 1; point >= 0; point--) {
        const bool usable =
            point < points &&
            isfinite(v4d_read_float(matrix->data + point * diagonal, matrix->dtype));
        s->distances[point] = usable ? INFINITY : -INFINITY;
        s->row[point] = 0;
        next = usable ? point : next;
    }
    for (int64_t done = 0; done < count; done++) {
        indices[done] = next;
        if (next < 0) {
            continue;
        }
        load_reals(s->row, matrix->data + next * matrix->strides[0], matrix->dtype,
                   matrix->strides[1], points);
        vreal largest = v_splat(-INFINITY);
        for (int64_t first = 0; first < padded; first += LANES) {
            const vreal before = v_load(s->distances + first);
            const vreal new = v_load(s->row + first);
            const vreal least = v_select(new < before, new, before);
            v_store(s->distances + first, least);
            largest = v_max(largest, least);
        }
        largest = v_largest(largest);
        unsigned ties = 0;
        for (int64_t first = 0; !ties && largest[0] > -INFINITY; first += LANES) {
            ties = v_bits(v_load(s->distances + first) == largest);
            next = ties ? first + __builtin_ctz(ties) : next;
        }
    }
}

typedef struct sampling_job {
    const v4d_search_problem *problem;
    sampling *by_worker;
} sampling_job;

static void run_sampling_task(const void *argument, int64_t item, int worker) {
    const sampling_job *job = argument;
    const v4d_search_problem *problem = job->problem;
    const v4d_view input = v4d_item(&problem->points, item);
    int64_t *indices = problem->indices + item * problem->count;
    sampling own = job->by_worker[worker];
    if (problem->search == V4D_FARTHEST) {
        sample_cloud(&own, &input, problem->count, indices);
    } else {
        sample_matrix(&own, &input, problem->count, indices);
    }
}

/// Each sample depends on the one before it, so threads share only the clouds of a batch.
static void sample_clouds(v4d_call *call, const v4d_search_problem *problem) {
    const int64_t points = problem->points.first.shape[0];
    const int64_t items = problem->points.items;
    const int workers = v4d_workers(call, points > 256 / items ? items : 1);
    const sampling_job job = {problem, v4d_scratch(call, workers, sizeof(sampling))};
    for (int worker = 0; worker < workers && !v4d_failed(call); worker++) {
        sampling *s = &job.by_worker[worker];
        if (problem->search == V4D_FARTHEST) {
            *s = (sampling){.tree = allocate_tree(call, points, true)};
            s->nodes = v4d_scratch(call, most_leaves(points), sizeof(node_candidates));
            s->distances = v4d_scratch(call, most_leaves(points), LEAF_POINTS * sizeof(real));
        } else {
            *s = (sampling){.distances = v4d_scratch(call, points + LANES, sizeof(real))};
            s->row = v4d_scratch(call, points + LANES, sizeof(real));
        }
    }
    if (!v4d_failed(call)) {
        v4d_parallel_for(call, workers, items, run_sampling_task, &job);
    }
}
