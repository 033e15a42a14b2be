// Greedy suppression. A tree holds the boxes that are still undecided, so a kept box meets only its
// neighbours among those, and no matrix of pairs is ever made.
#include "cpu/box_tree.h"
#include "cpu/kernels.h"

#include "core/scratch.h"
#include "core/threads.h"
#include "core/z_order.h"
#include "math/selection.h"

static void rank_by_score(const v4d_view *scores, v4d_keyed *ranking, v4d_keyed *spare) {
    for (int64_t box = 0; box < scores->shape[0]; box++) {
        double score = v4d_read_float(scores->data + box * scores->strides[0], scores->dtype);
        ranking[box] = (v4d_keyed){v4d_rank_key(score), box};
    }
    v4d_sort(ranking, spare, scores->shape[0]);
}

/// The boxes in two orders, which are found side by side.
typedef struct orders {
    const v4d_nms_problem *problem;
    v4d_keyed *by_score, *by_place;
    v4d_keyed *spares[2];
} orders;

static void find_order(const void *job, int64_t task, int worker) {
    const orders *o = job;
    if (task == 0) {
        v4d_z_order(&o->problem->boxes, family_of(o->problem->kind)->axes, &o->problem->labels,
                    o->by_place, o->spares[worker]);
    } else {
        rank_by_score(&o->problem->scores, o->by_score, o->spares[worker]);
    }
}

static bool find_orders(v4d_call *call, orders *o, int64_t count) {
    const int workers = v4d_workers(call, count < V4D_THREADED_SORT_ITEMS ? 1 : 2);
    o->by_score = v4d_scratch(call, count, sizeof(v4d_keyed));
    o->by_place = v4d_scratch(call, count, sizeof(v4d_keyed));
    o->spares[0] = v4d_scratch(call, count, sizeof(v4d_keyed));
    o->spares[1] = workers > 1 ? v4d_scratch(call, count, sizeof(v4d_keyed)) : NULL;
    if (v4d_failed(call)) {
        return false;
    }
    v4d_parallel_for(call, workers, 2, find_order, o);
    // The scores' keys have served. Each ranked box's becomes its place.
    uint64_t *place_of = (uint64_t *)o->spares[0];
    for (int64_t place = 0; place < count; place++) {
        place_of[o->by_place[place].index] = (uint64_t)place;
    }
    for (int64_t rank = 0; rank < count; rank++) {
        o->by_score[rank].key = place_of[o->by_score[rank].index];
    }
    return true;
}

typedef struct suppressor {
    box_set set;
    box_tree undecided;
    double threshold;
    bool labelled;
    pair_batch batch;
} suppressor;

static void flush(suppressor *s) {
    pair_batch *batch = &s->batch;
    s->set.family->measure(&s->set, &s->set, batch);
    for (int pair = 0; pair < batch->count; pair++) {
        if (batch->value[pair] > s->threshold) {
            tree_remove(&s->undecided, (uint64_t)batch->second[pair]);
        }
    }
    batch->count = 0;
}

/// The boxes of this one's label.
V4D_INLINE v4d_range rivals_of(const suppressor *s, uint64_t box) {
    return s->labelled ? v4d_find_key(s->set.order, s->set.count, s->set.order[box].key)
                       : (v4d_range){0, s->set.count};
}

V4D_INLINE void suppress_around(suppressor *s, int axes, int64_t kept) {
    tree_search search;
    tree_start(&search, probe_of(&s->set, axes, kept), rivals_of(s, (uint64_t)kept));
    int64_t group = 0;
    for (unsigned found; (found = tree_next(&s->undecided, axes, &search, 0, &group));) {
        if (queue_found(&s->batch, kept, &s->set, group, found)) {
            flush(s);
        }
    }
    if (s->batch.count > 0) {
        flush(s);
    }
}

/// Scores lead all over the set, so a large one would miss the cache at every step.
V4D_INLINE void prefetch_if_undecided(const suppressor *s, uint64_t box) {
    if (tree_holds(&s->undecided, box)) {
        prefetch_record(&s->set, (int64_t)box);
        for (int axis = 0; axis < s->set.family->axes; axis++) {
            __builtin_prefetch(s->set.bounds.lower[axis] + box);
            __builtin_prefetch(s->set.bounds.upper[axis] + box);
        }
    }
}

static int64_t sweep(suppressor *s, const v4d_keyed *ranking, int64_t *keep) {
    enum { AHEAD = 4 };
    int64_t kept = 0;
    for (int64_t rank = 0; rank < s->set.count; rank++) {
        if (rank + AHEAD < s->set.count) {
            prefetch_if_undecided(s, ranking[rank + AHEAD].key);
        }
        uint64_t box = ranking[rank].key;
        if (!tree_holds(&s->undecided, box)) {
            continue;
        }
        keep[kept++] = ranking[rank].index;
        tree_remove(&s->undecided, box);
        if (s->threshold < 0) { // even an IoU of 0 is greater
            for (v4d_range rest = rivals_of(s, box); rest.begin < rest.end; rest.begin++) {
                tree_remove(&s->undecided, (uint64_t)rest.begin);
            }
        }
        if (s->threshold < 0 || s->threshold >= 1) {
            continue;
        }
        if (s->set.family->axes == 2) {
            suppress_around(s, 2, (int64_t)box);
        } else {
            suppress_around(s, 3, (int64_t)box);
        }
    }
    return kept;
}

void V4D_CPU(nms)(v4d_call *call, const v4d_nms_problem *problem) {
    const int64_t count = problem->boxes.shape[0];
    if (count == 0) {
        *problem->kept = 0;
        return;
    }
    const box_family *family = family_of(problem->kind);
    orders o = {.problem = problem};
    if (!find_orders(call, &o, count)) {
        return;
    }
    suppressor s;
    s.set = (box_set){.family = family, .source = &problem->boxes, .order = o.by_place};
    s.threshold = problem->threshold + v4d_rounding_allowance(problem->threshold);
    s.labelled = problem->labels.data != NULL;
    s.batch.wanted = PAIR_IOU;
    s.batch.count = 0;
    if (V4D_CPU(prepare_boxes)(call, &s.set) &&
        V4D_CPU(build_box_tree)(call, &s.set, &s.undecided)) {
        *problem->kept = sweep(&s, o.by_score, (int64_t *)problem->keep.data);
    }
}
