// The sparse join. Both sets are ordered by frame and then along a Z-curve. The second becomes a
// tree, in which the first is looked up chunk by chunk; what that finds is then put in order.
#include "cpu/kernels.h"
#include "cpu/near_leaves.h"

#include "core/scratch.h"
#include "core/threads.h"
#include "core/z_order.h"
#include "math/selection.h"

/// Where a worker puts what it finds: the second box's index as the key, and the IoU's bits.
typedef struct match_buffer {
    _Alignas(V4D_CACHE_LINE) v4d_keyed *next;
    v4d_keyed *end;
    bool full;
} match_buffer;

typedef struct join_job {
    const v4d_join_problem *problem;
    v4d_keyed *orders[2], *spares[2];
    box_set first, second;
    box_tree tree;
    match_buffer *buffers;
    /// For each chunk its matches, box after box, or NULL while they haven't found room.
    v4d_keyed **matches;
    /// For each box of the first set, by its index: how many it has, and then where they start.
    int64_t *starts;
    v4d_view pairs, iou;
} join_job;

static void find_order(const void *argument, int64_t set, int worker) {
    const join_job *job = argument;
    v4d_z_order(&job->problem->boxes[set], job->first.family->axes, &job->problem->frames[set],
                job->orders[set], job->spares[worker]);
}

static bool prepare_sets(v4d_call *call, join_job *job) {
    const int64_t counts[2] = {job->problem->boxes[0].shape[0], job->problem->boxes[1].shape[0]};
    const int workers =
        v4d_workers(call, v4d_min(counts[0], counts[1]) < V4D_THREADED_SORT_ITEMS ? 1 : 2);
    for (int i = 0; i < 2; i++) {
        job->orders[i] = v4d_scratch(call, counts[i], sizeof(v4d_keyed));
        job->spares[i] = i < workers
                             ? v4d_scratch(call, v4d_max(counts[0], counts[1]), sizeof(v4d_keyed))
                             : NULL;
    }
    if (v4d_failed(call)) {
        return false;
    }
    const box_family *family = family_of(job->problem->kind);
    job->first = (box_set){family, &job->problem->boxes[0], job->orders[0], .count = counts[0]};
    job->second = (box_set){family, &job->problem->boxes[1], .order = job->orders[1]};
    v4d_parallel_for(call, workers, 2, find_order, job);
    // They have served, and one has room for this.
    job->starts = (int64_t *)job->spares[0];
    return V4D_CPU(prepare_boxes)(call, &job->second) &&
           V4D_CPU(build_box_tree)(call, &job->second, &job->tree);
}

/// The IoU as the caller will see it, or 0 if the pair isn't wanted.
V4D_INLINE double accepted(const v4d_join_problem *problem, double iou) {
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
} chunk_search;

static void flush(const join_job *job, chunk_search *s, match_buffer *buffer) {
    pair_batch *batch = &s->batch;
    buffer->full |= buffer->end - buffer->next < batch->count;
    if (!buffer->full) {
        job->first.family->measure(&s->chunk.set, &job->second, batch);
        for (int pair = 0; pair < batch->count; pair++) {
            const double iou = accepted(job->problem, batch->value[pair]);
            buffer->next->key = (uint64_t)job->orders[1][batch->second[pair]].index;
            memcpy(&buffer->next->index, &iou, sizeof iou);
            buffer->next += iou > 0;
            s->counts[batch->first[pair]] += iou > 0;
        }
    }
    batch->count = 0;
}

// A frame of up to SHALLOW_BOXES has too little of a tree for a shared descent to pay.
enum { NEIGHBOURS = 16, SHALLOW_BOXES = TREE_FANOUT * TREE_FANOUT };

/// For up to NEIGHBOURS boxes of one frame.
V4D_INLINE void search_neighbours(const join_job *job, int axes, chunk_search *s, v4d_range boxes,
                                  v4d_range frame, match_buffer *buffer) {
    const box_set *chunk = &s->chunk.set;
    near_leaves *near = &s->near;
    const bool listed = frame.end - frame.begin > SHALLOW_BOXES &&
                        find_leaves(&job->tree, axes, chunk, boxes, frame, near);
    for (int64_t box = boxes.begin; box < boxes.end && !buffer->full; box++) {
        tree_search search;
        tree_start(&search, probe_of(chunk, axes, box), frame);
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
    if (job->matches[task] || buffer->full) {
        return;
    }
    chunk_search s;
    V4D_CPU(prepare_chunk)(&job->first, task * CHUNK_BOXES, job->first.count, &s.chunk);
    s.batch.count = 0;
    s.batch.wanted = PAIR_IOU;
    memset(s.near.bounds, 0, sizeof s.near.bounds);
    memset(s.counts, 0, sizeof s.counts);
    v4d_keyed *matches = buffer->next;
    if (job->first.family->axes == 2) {
        search_boxes(job, 2, &s, buffer);
    } else {
        search_boxes(job, 3, &s, buffer);
    }
    for (int64_t box = 0; box < s.chunk.set.count; box++) {
        job->starts[s.chunk.set.order[box].index] = s.counts[box];
    }
    job->matches[task] = buffer->full ? NULL : matches;
}

/// Only the calling thread may allocate. So a worker whose buffer is full gives up, and the chunks
/// that are left get another round, with twice the room.
static bool search_all(v4d_call *call, join_job *job, int workers, int64_t chunks) {
    job->buffers = v4d_scratch(call, workers, sizeof(match_buffer));
    job->matches = (v4d_keyed **)v4d_scratch(call, chunks, sizeof(v4d_keyed *));
    if (v4d_failed(call)) {
        return false;
    }
    memset((void *)job->matches, 0, (size_t)chunks * sizeof(v4d_keyed *));
    int64_t room = (job->first.count + job->second.count) / workers + 4 * (int64_t)BATCH_PAIRS;
    for (bool unfinished = true; unfinished; room *= 2) {
        v4d_keyed *memory = v4d_scratch(call, room, workers * (int64_t)sizeof(v4d_keyed));
        if (!memory) {
            return false;
        }
        for (int worker = 0; worker < workers; worker++, memory += room) {
            job->buffers[worker] = (match_buffer){.next = memory, .end = memory + room};
        }
        v4d_parallel_for(call, workers, chunks, search_chunk, job);
        unfinished = false;
        for (int worker = 0; worker < workers; worker++) {
            unfinished |= job->buffers[worker].full;
        }
    }
    return true;
}

static void write_chunk(const void *argument, int64_t task, int worker) {
    (void)worker;
    const join_job *job = argument;
    const v4d_keyed *boxes = job->orders[0] + task * CHUNK_BOXES;
    const int64_t count = v4d_min(CHUNK_BOXES, job->first.count - task * CHUNK_BOXES);
    // First, and apart, so that the misses of these scattered reads and writes overlap.
    v4d_range ranges[CHUNK_BOXES];
    for (int64_t box = 0; box < count; box++) {
        ranges[box] = (v4d_range){job->starts[boxes[box].index], job->starts[boxes[box].index + 1]};
        __builtin_prefetch(job->pairs.data + ranges[box].begin * (int64_t)sizeof(int64_t[2]), 1);
        __builtin_prefetch(job->iou.data + ranges[box].begin * job->iou.item_bytes, 1);
    }
    v4d_keyed *match = job->matches[task];
    int64_t *pairs = (int64_t *)job->pairs.data;
    for (int64_t box = 0; box < count; box++) {
        const v4d_range range = ranges[box];
        if (range.end - range.begin > 1) {
            v4d_sort(match, (v4d_keyed *)(pairs + 2 * range.begin), range.end - range.begin);
        }
        for (int64_t at = range.begin; at < range.end; at++, match++) {
            pairs[2 * at] = boxes[box].index;
            pairs[2 * at + 1] = (int64_t)match->key;
            double iou = 0;
            memcpy(&iou, &match->index, sizeof iou);
            v4d_write_float(job->iou.data + at * job->iou.item_bytes, job->iou.dtype, iou);
        }
    }
}

void V4D_CPU(join)(v4d_call *call, const v4d_join_problem *problem) {
    join_job job = {.problem = problem};
    const int64_t count = problem->boxes[0].shape[0];
    if (count == 0 || problem->boxes[1].shape[0] == 0) {
        v4d_reserve_join(call, problem, 0, &job.pairs, &job.iou);
        return;
    }
    const int64_t chunks = v4d_divide_up(count, CHUNK_BOXES);
    const int workers = v4d_workers(call, chunks / 2);
    if (!prepare_sets(call, &job) || !search_all(call, &job, workers, chunks)) {
        return;
    }
    int64_t total = 0;
    for (int64_t box = 0; box < count; box++) {
        const int64_t matches = job.starts[box];
        job.starts[box] = total;
        total += matches;
    }
    job.starts[count] = total;
    if (v4d_reserve_join(call, problem, total, &job.pairs, &job.iou)) {
        v4d_parallel_for(call, workers, chunks, write_chunk, &job);
    }
}
