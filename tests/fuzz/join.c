#include "boxes.h"
#include "draws.h"
#include "operators.h"
#include "trial.h"

#include <stdlib.h>

typedef struct join_call {
    v4d_join_inputs *inputs;
    bool has_reserve, refuses;
    DLDataType dtype;
    /// Made by the first call that asks, and given again to the later ones.
    int64_t count;
    DLTensor *pairs, *iou;
} join_call;

static bool reserve(void *context, int64_t count, DLTensor **pairs, DLTensor **iou) {
    join_call *c = context;
    if (c->count < 0) {
        c->count = count;
        c->pairs = draw_output(SIZES(count, 2), int64, OVERWRITTEN);
        c->iou = draw_output(SIZES(count), c->dtype, OVERWRITTEN);
    }
    REQUIRE(count == c->count);
    *pairs = c->pairs;
    *iou = c->iou;
    return !c->refuses;
}

static v4d_status call(const v4d_host *host, void *arguments) {
    join_call *c = arguments;
    return v4d_overlapping_pairs(host, c->inputs, c->has_reserve ? reserve : NULL, c);
}

static void require_ordered_pairs(const join_call *c) {
    const v4d_join_inputs *in = c->inputs;
    const int64_t rows = in->boxes1->shape[0], columns = in->boxes2->shape[0];
    int64_t previous = -1;
    for (int64_t pair = 0; pair < c->count; pair++) {
        const int64_t i = integer_at(c->pairs, 2 * pair), j = integer_at(c->pairs, 2 * pair + 1);
        REQUIRE(i >= 0 && i < rows && j >= 0 && j < columns && i * columns + j > previous);
        previous = i * columns + j;
        const double iou = float_at(c->iou, pair);
        REQUIRE(iou > 0 && iou <= 1 && iou >= in->min_iou - 1e-7);
    }
}

static void require_pairs_of_matrix(const join_call *c) {
    const v4d_join_inputs *in = c->inputs;
    double *matrix = iou_matrix(in->kind, in->boxes1, in->boxes2);
    const int64_t rows = in->boxes1->shape[0], columns = in->boxes2->shape[0];
    for (int64_t at = 0, pair = 0; matrix && at < rows * columns; at++) {
        const int64_t i = at / columns, j = at % columns;
        const bool one_frame = same_id(in->frames1, i, in->frames2, j);
        if (pair < c->count && integer_at(c->pairs, 2 * pair) == i &&
            integer_at(c->pairs, 2 * pair + 1) == j) {
            REQUIRE(one_frame && float_at(c->iou, pair) == matrix[at]);
            pair++;
        } else {
            REQUIRE(!one_frame || matrix[at] == 0 || matrix[at] < in->min_iou + 1e-7);
        }
    }
    free(matrix);
}

void fuzz_join(void) {
    const scene s = draw_scene();
    int64_t budget = pair_budget(&s);
    const int64_t rows = draw_size(&budget), columns = draw_size(&budget);
    const DLDataType first = draw_float_dtype(), second = one_in(4) ? draw_float_dtype() : first;
    v4d_join_inputs in = {.kind = s.kind, .min_iou = one_in(2) ? draw_threshold() : 0};
    in.boxes1 = draw_boxes(&s, rows, first);
    in.boxes2 = draw_boxes(&s, columns, second);
    if (one_in(2)) {
        in.frames1 = draw_ids(rows);
        in.frames2 = draw_ids(columns);
    }
    join_call c = {.inputs = mostly(&in), .dtype = result_dtype(first, second), .count = -1};
    c.has_reserve = mostly(&c) != NULL;
    c.refuses = one_in(32);
    if (passes_trial(call, &c, v4d_check_overlapping_pairs(c.inputs))) {
        require_ordered_pairs(&c);
        require_pairs_of_matrix(&c);
    }
}
