#include "geometry/cpu/box_set.h"

#include "runtime/integers.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

static void prepare_part(const void *job, int64_t task, int worker) {
    (void)worker;
    const box_set *set = job;
    int64_t begin = task * set->type->task_boxes;
    int64_t end = v4d_min(begin + set->type->task_boxes, set->count);
    for (int64_t index = begin; index < begin + PREFETCH_BOXES; index += DOUBLE_LANES) {
        prefetch_sources(set, index);
    }
    set->type->prepare(set, begin, end);
}

static void clear_padding(const bounds_list *bounds, int axes, int64_t count) {
    for (int axis = 0; axis < axes; axis++) {
        for (int64_t index = count; index % BOUNDS_GROUP != 0; index++) {
            bounds->lower[axis][index] = INFINITY;
            bounds->upper[axis][index] = -INFINITY;
        }
    }
}

bool V4D_CPU(allocate_bounds)(v4d_call *call, int axes, int64_t count, bounds_list *bounds) {
    int64_t padded = v4d_round_up(count, BOUNDS_GROUP);
    float *memory = v4d_scratch(call, padded, axes * (int64_t)sizeof(float[2]));
    if (!memory) {
        return false;
    }
    for (int axis = 0; axis < axes; axis++) {
        bounds->lower[axis] = memory + 2 * padded * axis;
        bounds->upper[axis] = bounds->lower[axis] + padded;
    }
    clear_padding(bounds, axes, count);
    return true;
}

/// `memory` has room for `capacity` records, and after those for the arrays of upright boxes.
static void lay_out_records(box_set *set, double *memory, int64_t capacity) {
    set->records = memory;
    for (int k = 0; k < UPRIGHT_ARRAYS && set->format.shape == V4D_UPRIGHT_BOXES; k++) {
        set->upright[k] = memory + capacity * (set->type->record_doubles + k);
    }
}

bool V4D_CPU(allocate_boxes)(v4d_call *call, box_set *set) {
    const int64_t capacity = v4d_round_up(set->count, DOUBLE_LANES);
    const int doubles =
        set->type->record_doubles + (set->format.shape == V4D_UPRIGHT_BOXES ? UPRIGHT_ARRAYS : 0);
    double *memory = v4d_scratch(call, capacity, doubles * (int64_t)sizeof(double));
    if (!V4D_CPU(allocate_bounds)(call, set->type->axes, set->count, &set->bounds)) {
        return false;
    }
    lay_out_records(set, memory, capacity);
    return true;
}

void V4D_CPU(prepare_boxes)(const v4d_call *call, const box_set *set) {
    int64_t tasks = v4d_divide_up(set->count, set->type->task_boxes);
    v4d_parallel_for(call, v4d_workers(call, tasks), tasks, prepare_part, set);
    // Preparing the last vector has written over the padding.
    clear_padding(&set->bounds, set->type->axes, set->count);
}

/// Chunks are read in bursts, between which the CPU's own prefetcher stops.
static void prefetch_chunk(const box_set *whole, int64_t begin, int64_t end) {
    const int64_t stride = whole->source->strides[0];
    if (!whole->order && stride > 0 && stride <= V4D_CACHE_LINE) {
        const int64_t stop = v4d_min(begin + CHUNK_BOXES, end) * stride;
        for (int64_t offset = begin * stride; offset < stop; offset += V4D_CACHE_LINE) {
            __builtin_prefetch(whole->source->data + offset);
        }
    }
}

void V4D_CPU(prepare_chunk)(const box_set *whole, int64_t begin, int64_t end, box_chunk *chunk) {
    chunk->source = *whole->source;
    chunk->source.data += whole->order ? 0 : begin * whole->source->strides[0];
    box_set *set = &chunk->set;
    *set = (box_set){
        .type = whole->type,
        .format = whole->format,
        .source = &chunk->source,
        .order = whole->order ? whole->order + begin : NULL,
        .count = v4d_min(end - begin, CHUNK_BOXES),
        .skips_z_bounds = whole->skips_z_bounds,
    };
    lay_out_records(set, chunk->records, CHUNK_BOXES);
    for (int axis = 0; axis < MAX_AXES; axis++) {
        set->bounds.lower[axis] = chunk->bounds[0][axis];
        set->bounds.upper[axis] = chunk->bounds[1][axis];
    }
    prefetch_chunk(whole, begin + 2 * (int64_t)CHUNK_BOXES, end);
    prepare_part(set, 0, 0);
    clear_padding(&set->bounds, set->type->axes, set->count);
}
