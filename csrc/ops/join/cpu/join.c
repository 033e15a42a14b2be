// The sparse join. Both sets are sorted by frame and then along a Z-curve. The second becomes a
// tree, in which the first is looked up chunk by chunk. The matches are then sorted by index.
#include "ops/join/join.h"

#include "geometry/z_order.h"
#include "ops/join/cpu/search.h"
#include "runtime/free_memory.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

#include <inttypes.h>

static void find_order(const void *argument, int64_t set, int worker) {
    const join_job *job = argument;
    v4d_z_order(&job->problem->boxes[set], job->problem->format, &job->problem->frames[set],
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
    job->first = box_set_of(job->problem->format, &job->problem->boxes[0], job->orders[0]);
    job->second = box_set_of(job->problem->format, &job->problem->boxes[1], job->orders[1]);
    v4d_parallel_for(call, workers, 2, find_order, job);
    // The sorts are finished, so their spare memory can hold `starts`.
    job->starts = (int64_t *)job->spares[0];
    if (!V4D_CPU(allocate_boxes)(call, &job->second)) {
        return false;
    }
    V4D_CPU(prepare_boxes)(call, &job->second);
    return V4D_CPU(build_box_tree)(call, &job->second, NULL, &job->tree);
}

/// Searches the chunks that are not yet collected. False if a worker's buffer was too small.
static bool run_pass(v4d_call *call, join_job *job, join_pass pass) {
    job->pass = pass;
    v4d_parallel_for(call, job->workers, job->chunks, search_chunk, job);
    bool finished = true;
    for (int worker = 0; worker < job->workers; worker++) {
        finished &= !job->buffers[worker].full;
        job->buffers[worker].full = false;
    }
    return finished;
}

/// Counts the pairs that are not yet collected, and returns whether there are at most `limit`.
static bool count_rest(v4d_call *call, join_job *job, join_pass pass, int64_t limit) {
    job->limit = limit;
    *job->counted = 0;
    run_pass(call, job, pass);
    return *job->counted <= limit;
}

/// Collects the remaining chunks, once a COUNT_MATCHES pass has counted their matches.
static bool collect_counted(v4d_call *call, join_job *job) {
    // A batch is collected only if all of it would fit, so each chunk gets a batch of spare room.
    v4d_keyed *memory =
        v4d_scratch(call, *job->counted + job->chunks * BATCH_PAIRS, sizeof(v4d_keyed));
    job->regions = (v4d_keyed **)v4d_scratch(call, job->chunks + 1, sizeof(v4d_keyed *));
    if (v4d_failed(call)) {
        return false;
    }
    job->regions[0] = memory;
    for (int64_t chunk = 0; chunk < job->chunks; chunk++) {
        job->regions[chunk + 1] =
            job->regions[chunk] + (job->matches[chunk] ? 0 : job->totals[chunk] + BATCH_PAIRS);
    }
    return run_pass(call, job, COLLECT_MATCHES);
}

typedef enum memory_check { FITS_EASILY, FITS_IF_COUNTED, DOES_NOT_FIT } memory_check;

/// Finds out whether the whole result will fit in memory, without allocating anything.
static memory_check check_memory(v4d_call *call, join_job *job) {
    const int64_t result_bytes =
        (int64_t)sizeof(int64_t[2]) + v4d_float_bytes(job->problem->iou_dtype);
    const int64_t match_bytes = sizeof(v4d_keyed);
    int64_t collected = 0;
    for (int64_t chunk = 0; chunk < job->chunks; chunk++) {
        collected += job->matches[chunk] ? job->totals[chunk] : 0;
    }
    const int64_t free_bytes = v4d_free_memory();
    const int64_t spare_bytes = free_bytes - collected * result_bytes;
    // Buffers that grow by doubling can add up to four times the size of their contents.
    if (count_rest(call, job, COUNT_CANDIDATES, spare_bytes / (4 * match_bytes + result_bytes))) {
        return FITS_EASILY;
    }
    if (count_rest(call, job, COUNT_MATCHES, spare_bytes / (match_bytes + result_bytes))) {
        return FITS_IF_COUNTED;
    }
    v4d_fail(call, V4D_OUT_OF_MEMORY,
             "out of memory: the %" PRId64 " MB that are free can't hold over %" PRId64
             " pairs. Give frames, a higher min_iou or fewer boxes",
             free_bytes / 1000000, collected + v4d_max(job->limit, 0));
    return DOES_NOT_FIT;
}

/// Only the calling thread may allocate. So a worker stops when its buffer is full, and the chunks
/// that are left get another round, with buffers of twice the size.
static bool search_all(v4d_call *call, join_job *job) {
    job->buffers = v4d_scratch(call, job->workers, sizeof(match_buffer));
    job->matches = (v4d_keyed **)v4d_scratch(call, job->chunks, sizeof(v4d_keyed *));
    job->totals = v4d_scratch(call, job->chunks, sizeof(int64_t));
    if (v4d_failed(call)) {
        return false;
    }
    memset((void *)job->matches, 0, (size_t)job->chunks * sizeof(v4d_keyed *));
    memset(job->buffers, 0, (size_t)job->workers * sizeof(match_buffer));
    const int64_t boxes = job->first.count + job->second.count;
    // Buffers for more pairs than this are allocated only after a check that the result will fit.
    int64_t unchecked = v4d_max(1 << 23, 4 * boxes);
    for (int64_t capacity = boxes / job->workers + 4 * (int64_t)BATCH_PAIRS;; capacity *= 2) {
        if (capacity * job->workers > unchecked) {
            const memory_check check = check_memory(call, job);
            if (check != FITS_EASILY) {
                return check == FITS_IF_COUNTED && collect_counted(call, job);
            }
            unchecked = INT64_MAX;
        }
        v4d_keyed *memory = v4d_scratch(call, capacity, job->workers * (int64_t)sizeof(v4d_keyed));
        if (!memory) {
            return false;
        }
        for (int worker = 0; worker < job->workers; worker++, memory += capacity) {
            job->buffers[worker] = (match_buffer){.next = memory, .end = memory + capacity};
        }
        if (run_pass(call, job, COLLECT_MATCHES) || *job->misses_left < 0) {
            return true;
        }
    }
}

/// Starts again with the shape index, if the bounds turn out to prune too little.
static bool search(v4d_call *call, join_job *job) {
    // Only the chunks with many misses count, so a part of the budget for all is evidence enough.
    *job->misses_left = MISSES_PER_BOX / 4 * (job->first.count + job->second.count);
    if (!search_all(call, job) || *job->misses_left >= 0) {
        return !v4d_failed(call);
    }
    *job->misses_left = INT64_MAX;
    job->regions = NULL;
    const shape_index *shapes =
        V4D_CPU(index_shapes)(call, &job->second, job->orders[1],
                              job->problem->frames[0].data != NULL, job->problem->min_iou);
    return shapes && V4D_CPU(build_box_tree)(call, &job->second, shapes, &job->tree) &&
           search_all(call, job);
}

static void write_chunk(const void *argument, int64_t task, int worker) {
    (void)worker;
    const join_job *job = argument;
    const v4d_keyed *boxes = job->orders[0] + task * CHUNK_BOXES;
    const int64_t count = v4d_min(CHUNK_BOXES, job->first.count - task * CHUNK_BOXES);
    // This loop comes first, so that the cache misses of the scattered reads and writes overlap.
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

void V4D_CPU(join)(v4d_call *call, const void *argument) {
    const v4d_join_problem *problem = argument;
    _Atomic int64_t counted = 0;
    _Atomic int64_t misses_left = 0;
    join_job job = {.problem = problem, .counted = &counted, .misses_left = &misses_left};
    v4d_view outputs[2];
    const int64_t count = problem->boxes[0].shape[0];
    if (count == 0 || problem->boxes[1].shape[0] == 0) {
        call->reserve(call, 0, outputs);
        return;
    }
    job.chunks = v4d_divide_up(count, CHUNK_BOXES);
    job.workers = v4d_workers(call, job.chunks / 2);
    if (!prepare_sets(call, &job) || !search(call, &job)) {
        return;
    }
    int64_t total = 0;
    for (int64_t box = 0; box < count; box++) {
        const int64_t matches = job.starts[box];
        job.starts[box] = total;
        total += matches;
    }
    job.starts[count] = total;
    if (call->reserve(call, total, outputs)) {
        job.pairs = outputs[0];
        job.iou = outputs[1];
        v4d_parallel_for(call, job.workers, job.chunks, write_chunk, &job);
    }
}
