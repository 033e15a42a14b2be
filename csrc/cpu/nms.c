// Greedy suppression. A tree holds the boxes that are still undecided, so a kept box meets only its
// neighbours among those, and no matrix of pairs is ever made.
#include "cpu/box_tree.h"
#include "cpu/kernels.h"

#include "core/scratch.h"

/// Rises as the score falls. NaN comes first, and the two zeros tie.
static uint64_t rank_key(double score) {
    const uint64_t sign = UINT64_C(1) << 63;
    double size = fabs(score);
    uint64_t bits = 0;
    memcpy(&bits, &size, sizeof bits);
    return isnan(score) ? 0 : score < 0 ? sign + bits : sign - bits;
}

static void rank_by_score(const v4d_view *scores, v4d_keyed *ranking, v4d_keyed *spare) {
    for (int64_t box = 0; box < scores->shape[0]; box++) {
        double score = v4d_read_float(scores->data + box * scores->strides[0], scores->dtype);
        ranking[box] = (v4d_keyed){rank_key(score), box};
    }
    v4d_sort(ranking, spare, scores->shape[0]);
}

/// An IoU that equals the threshold, such as 1/2 or 3/10, must not pass it by rounding. The
/// allowance vanishes at 0 and 1, where IoUs are exact.
static double allow_for_rounding(double threshold) {
    return threshold < 1 ? threshold + 1e-12 * threshold * (1 - threshold) : threshold;
}

typedef struct suppressor {
    box_set set;
    box_tree undecided;
    double threshold;
    pair_batch batch;
} suppressor;

static void flush(suppressor *s) {
    pair_batch *batch = &s->batch;
    s->set.family->measure(&s->set, &s->set, batch);
    for (int pair = 0; pair < batch->count; pair++) {
        if (batch->iou[pair] > s->threshold) {
            tree_remove(&s->undecided, batch->second[pair]);
        }
    }
    batch->count = 0;
}

V4D_INLINE void queue_slots(suppressor *s, int64_t kept, int64_t node, unsigned slots) {
    const v4d_keyed *boxes = s->undecided.box_in_slot + node * TREE_FANOUT;
    int count = s->batch.count;
    for (; slots; slots &= slots - 1) {
        s->batch.first[count] = kept;
        s->batch.second[count++] = boxes[__builtin_ctz(slots)].index;
    }
    s->batch.count = count;
    if (count > BATCH_PAIRS - TREE_FANOUT) {
        flush(s);
    }
}

V4D_INLINE void suppress_around(suppressor *s, int axes, int64_t kept) {
    const box_tree *tree = &s->undecided;
    probe box = probe_of(&s->set, axes, kept);
    struct {
        int level;
        int64_t node;
    } stack[TREE_MAX_LEVELS * TREE_FANOUT];
    stack[0].level = tree->levels - 1;
    stack[0].node = 0;
    for (int depth = 1; depth > 0;) {
        int level = stack[--depth].level;
        int64_t node = stack[depth].node;
        unsigned children = tree_children_meeting(tree, axes, level, node, &box);
        if (level == 0) {
            queue_slots(s, kept, node, children);
            continue;
        }
        for (; children; children &= children - 1) {
            stack[depth].level = level - 1;
            stack[depth++].node = node * TREE_FANOUT + __builtin_ctz(children);
        }
    }
    if (s->batch.count > 0) {
        flush(s);
    }
}

static int64_t sweep(suppressor *s, const v4d_keyed *ranking, int64_t *keep) {
    int64_t kept = 0;
    for (int64_t rank = 0; rank < s->set.count; rank++) {
        int64_t box = ranking[rank].index;
        if (!tree_holds(&s->undecided, box)) {
            continue;
        }
        keep[kept++] = box;
        if (s->threshold < 0) {
            break; // even an IoU of 0 is greater
        }
        tree_remove(&s->undecided, box);
        if (s->threshold >= 1) {
            continue;
        }
        if (s->undecided.axes == 2) {
            suppress_around(s, 2, box);
        } else {
            suppress_around(s, 3, box);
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
    suppressor s;
    s.threshold = allow_for_rounding(problem->threshold);
    s.batch.count = 0;
    v4d_keyed *ranking = v4d_scratch(call, count, sizeof(v4d_keyed));
    v4d_keyed *spare = v4d_scratch(call, count, sizeof(v4d_keyed));
    if (V4D_CPU(prepare_boxes)(call, problem->kind, &problem->boxes, &s.set) &&
        V4D_CPU(build_box_tree)(call, &s.set, spare, &s.undecided)) {
        rank_by_score(&problem->scores, ranking, spare);
        *problem->kept = sweep(&s, ranking, (int64_t *)problem->keep.data);
    }
}
