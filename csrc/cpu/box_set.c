#include "cpu/box_set.h"

#include "core/integers.h"
#include "core/scratch.h"
#include "core/threads.h"

static void prepare_part(const void *job, int64_t task, int worker) {
    (void)worker;
    const box_set *set = job;
    int64_t begin = task * set->family->task_boxes;
    set->family->prepare(set, begin, v4d_min(begin + set->family->task_boxes, set->count));
}

bool V4D_CPU(prepare_boxes)(v4d_call *call, v4d_box_kind kind, const v4d_view *boxes,
                            box_set *set) {
    const box_family *family =
        kind == V4D_3D_BOXES ? &V4D_CPU(solid_boxes) : &V4D_CPU(rotated_boxes);
    *set = (box_set){.family = family, .source = boxes, .count = boxes->shape[0]};
    int64_t padded = v4d_round_up(set->count, FLOAT_LANES);
    set->records = v4d_scratch(call, padded, family->record_doubles * (int64_t)sizeof(double));
    float *bounds = v4d_scratch(call, padded, (int64_t)sizeof(float) * 2 * family->axes);
    if (v4d_failed(call)) {
        return false;
    }
    for (int axis = 0; axis < family->axes; axis++) {
        set->lower[axis] = bounds + 2 * padded * axis;
        set->upper[axis] = set->lower[axis] + padded;
    }
    int64_t tasks = v4d_divide_up(set->count, family->task_boxes);
    v4d_parallel_for(call, v4d_workers(call, tasks), tasks, prepare_part, set);
    for (int axis = 0; axis < family->axes; axis++) {
        for (int64_t index = set->count; index < padded; index++) {
            set->lower[axis][index] = INFINITY;
            set->upper[axis][index] = -INFINITY;
        }
    }
    return true;
}
