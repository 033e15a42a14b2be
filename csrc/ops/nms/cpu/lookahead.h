// The lookahead finds, on many threads, which boxes each of the next few candidates would suppress
// if it were kept. The tree doesn't change meanwhile, and an IoU is the same on every thread.
#pragma once

#include "geometry/cpu/box_tree.h"
#include "runtime/scratch.h"

/// One call's boxes, and which of them are not yet kept or suppressed.
typedef struct nms_state {
    box_set set;
    box_tree undecided;
    double threshold;
    bool labelled;
    int64_t *suppressors; ///< by the boxes' own indices, or NULL if they aren't wanted
    int64_t useful_pairs; ///< how many pairs the kept boxes of the latest window needed
} nms_state;

/// The range of the set that has the same label as `box`.
V4D_INLINE v4d_range label_range(const nms_state *nms, int64_t box) {
    return nms->labelled ? v4d_find_key(nms->set.order, nms->set.count, nms->set.order[box].key)
                         : (v4d_range){0, nms->set.count};
}

/// In score order the boxes are scattered, so a large set would miss the cache at every step.
V4D_INLINE void prefetch_candidates(const box_set *set, const v4d_keyed *candidates, int count) {
    for (int i = 0; i < count; i++) {
        prefetch_bounds(set, set->type->axes, (int64_t)candidates[i].key);
        prefetch_record(set, (int64_t)candidates[i].key);
    }
}

/// A task has TASK_BOXES candidates. Each step prefetches about STEP_LEAVES leaves of the tree,
/// enough to keep memory busy. A candidate that intersects over BOX_LEAVES leaves is skipped.
enum { TASK_BOXES = 16, STEP_LEAVES = 128, BOX_LEAVES = 256, RESULT_ENTRIES = 512 };

/// The boxes of one leaf that `suppressor` would suppress, with a bit for each.
typedef struct suppressed_boxes {
    int64_t suppressor, leaf;
    unsigned boxes;
} suppressed_boxes;

/// The boxes that a task's candidates would suppress, in the order of the candidates.
typedef struct lookahead_result {
    /// A bit for each candidate whose list is complete. The others ran out of space in `list`, or
    /// needed more pairs than were allowed.
    _Alignas(V4D_CACHE_LINE) unsigned complete;
    int count;
    int pairs[TASK_BOXES]; ///< how many were measured for each complete candidate
    suppressed_boxes list[RESULT_ENTRIES];
} lookahead_result;

typedef struct lookahead_job {
    const nms_state *nms;
    /// Each candidate's key is its index in the set.
    const v4d_keyed *candidates;
    int64_t count;
    int64_t pairs_allowed; ///< how many pairs each task may measure
    lookahead_result *results;
} lookahead_job;

V4D_INLINE int boxes_of_task(const lookahead_job *job, int64_t task) {
    return (int)v4d_min(job->count - task * TASK_BOXES, TASK_BOXES);
}

static void record_suppressed(const nms_state *nms, pair_batch *batch, lookahead_result *result) {
    nms->set.type->measure(&nms->set, &nms->set, batch);
    suppressed_boxes *last = result->count > 0 ? &result->list[result->count - 1] : NULL;
    for (int pair = 0; pair < batch->count; pair++) {
        if (batch->value[pair] > nms->threshold) {
            const uint64_t box = (uint64_t)batch->second[pair];
            const int64_t leaf = (int64_t)(box / TREE_FANOUT);
            if (!last || last->leaf != leaf || last->suppressor != batch->first[pair]) {
                last = &result->list[result->count++];
                *last = (suppressed_boxes){batch->first[pair], leaf, 0};
            }
            last->boxes |= 1U << box % TREE_FANOUT;
        }
    }
    batch->count = 0;
}

/// Lists the leaves that a box may intersect, and prefetches their bounds. Returns how many there
/// are, or -1 if they exceed `capacity`.
V4D_INLINE int list_leaves(const nms_state *nms, int axes, int64_t box, v4d_range range,
                           int capacity, int64_t *leaves) {
    tree_search search;
    tree_start_above_leaves(&search, probe_of(&nms->set, axes, box), range);
    tree_aim(&nms->undecided, &search, &nms->set, box);
    int count = 0;
    int64_t group = 0;
    for (unsigned found; (found = tree_next(&nms->undecided, axes, &search, 1, &group));) {
        for (; found; found &= found - 1) {
            if (count == capacity) {
                return -1;
            }
            const int64_t leaf = leaves[count++] = group * TREE_FANOUT + __builtin_ctz(found);
            prefetch_bounds(&nms->set, axes, leaf * TREE_FANOUT);
        }
    }
    return count;
}

/// The state of one lookahead task.
typedef struct lookahead {
    const nms_state *nms;
    const v4d_keyed *candidates;
    int count;
    int64_t pairs_left; ///< negative once the task has given up
    pair_batch batch;
    lookahead_result *result;
} lookahead;

V4D_INLINE void measure_leaves(lookahead *ahead, int axes, int candidate, v4d_range range,
                               const int64_t *leaves, int count) {
    const nms_state *nms = ahead->nms;
    const int64_t box = (int64_t)ahead->candidates[candidate].key;
    const probe bounds = probe_of(&nms->set, axes, box);
    int pairs = 0;
    for (int i = 0; i < count && pairs <= ahead->pairs_left; i++) {
        const int64_t leaf = leaves[i];
        const unsigned itself = (unsigned)(box >> TREE_LEVEL_BITS == leaf)
                                << (box & (TREE_FANOUT - 1));
        const unsigned found = tree_scan(&nms->undecided, axes, 0, leaf, &bounds) & ~itself &
                               entries_between(range.begin, range.end - 1, 0, leaf);
        pairs += __builtin_popcount(found);
        if (queue_found(&ahead->batch, box, &nms->set, leaf, found)) {
            record_suppressed(nms, &ahead->batch, ahead->result);
        }
    }
    ahead->pairs_left -= pairs;
    ahead->result->pairs[candidate] = pairs;
    ahead->result->complete |= (unsigned)(ahead->pairs_left >= 0) << candidate;
}

/// Lists the leaves of several candidates before it scans any, so that their cache misses overlap.
/// Returns the first candidate that is still to be done.
V4D_INLINE int lookahead_step(lookahead *ahead, int axes, int begin) {
    v4d_range ranges[TASK_BOXES];
    int64_t leaves[STEP_LEAVES + BOX_LEAVES];
    int sizes[TASK_BOXES];
    int end = begin;
    for (int listed = 0; end < ahead->count && listed <= STEP_LEAVES; end++) {
        const int64_t box = (int64_t)ahead->candidates[end].key;
        // Each leaf may add an entry to the result.
        const int unused = RESULT_ENTRIES - ahead->result->count - listed;
        const int capacity = (int)v4d_min(unused, BOX_LEAVES);
        ranges[end] = label_range(ahead->nms, box);
        sizes[end] = list_leaves(ahead->nms, axes, box, ranges[end], capacity, leaves + listed);
        listed += sizes[end] > 0 ? sizes[end] : 0;
    }
    for (int i = begin, listed = 0; i < end; i++) {
        if (sizes[i] >= 0) {
            measure_leaves(ahead, axes, i, ranges[i], leaves + listed, sizes[i]);
            listed += sizes[i];
        }
    }
    if (ahead->batch.count > 0) {
        record_suppressed(ahead->nms, &ahead->batch, ahead->result);
    }
    return end;
}

static void run_lookahead(const void *argument, int64_t task, int worker) {
    (void)worker;
    const lookahead_job *job = argument;
    lookahead ahead;
    ahead.nms = job->nms;
    ahead.candidates = job->candidates + task * TASK_BOXES;
    ahead.count = boxes_of_task(job, task);
    ahead.pairs_left = job->pairs_allowed;
    ahead.batch.wanted = PAIR_IOU;
    ahead.batch.count = 0;
    ahead.result = &job->results[task];
    ahead.result->complete = 0;
    ahead.result->count = 0;
    prefetch_candidates(&ahead.nms->set, ahead.candidates, ahead.count);
    for (int next = 0; next < ahead.count && ahead.pairs_left >= 0;) {
        next = ahead.nms->set.type->axes == 2 ? lookahead_step(&ahead, 2, next)
                                              : lookahead_step(&ahead, 3, next);
    }
}
