// The sparse join: the description, and the functions of the C API.
#include "ops/join/join.h"

#include "geometry/box_arguments.h"
#include "ops/list.h"
#include "runtime/checks.h"
#include "runtime/reservation.h"

enum { KIND = 1, BOXES1, BOXES2, MIN_IOU, FRAMES1, FRAMES2, PAIRS, IOU };

static const v4d_op ops[] = {
    {.name = "overlapping_pairs_rotated",
     .family = &v4d_join_family,
     .inputs = {BOXES1, BOXES2, FRAMES1, FRAMES2, MIN_IOU},
     .outputs = {PAIRS, IOU},
     .onnx = {"OverlappingPairsRotated", .inputs = {BOXES1, BOXES2, MIN_IOU, FRAMES1, FRAMES2}}},
    {.name = "overlapping_pairs_3d",
     .family = &v4d_join_family,
     .inputs = {BOXES1, BOXES2, FRAMES1, FRAMES2, MIN_IOU},
     .outputs = {PAIRS, IOU},
     .presets = {[KIND] = V4D_3D_BOXES},
     .onnx = {"OverlappingPairs3D", .inputs = {BOXES1, BOXES2, MIN_IOU, FRAMES1, FRAMES2}}},
    {.name = "overlapping_pairs",
     .family = &v4d_join_family,
     .inputs = {BOXES1, BOXES2, FRAMES1, FRAMES2, MIN_IOU, KIND},
     .outputs = {PAIRS, IOU},
     .onnx = {"OverlappingPairs", {BOXES1, BOXES2, MIN_IOU, FRAMES1, FRAMES2}, {KIND}}},
    {0},
};

static void check_frames(v4d_request *request) {
    const bool first = request->values[FRAMES1].tensor != NULL;
    if (first != (request->values[FRAMES2].tensor != NULL)) {
        V4D_REFUSE(&request->call, "frames1 and frames2 must both be given or neither, got only %s",
                   first ? "frames1" : "frames2");
    }
}

static void run(v4d_request *request) {
    const v4d_join_problem problem = {
        .format = v4d_box_formats[request->values[KIND].integer],
        .boxes = {request->views[BOXES1], request->views[BOXES2]},
        .frames = {request->views[FRAMES1], request->views[FRAMES2]},
        .min_iou = request->values[MIN_IOU].number,
        .iou_dtype = v4d_expected_dtype(request, IOU).bits == 64 ? V4D_FLOAT64 : V4D_FLOAT32,
    };
    request->kernel(&request->call, &problem);
}

const v4d_family v4d_join_family = {
    .name = "join",
    .arguments =
        {
            [KIND] = V4D_BOX_KIND_ARGUMENT,
            [BOXES1] = V4D_BOXES_ARGUMENT("boxes1", "N", KIND),
            [BOXES2] = V4D_BOXES_ARGUMENT("boxes2", "M", KIND),
            [MIN_IOU] = {"min_iou", V4D_FLOAT, .refuses_nan = true},
            [FRAMES1] = {"frames1", .dtypes = V4D_ANY_INTEGER,
                         .shape = {"N", "with one for each box"}, .optional = true},
            [FRAMES2] = {"frames2", .dtypes = V4D_ANY_INTEGER,
                         .shape = {"M", "with one for each box"}, .optional = true,
                         .check = check_frames},
            [PAIRS] = {"pairs", .dtypes = V4D_INDICES, .shape = {.sizes = "?, 2"}, .written = true},
            [IOU] = {"iou", .dtypes = V4D_WIDEST_FLOAT, .shape = {.sizes = "?"}, .written = true},
        },
    .ops = ops,
    .run = run,
    .cpu = {V4D_EACH_ISA(join)},
};

static void start(v4d_request *request, const v4d_host *host, const v4d_join_inputs *in) {
    v4d_start(request, &ops[v4d_variant_for(in ? in->kind : 0)], host);
    if (v4d_is_given(request, "inputs", in)) {
        request->values[KIND].integer = in->kind;
        request->values[BOXES1].tensor = in->boxes1;
        request->values[BOXES2].tensor = in->boxes2;
        request->values[FRAMES1].tensor = in->frames1;
        request->values[FRAMES2].tensor = in->frames2;
        request->values[MIN_IOU].number = in->min_iou;
    }
}

typedef struct pair_reservation {
    v4d_reserve_pairs *reserve;
    void *context;
} pair_reservation;

static bool reserve_both(void *context, int64_t rows, DLTensor **outputs) {
    const pair_reservation *r = context;
    return r->reserve(r->context, rows, &outputs[0], &outputs[1]);
}

v4d_status v4d_overlapping_pairs(const v4d_host *host, const v4d_join_inputs *inputs,
                                 v4d_reserve_pairs *reserve, void *context) {
    v4d_request request;
    start(&request, host, inputs);
    return v4d_run_reserving(&request, reserve ? reserve_both : NULL,
                             &(pair_reservation){reserve, context});
}

v4d_status v4d_check_overlapping_pairs(const v4d_join_inputs *inputs) {
    v4d_request request;
    start(&request, NULL, inputs);
    return v4d_check(&request);
}
