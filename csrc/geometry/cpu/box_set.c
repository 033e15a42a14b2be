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

bool V4D_CPU(prepare_boxes)(v4d_call *call, box_set *set) {
    const box_type *type = set->type;
    set->count = set->source->shape[0];
    set->records = v4d_scratch(call, v4d_round_up(set->count, DOUBLE_LANES),
                               type->record_doubles * (int64_t)sizeof(double));
    if (!V4D_CPU(allocate_bounds)(call, type->axes, set->count, &set->bounds)) {
        return false;
    }
    int64_t tasks = v4d_divide_up(set->count, type->task_boxes);
    v4d_parallel_for(call, v4d_workers(call, tasks), tasks, prepare_part, set);
    // Preparing the last vector has written over the padding.
    clear_padding(&set->bounds, type->axes, set->count);
    return true;
}

void V4D_CPU(prepare_chunk)(const box_set *whole, int64_t begin, int64_t end, box_chunk *chunk) {
    chunk->source = *whole->source;
    chunk->source.data += whole->order ? 0 : begin * whole->source->strides[0];
    box_set *set = &chunk->set;
    *set = (box_set){
        .type = whole->type,
        .source = &chunk->source,
        .order = whole->order ? whole->order + begin : NULL,
        .count = v4d_min(end - begin, CHUNK_BOXES),
        .records = chunk->records,
    };
    for (int axis = 0; axis < MAX_AXES; axis++) {
        set->bounds.lower[axis] = chunk->bounds[0][axis];
        set->bounds.upper[axis] = chunk->bounds[1][axis];
    }
    prepare_part(set, 0, 0);
    clear_padding(&set->bounds, set->type->axes, set->count);
}
