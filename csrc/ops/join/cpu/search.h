// The join's search, which looks up one chunk of the first set in the tree of the second.
#pragma once

#include "geometry/selection.h"
#include "ops/join/cpu/near_leaves.h"
#include "ops/join/join.h"
#include "runtime/scratch.h"

#include <stdatomic.h>

/// A worker's matches. Each has the second box's index in `key`, and the IoU's bits in `index`.
typedef struct match_buffer {
    _Alignas(V4D_CACHE_LINE) v4d_keyed *next;
    v4d_keyed *end;
    bool full;
} match_buffer;

typedef enum join_pass {
    COLLECT_MATCHES,
    COUNT_MATCHES,
    COUNT_CANDIDATES, ///< counts the pairs whose bounds intersect, which is much faster
} join_pass;

/// With more pairs than this for each box that are measured in vain, the shape index pays.
enum { MISSES_PER_BOX = 24 };

typedef struct join_job {
    const v4d_join_problem *problem;
    v4d_keyed *orders[2], *spares[2];
    box_set first, second;
    box_tree tree;
    int workers;
    int64_t chunks;
    join_pass pass;
    /// The running total of a counting pass, which stops once this exceeds `limit`.
    _Atomic int64_t *counted;
    int64_t limit;
    /// How many more pairs may be measured and not match, before the search gives up on the bounds.
    _Atomic int64_t *misses_left;
    match_buffer *buffers;
    /// After an exact count, each chunk writes to its own region instead of a worker's buffer.
    v4d_keyed **regions;
    /// For each chunk, how many pairs the last pass over it found.
    int64_t *totals;
    /// Each chunk's matches, box after box, or NULL if they have not been collected yet.
    v4d_keyed **matches;
    /// For each box of the first set, by its input index: its count of matches, later their offset.
    int64_t *starts;
    v4d_view pairs, iou;
} join_job;

/// Returns the IoU as the caller will see it, or 0 if the pair doesn't reach `min_iou`.
V4D_INLINE double accepted_iou(const v4d_join_problem *problem, double iou) {
    const double least = problem->min_iou;
    iou = iou < least && iou >= least - v4d_rounding_allowance(least) ? least : iou;
    if (problem->iou_dtype == V4D_FLOAT32) {
        return least <= 1 && (float)iou >= (float)fmax(least, 0) ? (float)iou : 0;
    }
    return iou >= least ? iou : 0;
}

typedef struct chunk_search {
    box_chunk chunk;
    pair_batch batch;
    near_leaves near;
    int64_t counts[CHUNK_BOXES];
    int64_t measured;
} chunk_search;

static __attribute__((noinline)) void count_batch(const join_job *job, chunk_search *s) {
    pair_batch *batch = &s->batch;
    int64_t count = batch->count;
    if (job->pass == COUNT_MATCHES) {
        job->first.type->measure(&s->chunk.set, &job->second, batch);
        for (int pair = 0; pair < batch->count; pair++) {
            count -= !(accepted_iou(job->problem, batch->value[pair]) > 0);
        }
    }
    s->counts[0] += count; // Only the chunk's total matters.
    batch->count = 0;
}

static void flush(const join_job *job, chunk_search *s, match_buffer *buffer) {
    if (job->pass != COLLECT_MATCHES) {
        count_batch(job, s);
        return;
    }
    pair_batch *batch = &s->batch;
    buffer->full |= buffer->end - buffer->next < batch->count;
    if (!buffer->full) {
        s->measured += batch->count;
        job->first.type->measure(&s->chunk.set, &job->second, batch);
        for (int pair = 0; pair < batch->count; pair++) {
            const double iou = accepted_iou(job->problem, batch->value[pair]);
            buffer->next->key = (uint64_t)job->orders[1][batch->second[pair]].index;
            memcpy(&buffer->next->index, &iou, sizeof iou);
            buffer->next += iou > 0;
            s->counts[batch->first[pair]] += iou > 0;
        }
    }
    batch->count = 0;
}

// A frame of up to SHALLOW_BOXES boxes has too shallow a tree to gain from find_leaves.
enum { NEIGHBOURS = 16, SHALLOW_BOXES = TREE_FANOUT * TREE_FANOUT };

/// Searches for up to NEIGHBOURS boxes of one frame.
V4D_INLINE void search_neighbours(const join_job *job, int axes, chunk_search *s, v4d_range boxes,
                                  v4d_range frame, match_buffer *buffer) {
    const box_set *chunk = &s->chunk.set;
    near_leaves *near = &s->near;
    const bool listed = frame.end - frame.begin > SHALLOW_BOXES && !job->tree.shapes &&
                        find_leaves(&job->tree, axes, chunk, boxes, frame, near);
    for (int64_t box = boxes.begin; box < boxes.end && !buffer->full; box++) {
        tree_search search;
        tree_start(&search, probe_of(chunk, axes, box), frame);
        tree_aim(&job->tree, &search, chunk, box);
        if (listed) {
            start_at_leaves(&search, axes, near);
        }
        int64_t group = 0;
        for (unsigned found; (found = tree_next(&job->tree, axes, &search, 0, &group));) {
            if (queue_found(&s->batch, box, &job->second, group, found)) {
                flush(job, s, buffer);
            }
        }
    }
}

V4D_INLINE void search_boxes(const join_job *job, int axes, chunk_search *s, match_buffer *buffer) {
    const box_set *chunk = &s->chunk.set;
    const bool framed = job->problem->frames[0].data != NULL;
    for (v4d_range boxes = {0}; boxes.end < chunk->count; boxes.begin = boxes.end) {
        const uint64_t id = framed ? chunk->order[boxes.begin].key : 0;
        const int64_t limit = v4d_min(boxes.begin + NEIGHBOURS, chunk->count);
        while (boxes.end < limit && (!framed || chunk->order[boxes.end].key == id)) {
            boxes.end++;
        }
        const v4d_range frame = framed ? v4d_find_key(job->orders[1], job->second.count, id)
                                       : (v4d_range){0, job->second.count};
        if (frame.begin < frame.end) {
            search_neighbours(job, axes, s, boxes, frame, buffer);
        }
    }
    flush(job, s, buffer);
}

static void search_chunk(const void *argument, int64_t task, int worker) {
    const join_job *job = argument;
    match_buffer *buffer = &job->buffers[worker];
    const bool counting = job->pass != COLLECT_MATCHES;
    if (job->matches[task] || buffer->full ||
        (counting ? *job->counted > job->limit : *job->misses_left < 0)) {
        return;
    }
    if (job->regions) {
        *buffer = (match_buffer){.next = job->regions[task], .end = job->regions[task + 1]};
    }
    chunk_search s;
    V4D_CPU(prepare_chunk)(&job->first, task * CHUNK_BOXES, job->first.count, &s.chunk);
    s.measured = s.batch.count = 0;
    s.batch.wanted = PAIR_IOU;
    memset(s.near.bounds, 0, sizeof s.near.bounds);
    memset(s.counts, 0, sizeof s.counts);
    v4d_keyed *matches = buffer->next;
    if (job->first.type->axes == 2) {
        search_boxes(job, 2, &s, buffer);
    } else {
        search_boxes(job, 3, &s, buffer);
    }
    int64_t total = 0;
    for (int64_t box = 0; box < s.chunk.set.count; box++) {
        job->starts[s.chunk.set.order[box].index] = s.counts[box];
        total += s.counts[box];
    }
    job->totals[task] = total;
    if (counting) {
        *job->counted += total;
    } else {
        job->matches[task] = buffer->full ? NULL : matches;
        // Most chunks have few misses, and need not touch a counter that all threads share.
        if (!buffer->full && s.measured - total > (int64_t)MISSES_PER_BOX * CHUNK_BOXES) {
            *job->misses_left -= s.measured - total;
        }
    }
}
