// Box IoU, its other modes and its losses: the description, and the functions of the C API.
#include "ops/overlap/overlap.h"

#include "geometry/box_arguments.h"
#include "ops/list.h"
#include "runtime/checks.h"

enum { KIND = 1, BOXES1, BOXES2, ALIGNED, MODE, WANT1, WANT2, RESULT, VOLUME, SLOPES1, SLOPES2 };
enum { GRAD_RESULT = SLOPES2 + 1, SAVED1, SAVED2, GRAD1, GRAD2 };

/// Each of these is the first of V4D_VARIANTS operators.
enum { FORWARD = 0, BACKWARD = 3, WITH_SLOPES = 6, FROM_SLOPES = 9 };

static const v4d_op ops[] = {
    {.name = "box_iou_rotated",
     .family = &v4d_overlap_family,
     .inputs = {BOXES1, BOXES2, ALIGNED, MODE},
     .outputs = {RESULT},
     .defaults = 2,
     .takes_batches = true,
     .backward = &ops[BACKWARD],
     .onnx = {"BoxIoURotated", {BOXES1, BOXES2}, {ALIGNED, MODE}}},
    {.name = "box_iou_3d",
     .family = &v4d_overlap_family,
     .inputs = {BOXES1, BOXES2, ALIGNED, MODE},
     .outputs = {RESULT},
     .defaults = 2,
     .takes_batches = true,
     .presets = {[KIND] = V4D_3D_BOXES},
     .backward = &ops[BACKWARD + 1],
     .onnx = {"BoxIoU3D", {BOXES1, BOXES2}, {ALIGNED, MODE}}},
    {.name = "box_overlap",
     .family = &v4d_overlap_family,
     .inputs = {BOXES1, BOXES2, ALIGNED, MODE, KIND},
     .outputs = {RESULT},
     .takes_batches = true,
     .backward = &ops[BACKWARD + 2],
     .onnx = {"BoxOverlap", {BOXES1, BOXES2}, {ALIGNED, MODE, KIND}}},

    {.name = "box_iou_rotated_backward",
     .family = &v4d_overlap_family,
     .inputs = {GRAD_RESULT, BOXES1, BOXES2, ALIGNED, MODE, WANT1, WANT2},
     .outputs = {GRAD1, GRAD2},
     .takes_batches = true},
    {.name = "box_iou_3d_backward",
     .family = &v4d_overlap_family,
     .inputs = {GRAD_RESULT, BOXES1, BOXES2, ALIGNED, MODE, WANT1, WANT2},
     .outputs = {GRAD1, GRAD2},
     .takes_batches = true,
     .presets = {[KIND] = V4D_3D_BOXES}},
    {.name = "box_overlap_backward",
     .family = &v4d_overlap_family,
     .inputs = {GRAD_RESULT, BOXES1, BOXES2, ALIGNED, MODE, WANT1, WANT2, KIND},
     .outputs = {GRAD1, GRAD2},
     .takes_batches = true},

    // For training on aligned boxes. Preparing the boxes is most of the work, so the forward pass
    // also finds each result's gradients, its "slopes", and the backward pass only scales them.
    {.name = "box_iou_rotated_with_slopes",
     .family = &v4d_overlap_family,
     .inputs = {BOXES1, BOXES2, MODE, WANT1, WANT2},
     .outputs = {RESULT, SLOPES1, SLOPES2},
     .presets = {[ALIGNED] = true},
     .backward = &ops[FROM_SLOPES],
     .exports_as = &ops[FORWARD]},
    {.name = "box_iou_3d_with_slopes",
     .family = &v4d_overlap_family,
     .inputs = {BOXES1, BOXES2, MODE, WANT1, WANT2},
     .outputs = {RESULT, SLOPES1, SLOPES2},
     .presets = {[KIND] = V4D_3D_BOXES, [ALIGNED] = true},
     .backward = &ops[FROM_SLOPES + 1],
     .exports_as = &ops[FORWARD + 1]},
    {.name = "box_overlap_with_slopes",
     .family = &v4d_overlap_family,
     .inputs = {BOXES1, BOXES2, MODE, WANT1, WANT2, KIND},
     .outputs = {RESULT, SLOPES1, SLOPES2},
     .presets = {[ALIGNED] = true},
     .backward = &ops[FROM_SLOPES + 2],
     .exports_as = &ops[FORWARD + 2]},

    {.name = "box_iou_rotated_from_slopes",
     .family = &v4d_overlap_family,
     .inputs = {GRAD_RESULT, BOXES1, BOXES2, SAVED1, SAVED2, MODE, WANT1, WANT2},
     .outputs = {GRAD1, GRAD2},
     .presets = {[ALIGNED] = true}},
    {.name = "box_iou_3d_from_slopes",
     .family = &v4d_overlap_family,
     .inputs = {GRAD_RESULT, BOXES1, BOXES2, SAVED1, SAVED2, MODE, WANT1, WANT2},
     .outputs = {GRAD1, GRAD2},
     .presets = {[KIND] = V4D_3D_BOXES, [ALIGNED] = true}},
    {.name = "box_overlap_from_slopes",
     .family = &v4d_overlap_family,
     .inputs = {GRAD_RESULT, BOXES1, BOXES2, SAVED1, SAVED2, MODE, WANT1, WANT2, KIND},
     .outputs = {GRAD1, GRAD2},
     .presets = {[ALIGNED] = true}},

    // For the drop-in, whose results carry no gradient.
    {.name = "box_iou_rotated_detached",
     .family = &v4d_overlap_family,
     .inputs = {BOXES1, BOXES2},
     .outputs = {RESULT},
     .exports_as = &ops[FORWARD]},
    {.name = "box_volume_iou_3d",
     .family = &v4d_overlap_family,
     .inputs = {BOXES1, BOXES2},
     .outputs = {VOLUME, RESULT},
     .presets = {[KIND] = V4D_3D_BOXES},
     .onnx = {"BoxVolumeIoU3D", .inputs = {BOXES1, BOXES2}}},
    {0},
};

static const char *const modes[] = {
    [V4D_IOU] = "iou",
    [V4D_IOF] = "iof",
    [V4D_INTERSECTION] = "intersection",
    [V4D_IOU_LOSS] = "iou_loss",
    [V4D_DIOU_LOSS] = "diou_loss",
    [V4D_GIOU] = "giou",
    [V4D_DIOU] = "diou",
    [V4D_GIOU_LOSS] = "giou_loss",
    [V4D_DETACHED_DIOU_LOSS] = "diou_detached_loss",
    NULL,
};

static void check_pairing(v4d_request *request) {
    const v4d_overlap_mode mode = (v4d_overlap_mode)request->values[MODE].integer;
    const int64_t kind = request->values[KIND].integer;
    if (v4d_is_giou(mode) && v4d_box_formats[kind].shape == V4D_SOLIDS) {
        V4D_REFUSE(
            &request->call,
            "GIoU needs rotated or upright boxes, got fmt '%s'. Pass upright boxes as 'lidar', "
            "'lidar_floor', 'camera' or 'kitti', or use DIoU",
            v4d_box_format_names[kind]);
    } else if (request->values[ALIGNED].integer && request->leading_axes > 0) {
        V4D_REFUSE(&request->call,
                   "boxes1 must have no leading dimensions if it is aligned, got %d",
                   request->leading_axes);
    } else if (request->values[ALIGNED].integer) {
        V4D_SIZE(request, 'M') = V4D_SIZE(request, 'N');
        v4d_check_tensor(request, BOXES2);
    } else if (v4d_is_loss(mode)) {
        V4D_REFUSE(&request->call, "mode must not be a loss unless the boxes are aligned, got %s",
                   modes[mode]);
    }
}

static void run(v4d_request *request) {
    const v4d_view *views = request->views;
    const bool backward = request->values[GRAD_RESULT].tensor != NULL;
    v4d_overlap_problem problem = {
        .format = v4d_box_formats[request->values[KIND].integer],
        .mode = (v4d_overlap_mode)request->values[MODE].integer,
        .aligned = request->values[ALIGNED].integer,
        .backward = backward,
        .boxes = {views[BOXES1], views[BOXES2]},
        .result = views[backward ? GRAD_RESULT : RESULT],
        .volume = views[VOLUME],
        .saved = {views[SAVED1], views[SAVED2]},
        .grad_boxes = {views[backward ? GRAD1 : SLOPES1], views[backward ? GRAD2 : SLOPES2]},
        .items = 1,
    };
    if (request->leading_axes > 0) {
        for (int i = 0; i < 2; i++) {
            problem.boxes_axes[i] = v4d_split_off(request->leading_axes, &problem.boxes[i]);
            v4d_split_off(request->leading_axes, &problem.grad_boxes[i]);
        }
        problem.result_axes = v4d_split_off(request->leading_axes, &problem.result);
        for (int axis = 0; axis < request->leading_axes; axis++) {
            problem.items *= request->leading_sizes[axis];
        }
    }
    if (problem.items > 0) {
        request->kernel(&request->call, &problem);
    }
}

const v4d_family v4d_overlap_family = {
    .name = "overlap",
    .arguments =
        {
            [KIND] = V4D_BOX_KIND_ARGUMENT,
            [BOXES1] = V4D_BOXES_ARGUMENT("boxes1", "..., N", KIND),
            [BOXES2] = V4D_BOXES_ARGUMENT("boxes2", "..., M", KIND),
            [ALIGNED] = {"aligned", .kind = V4D_BOOL},
            [MODE] = {"mode", V4D_ENUM, check_pairing, .choices = modes},
            [WANT1] = {"want1", .kind = V4D_BOOL},
            [WANT2] = {"want2", .kind = V4D_BOOL},
            [RESULT] = {"result", .dtypes = V4D_WIDEST_FLOAT, .shape_by = ALIGNED, .written = true,
                        .shapes =
                            (const v4d_shape[]){
                                [false] = {.sizes = "..., N, M"}, [true] = {.sizes = "N"}}},
            [VOLUME] = {"volume", .dtypes = V4D_WIDEST_FLOAT, .like = RESULT, .written = true,
                        .optional = true},
            [SLOPES1] = {"slopes1", .dtypes = V4D_WIDEST_FLOAT, .like = BOXES1, .written = true,
                         .optional = true, .wanted_by = WANT1},
            [SLOPES2] = {"slopes2", .dtypes = V4D_WIDEST_FLOAT, .like = BOXES2, .written = true,
                         .optional = true, .wanted_by = WANT2},
            [GRAD_RESULT] = {"grad_result", .like = RESULT},
            [SAVED1] = {"slopes1", .like = BOXES1, .optional = true},
            [SAVED2] = {"slopes2", .like = BOXES2, .optional = true},
            [GRAD1] = {"grad_boxes1", V4D_GRADIENT_OF(BOXES1), .optional = true,
                       .wanted_by = WANT1},
            [GRAD2] = {"grad_boxes2", V4D_GRADIENT_OF(BOXES2), .optional = true,
                       .wanted_by = WANT2},
        },
    .ops = ops,
    .run = run,
    .cpu = {V4D_EACH_ISA(overlap)},
    .cuda = true,
};

static void start(v4d_request *request, int op, const v4d_host *host,
                  const v4d_overlap_inputs *in) {
    v4d_start(request, &ops[op + v4d_variant_for(in ? in->kind : 0)], host);
    if (v4d_is_given(request, "inputs", in)) {
        request->values[KIND].integer = in->kind;
        request->values[BOXES1].tensor = in->boxes1;
        request->values[BOXES2].tensor = in->boxes2;
        request->values[ALIGNED].integer = in->aligned;
        request->values[MODE].integer = in->mode;
    }
}

static v4d_status forward(const v4d_host *host, const v4d_overlap_inputs *inputs, const char *name,
                          DLTensor *result, DLTensor *volume) {
    v4d_request request;
    start(&request, FORWARD, host, inputs);
    request.names[RESULT] = name;
    request.values[RESULT].tensor = result;
    request.values[VOLUME].tensor = volume;
    return v4d_run(&request);
}

v4d_status v4d_box_overlap_forward(const v4d_host *host, const v4d_overlap_inputs *inputs,
                                   DLTensor *result) {
    return forward(host, inputs, "result", result, NULL);
}

v4d_status v4d_box_iou_rotated(const v4d_host *host, const DLTensor *boxes1, const DLTensor *boxes2,
                               DLTensor *iou) {
    const v4d_overlap_inputs inputs = {V4D_ROTATED_BOXES, boxes1, boxes2, false, V4D_IOU};
    return forward(host, &inputs, "iou", iou, NULL);
}

v4d_status v4d_box_iou_3d(const v4d_host *host, const DLTensor *boxes1, const DLTensor *boxes2,
                          DLTensor *volume, DLTensor *iou) {
    const v4d_overlap_inputs inputs = {V4D_3D_BOXES, boxes1, boxes2, false, V4D_IOU};
    return forward(host, &inputs, "iou", iou, volume);
}

v4d_status v4d_box_overlap_with_slopes(const v4d_host *host, const v4d_overlap_inputs *inputs,
                                       DLTensor *result, DLTensor *slopes1, DLTensor *slopes2) {
    v4d_request request;
    start(&request, WITH_SLOPES, host, inputs);
    if (inputs && !inputs->aligned) {
        V4D_REFUSE(&request.call, "slopes are for aligned boxes, got pairwise ones");
    }
    request.values[RESULT].tensor = result;
    request.values[SLOPES1].tensor = slopes1;
    request.values[SLOPES2].tensor = slopes2;
    return v4d_run(&request);
}

v4d_status v4d_box_overlap_backward(const v4d_host *host, const v4d_overlap_inputs *inputs,
                                    const DLTensor *grad_result, DLTensor *grad_boxes1,
                                    DLTensor *grad_boxes2) {
    v4d_request request;
    start(&request, BACKWARD, host, inputs);
    request.values[GRAD_RESULT].tensor = grad_result;
    request.values[GRAD1].tensor = grad_boxes1;
    request.values[GRAD2].tensor = grad_boxes2;
    return v4d_run(&request);
}

v4d_status v4d_check_box_overlap(const v4d_overlap_inputs *inputs, const DLTensor *grad_result) {
    v4d_request request;
    start(&request, FORWARD, NULL, inputs);
    request.values[GRAD_RESULT].tensor = grad_result;
    return v4d_check(&request);
}
