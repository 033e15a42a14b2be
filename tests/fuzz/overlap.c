#include "boxes.h"
#include "draws.h"
#include "operators.h"
#include "trial.h"

#include <math.h>
#include <stdlib.h>

typedef enum function { FORWARD, PLAIN_IOU, WITH_SLOPES, BACKWARD, FUNCTIONS } function;

typedef struct overlap_call {
    function function;
    v4d_overlap_inputs *inputs;
    DLTensor *result, *volume, *gradients[2];
} overlap_call;

static v4d_status call(const v4d_host *host, void *arguments) {
    const overlap_call *c = arguments;
    const v4d_overlap_inputs *in = c->inputs;
    switch (c->function) {
    case PLAIN_IOU:
        return in->kind == V4D_ROTATED_BOXES
                   ? v4d_box_iou_rotated(host, in->boxes1, in->boxes2, c->result)
                   : v4d_box_iou_3d(host, in->boxes1, in->boxes2, c->volume, c->result);
    case WITH_SLOPES:
        return v4d_box_overlap_with_slopes(host, in, c->result, c->gradients[0], c->gradients[1]);
    case BACKWARD:
        return v4d_box_overlap_backward(host, in, c->result, c->gradients[0], c->gradients[1]);
    default:
        return v4d_box_overlap_forward(host, in, c->result);
    }
}

static void require_range(const DLTensor *values, double lowest, double highest) {
    for (int64_t i = 0; i < count_of(values); i++) {
        REQUIRE(float_at(values, i) >= lowest && float_at(values, i) <= highest);
    }
}

static void require_ranges(const overlap_call *c) {
    const v4d_overlap_mode mode = c->inputs->mode;
    if (mode == V4D_GIOU || mode == V4D_DIOU) {
        require_range(c->result, -1, 1);
    } else if (mode == V4D_INTERSECTION) {
        require_range(c->result, 0, INFINITY);
    } else {
        require_range(c->result, 0, mode <= V4D_IOU_LOSS ? 1 : 2);
    }
    require_range(c->volume, 0, INFINITY);
}

/// A box is identical to itself, unless it is empty. Solids have no fixed tolerance.
static void require_symmetry(v4d_box_kind kind, const DLTensor *boxes) {
    double *matrix = iou_matrix(kind, boxes, boxes);
    const int64_t count = boxes->shape[0];
    for (int64_t i = 0; matrix && i < count; i++) {
        const double own = matrix[i * count + i];
        REQUIRE(own == 1 || own == 0);
        for (int64_t j = 0; j < count; j++) {
            const double iou = matrix[i * count + j], reverse = matrix[j * count + i];
            REQUIRE(own == 1 || (iou == 0 && reverse == 0));
            REQUIRE(is_solid(kind) || fabs(iou - reverse) <= 2e-6);
        }
    }
    free(matrix);
}

/// Adds the leading axes of a batch.
static sizes within(sizes batch, sizes item) {
    for (int axis = 0; axis < item.rank; axis++) {
        batch.at[batch.rank++] = item.at[axis];
    }
    return batch;
}

static v4d_overlap_mode draw_mode(v4d_box_kind kind, bool aligned) {
    static const v4d_overlap_mode pairwise[] = {V4D_IOU, V4D_IOF, V4D_INTERSECTION, V4D_GIOU,
                                                V4D_DIOU};
    const v4d_overlap_mode mode =
        aligned ? (v4d_overlap_mode)draw_enumerator(V4D_DETACHED_DIOU_LOSS + 1)
                : DRAW_FROM(pairwise);
    tensors.mistaken |= is_solid(kind) && (mode == V4D_GIOU || mode == V4D_GIOU_LOSS);
    return mode;
}

static void draw_outputs(overlap_call *c, const scene *s, sizes batch, const int64_t counts[2],
                         const DLDataType dtypes[2], bool aligned) {
    const sizes shape = aligned ? SIZES(counts[0]) : within(batch, SIZES(counts[0], counts[1]));
    const DLDataType dtype = result_dtype(dtypes[0], dtypes[1]);
    c->result = c->function == BACKWARD ? draw_floats(shape, draw_float_dtype(), -1, 1)
                                        : draw_output(shape, dtype, OVERWRITTEN);
    if (c->function == PLAIN_IOU && s->kind == V4D_3D_BOXES && one_in(2)) {
        c->volume = draw_output(shape, dtype, OVERWRITTEN);
    }
    for (int set = 0; c->function >= WITH_SLOPES && set < 2; set++) {
        if (!one_in(4)) {
            c->gradients[set] =
                draw_output(within(batch, box_sizes(s->kind, counts[set])),
                            c->function == BACKWARD ? dtypes[set] : dtype, OVERWRITTEN);
        }
    }
}

void fuzz_overlap(void) {
    scene s = draw_scene();
    overlap_call c = {.function = (function)draw(FUNCTIONS)};
    v4d_overlap_inputs in = {.kind = s.kind};
    if (c.function == PLAIN_IOU) {
        in.kind = s.kind = s.kind == V4D_ROTATED_BOXES ? V4D_ROTATED_BOXES : V4D_3D_BOXES;
        c.inputs = &in;
    } else {
        in.aligned = c.function == WITH_SLOPES ? mostly(&in) != NULL : one_in(2);
        in.mode = draw_mode(s.kind, in.aligned);
        c.inputs = mostly(&in);
    }
    int64_t budget = pair_budget(&s);
    sizes batch = {0};
    while (c.function != PLAIN_IOU && !in.aligned && batch.rank < 3 && one_in(4)) {
        batch.at[batch.rank] = draw(4);
        budget /= batch.at[batch.rank++] / 2 + 1;
    }
    int64_t counts[2] = {draw_size(&budget)};
    counts[1] = in.aligned ? counts[0] : draw_size(&budget);
    // A set so long that it is prepared as it is met.
    if (!in.aligned && batch.rank == 0 && s.warp == 0 && one_in(128)) {
        const int longer = draw(2);
        counts[longer] = 8191 + draw(70);
        counts[!longer] = 1 + draw(3);
    }
    // The backward pass visits every box, with or without pairs.
    if (!in.aligned && c.function != BACKWARD && one_in(64)) {
        const int empty = draw(2);
        counts[empty] = 0;
        counts[!empty] = draw_giant_size();
        tensors.mistaken = true;
    }
    DLDataType dtypes[2] = {draw_float_dtype()};
    dtypes[1] = one_in(4) ? draw_float_dtype() : dtypes[0];
    in.boxes1 = draw_batch(&s, within(batch, box_sizes(s.kind, counts[0])), counts[0], dtypes[0]);
    const bool with_itself = one_in(8) && counts[0] == counts[1];
    dtypes[1] = dtypes[!with_itself];
    in.boxes2 = with_itself ? in.boxes1
                            : draw_batch(&s, within(batch, box_sizes(s.kind, counts[1])), counts[1],
                                         dtypes[1]);
    draw_outputs(&c, &s, batch, counts, dtypes, in.aligned);
    const v4d_status checked =
        v4d_check_box_overlap(c.inputs, c.function == BACKWARD ? c.result : NULL);
    if (passes_trial(call, &c, checked) && c.function != BACKWARD) {
        require_ranges(&c);
        if (batch.rank == 0) {
            require_symmetry(in.kind, in.boxes1);
        }
    }
}
