// Greedy NMS. A tree holds the boxes that are still undecided, so a kept box is compared only with
// its undecided neighbours, and no matrix of pairs is built.
#include "ops/nms/nms.h"

#include "geometry/selection.h"
#include "geometry/z_order.h"
#include "ops/nms/cpu/sweep.h"
#include "runtime/scratch.h"
#include "runtime/threads.h"

static void rank_by_score(const v4d_view *scores, v4d_keyed *ranking, v4d_keyed *spare) {
    for (int64_t box = 0; box < scores->shape[0]; box++) {
        double score = v4d_read_float(scores->data + box * scores->strides[0], scores->dtype);
        ranking[box] = (v4d_keyed){v4d_rank_key(score), box};
    }
    v4d_sort(ranking, spare, scores->shape[0]);
}

/// The boxes sorted by score and along a Z-curve. The two sorts can run in parallel.
typedef struct orders {
    const v4d_nms_problem *problem;
    v4d_keyed *by_score, *by_position;
    v4d_keyed *spares[2];
} orders;

static void find_order(const void *job, int64_t task, int worker) {
    const orders *o = job;
    if (task == 0) {
        v4d_z_order(&o->problem->boxes, o->problem->format, &o->problem->labels, o->by_position,
                    o->spares[worker]);
    } else {
        rank_by_score(&o->problem->scores, o->by_score, o->spares[worker]);
    }
}

static bool find_orders(v4d_call *call, orders *o, int64_t count) {
    const int workers = v4d_workers(call, count < V4D_THREADED_SORT_ITEMS ? 1 : 2);
    o->by_score = v4d_scratch(call, count, sizeof(v4d_keyed));
    o->by_position = v4d_scratch(call, count, sizeof(v4d_keyed));
    o->spares[0] = v4d_scratch(call, count, sizeof(v4d_keyed));
    o->spares[1] = workers > 1 ? v4d_scratch(call, count, sizeof(v4d_keyed)) : NULL;
    if (v4d_failed(call)) {
        return false;
    }
    v4d_parallel_for(call, workers, 2, find_order, o);
    return true;
}

/// Builds the tree and sweeps it. The sorts are finished, so their spare memory gets the kept
/// indices.
static int64_t build_and_sweep(v4d_call *call, nms_state *nms, const orders *o,
                               const shape_index *shapes) {
    // The score keys are no longer needed, so each is replaced by the box's position in the set.
    uint64_t *position_of = (uint64_t *)o->spares[0];
    for (int64_t position = 0; position < nms->set.count; position++) {
        position_of[o->by_position[position].index] = (uint64_t)position;
    }
    for (int64_t rank = 0; rank < nms->set.count; rank++) {
        o->by_score[rank].key = position_of[o->by_score[rank].index];
    }
    return V4D_CPU(build_box_tree)(call, &nms->set, shapes, &nms->undecided)
               ? sweep(call, nms, o->by_score, (int64_t *)o->spares[0])
               : 0;
}

void V4D_CPU(nms)(v4d_call *call, const void *argument) {
    const v4d_nms_problem *problem = argument;
    const int64_t count = problem->boxes.shape[0];
    v4d_view outputs[2];
    if (count == 0) {
        call->reserve(call, 0, outputs);
        return;
    }
    orders o = {.problem = problem};
    if (!find_orders(call, &o, count)) {
        return;
    }
    nms_state nms;
    nms.set = box_set_of(problem->format, &problem->boxes, o.by_position);
    nms.threshold = problem->threshold + v4d_rounding_allowance(problem->threshold);
    nms.set.threshold = nms.threshold;
    nms.labelled = problem->labels.data != NULL;
    int64_t *indices = (int64_t *)o.spares[0];
    nms.suppressors = problem->suppressors.data ? indices + count : NULL;
    if (!V4D_CPU(allocate_boxes)(call, &nms.set)) {
        return;
    }
    V4D_CPU(prepare_boxes)(call, &nms.set);
    int64_t kept = build_and_sweep(call, &nms, &o, NULL);
    if (kept == NEEDS_SHAPES) {
        const shape_index *shapes =
            V4D_CPU(index_shapes)(call, &nms.set, o.by_position, nms.labelled, nms.threshold);
        kept = shapes ? build_and_sweep(call, &nms, &o, shapes) : 0;
    }
    if (call->reserve(call, kept, outputs)) {
        memcpy(outputs[0].data, indices, (size_t)kept * sizeof(int64_t));
        if (nms.suppressors) {
            memcpy(problem->suppressors.data, nms.suppressors, (size_t)count * sizeof(int64_t));
        }
    }
}
