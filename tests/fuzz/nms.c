#include "boxes.h"
#include "draws.h"
#include "operators.h"
#include "trial.h"

#include <math.h>
#include <stdlib.h>

typedef struct nms_call {
    v4d_box_kind kind;
    DLTensor *boxes, *scores, *labels, *keep, *suppressors;
    double threshold;
    int64_t *kept;
} nms_call;

static v4d_status call(const v4d_host *host, void *arguments) {
    const nms_call *c = arguments;
    if (c->kept) {
        *c->kept = -1;
    }
    v4d_status status;
    if (c->suppressors) {
        status = v4d_nms_with_suppressors(host, c->kind, c->boxes, c->scores, c->labels,
                                          c->threshold, c->keep, c->kept, c->suppressors);
    } else if (c->kind == V4D_ROTATED_BOXES && !c->labels) {
        status = v4d_nms_rotated(host, c->boxes, c->scores, c->threshold, c->keep, c->kept);
    } else {
        status =
            v4d_nms(host, c->kind, c->boxes, c->scores, c->labels, c->threshold, c->keep, c->kept);
    }
    REQUIRE(!c->kept || (*c->kept == -1) == (status.code != V4D_OK));
    return status;
}

static bool ranks_before(const DLTensor *scores, int64_t a, int64_t b) {
    const double first = float_at(scores, a), second = float_at(scores, b);
    const bool tied = first == second || (isnan(first) && isnan(second));
    return tied ? a < b : isnan(first) || first > second;
}

/// The order is strict, so the indices are distinct too.
static void require_ranked_indices(const nms_call *c) {
    const int64_t count = count_of(c->keep), kept = *c->kept;
    REQUIRE(kept <= count && (kept > 0 || count == 0));
    REQUIRE(c->threshold < 1 || kept == count);
    for (int64_t i = 0; i < kept; i++) {
        const int64_t index = integer_at(c->keep, i);
        REQUIRE(index >= 0 && index < count);
        REQUIRE(i == 0 || ranks_before(c->scores, integer_at(c->keep, i - 1), index));
    }
}

/// Up to the rounding of the matrix, a box is dropped just if a kept one before it suppresses it.
static void require_greedy_choice(const nms_call *c) {
    double *matrix = iou_matrix(c->kind, c->boxes, c->boxes);
    const int64_t count = count_of(c->keep);
    for (int64_t box = 0; matrix && box < count; box++) {
        double worst = -INFINITY;
        bool kept = false;
        for (int64_t i = 0; i < *c->kept; i++) {
            const int64_t rival = integer_at(c->keep, i);
            kept |= rival == box;
            if (ranks_before(c->scores, rival, box) && same_id(c->labels, rival, c->labels, box)) {
                worst = fmax(worst, matrix[rival * count + box]);
            }
        }
        REQUIRE(kept ? worst <= c->threshold + 1e-7 : worst > c->threshold - 1e-7);
    }
    free(matrix);
}

/// A suppressor is kept, so it is its own, and no other box is.
static void require_kept_suppressors(const nms_call *c) {
    const int64_t count = count_of(c->suppressors);
    int64_t own = 0;
    for (int64_t box = 0; box < count; box++) {
        const int64_t by = integer_at(c->suppressors, box);
        REQUIRE(by >= 0 && by < count && integer_at(c->suppressors, by) == by);
        REQUIRE(by == box || ranks_before(c->scores, by, box));
        REQUIRE(same_id(c->labels, by, c->labels, box));
        own += by == box;
    }
    REQUIRE(!c->suppressors || own == *c->kept);
}

void fuzz_nms(void) {
    const scene s = draw_scene();
    int64_t budget = pair_budget(&s) / 8;
    const int64_t count = draw_size(&budget);
    int64_t kept = 0;
    nms_call c = {.kind = s.kind, .threshold = draw_threshold()};
    c.kept = mostly(&kept);
    c.boxes = draw_boxes(&s, count, draw_float_dtype());
    c.scores = draw_floats(SIZES(count), draw_float_dtype(), -1, 1);
    c.labels = one_in(2) ? draw_ids(count) : NULL;
    c.keep = draw_output(SIZES(count), int64, PARTLY_WRITTEN);
    c.suppressors = one_in(2) ? draw_output(SIZES(count), int64, OVERWRITTEN) : NULL;
    if (passes_trial(call, &c, v4d_check_nms(c.kind, c.boxes, c.scores, c.labels))) {
        require_ranked_indices(&c);
        require_greedy_choice(&c);
        require_kept_suppressors(&c);
    }
}
