// Rotated RoIAlign: the description, and the functions of the C API.
#include "ops/roi_align/roi_align.h"

#include "geometry/box_format.h"
#include "ops/list.h"

#include <inttypes.h>
#include <math.h>

enum { INPUT = 1, ROIS, OUTPUT_SIZE, SCALE, RATIO, ALIGNED, FMT, OUTPUT, GRAD_OUTPUT, GRAD_INPUT };
enum { FORWARD, BACKWARD };
enum { LARGEST_RATIO = 1024 };

static const v4d_op ops[] = {
    {.name = "roi_align_rotated",
     .family = &v4d_roi_align_family,
     .inputs = {INPUT, ROIS, OUTPUT_SIZE, SCALE, RATIO, ALIGNED, FMT},
     .outputs = {OUTPUT},
     .backward = &ops[BACKWARD],
     .onnx = {"RoiAlignRotated", {INPUT, ROIS, SCALE}, {OUTPUT_SIZE, RATIO, ALIGNED, FMT}}},
    {.name = "roi_align_rotated_backward",
     .family = &v4d_roi_align_family,
     .inputs = {GRAD_OUTPUT, INPUT, ROIS, OUTPUT_SIZE, SCALE, RATIO, ALIGNED, FMT},
     .outputs = {GRAD_INPUT}},
    {0},
};

static void check_scale(v4d_request *request) {
    if (!isfinite(request->values[SCALE].number)) {
        V4D_REFUSE(&request->call, "%s must be finite, got %g", request->names[SCALE],
                   request->values[SCALE].number);
    }
}

static void check_ratio(v4d_request *request) {
    if (request->values[RATIO].integer > LARGEST_RATIO) {
        V4D_REFUSE(&request->call, "%s must be at most %d, got %" PRId64, request->names[RATIO],
                   LARGEST_RATIO, request->values[RATIO].integer);
    }
}

static void check_format(v4d_request *request) {
    const int64_t kind = request->values[FMT].integer;
    if (v4d_box_formats[kind].numbers != 5) {
        V4D_REFUSE(&request->call, "%s must be that of rotated boxes, got %s", request->names[FMT],
                   v4d_box_format_names[kind]);
    }
}

static bool is_empty(const v4d_view *view) {
    return !view->shape[0] || !view->shape[1] || !view->shape[2] || !view->shape[3];
}

static void run(v4d_request *request) {
    const v4d_value *values = request->values;
    const v4d_view *views = request->views;
    const bool backward = request->op == &ops[BACKWARD];
    const v4d_roi_settings settings = {
        .kind = (v4d_box_kind)values[FMT].integer,
        .images = V4D_SIZE(request, 'B'),
        .bins = {V4D_SIZE(request, 'P'), V4D_SIZE(request, 'Q')},
        .sampling_ratio = values[RATIO].integer,
        .scale = values[SCALE].number,
        .aligned = values[ALIGNED].integer != 0,
    };
    const v4d_roi_align_problem problem = {
        .backward = backward,
        .needs_double = views[INPUT].dtype == V4D_FLOAT64,
        .maps = views[backward ? GRAD_INPUT : INPUT],
        .pooled = views[backward ? GRAD_OUTPUT : OUTPUT],
        .grids = v4d_make_roi_grids(&request->call, &views[ROIS], settings),
    };
    if (!v4d_failed(&request->call) && !is_empty(backward ? &problem.maps : &problem.pooled)) {
        request->kernel(&request->call, &problem);
    }
}

const v4d_family v4d_roi_align_family = {
    .name = "roi_align",
    .arguments =
        {
            [INPUT] = {"input", .shape = {"B, C, H, W", "as (batch, channels, height, width)"}},
            [ROIS] = {"rois", .shape = {"R, 6", "as (image index, cx, cy, w, h, angle)"}},
            [OUTPUT_SIZE] = {"output_size", V4D_PAIR, .symbols = "PQ", .least = 1},
            [SCALE] = {"spatial_scale", V4D_FLOAT, .check = check_scale},
            [RATIO] = {"sampling_ratio", V4D_INT, .check = check_ratio},
            [ALIGNED] = {"aligned", .kind = V4D_BOOL},
            [FMT] = {"fmt", V4D_ENUM, .check = check_format, .choices = v4d_box_format_names},
            [OUTPUT] = {"output", .dtypes = V4D_SAME_DTYPE, .shape = {.sizes = "R, C, P, Q"},
                        .like = INPUT, .written = true},
            [GRAD_OUTPUT] = {"grad_output", .like = OUTPUT},
            [GRAD_INPUT] = {"grad_input", V4D_GRADIENT_OF(INPUT), .any_strides = true},
        },
    .ops = ops,
    .run = run,
    .cpu = {V4D_EACH_ISA(roi_align)},
};

static void start(v4d_request *request, int op, const v4d_host *host,
                  const v4d_roi_align_inputs *in) {
    v4d_start(request, &ops[op], host);
    if (v4d_is_given(request, "inputs", in)) {
        request->values[INPUT].tensor = in->input;
        request->values[ROIS].tensor = in->rois;
        request->values[OUTPUT_SIZE] =
            (v4d_value){.pair = {in->output_size[0], in->output_size[1]}};
        request->values[SCALE].number = in->spatial_scale;
        request->values[RATIO].integer = in->sampling_ratio;
        request->values[ALIGNED].integer = in->aligned;
        request->values[FMT].integer = in->kind;
    }
}

v4d_status v4d_roi_align_rotated_forward(const v4d_host *host, const v4d_roi_align_inputs *inputs,
                                         DLTensor *output) {
    v4d_request request;
    start(&request, FORWARD, host, inputs);
    request.values[OUTPUT].tensor = output;
    return v4d_run(&request);
}

v4d_status v4d_roi_align_rotated_backward(const v4d_host *host, const v4d_roi_align_inputs *inputs,
                                          const DLTensor *grad_output, DLTensor *grad_input) {
    v4d_request request;
    start(&request, BACKWARD, host, inputs);
    request.values[GRAD_OUTPUT].tensor = grad_output;
    request.values[GRAD_INPUT].tensor = grad_input;
    return v4d_run(&request);
}

v4d_status v4d_check_roi_align_rotated(const v4d_roi_align_inputs *inputs,
                                       const DLTensor *grad_output) {
    v4d_request request;
    start(&request, FORWARD, NULL, inputs);
    request.values[GRAD_OUTPUT].tensor = grad_output;
    return v4d_check(&request);
}
