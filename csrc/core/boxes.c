// The box operators' entry points.
#include "core/checks.h"
#include "core/kernels.h"

#include <math.h>

static const char *const iou_names[] = {
    [V4D_ROTATED_BOXES] = "box_iou_rotated",
    [V4D_3D_BOXES] = "box_iou_3d",
};

static bool check_boxes(v4d_call *call, const char *name, const DLTensor *boxes,
                        v4d_box_kind kind) {
    static const v4d_shape shapes[] = {
        [V4D_ROTATED_BOXES] = {2, {V4D_ANY, 5}, "N", "as (cx, cy, w, h, degrees)"},
        [V4D_3D_BOXES] = {3, {V4D_ANY, 8, 3}, "N", "as eight corners (x, y, z)"},
    };
    return v4d_check_floats(call, name, boxes, shapes[kind]);
}

static bool check_iou(v4d_call *call, v4d_box_kind kind, const DLTensor *boxes1,
                      const DLTensor *boxes2) {
    return check_boxes(call, "boxes1", boxes1, kind) && check_boxes(call, "boxes2", boxes2, kind);
}

static bool view_iou_outputs(v4d_call *call, const DLTensor *volume, const DLTensor *iou,
                             v4d_iou_problem *problem) {
    v4d_shape shape = {.rank = 2, .sizes = {problem->boxes1.shape[0], problem->boxes2.shape[0]}};
    bool wide = problem->boxes1.dtype == V4D_FLOAT64 || problem->boxes2.dtype == V4D_FLOAT64;
    v4d_dtype dtype = wide ? V4D_FLOAT64 : V4D_FLOAT32;
    return v4d_view_output(call, "iou", iou, shape, dtype, &problem->iou) &&
           (!volume || v4d_view_output(call, "volume", volume, shape, dtype, &problem->volume));
}

static v4d_status box_iou(const v4d_host *host, v4d_box_kind kind, const DLTensor *boxes1,
                          const DLTensor *boxes2, DLTensor *volume, DLTensor *iou) {
    v4d_call call = v4d_begin(iou_names[kind], host);
    const v4d_kernels *kernels = v4d_select_kernels(&call);
    v4d_iou_problem problem = {.kind = kind};
    if (kernels && check_iou(&call, kind, boxes1, boxes2) &&
        v4d_view_input(&call, "boxes1", boxes1, &problem.boxes1) &&
        v4d_view_input(&call, "boxes2", boxes2, &problem.boxes2) &&
        view_iou_outputs(&call, volume, iou, &problem)) {
        kernels->box_iou(&call, &problem);
    }
    return v4d_end(&call);
}

static v4d_status only_check_iou(v4d_box_kind kind, const DLTensor *boxes1,
                                 const DLTensor *boxes2) {
    v4d_call call = v4d_begin(iou_names[kind], NULL);
    check_iou(&call, kind, boxes1, boxes2);
    return v4d_end(&call);
}

v4d_status v4d_box_iou_rotated(const v4d_host *host, const DLTensor *boxes1, const DLTensor *boxes2,
                               DLTensor *iou) {
    return box_iou(host, V4D_ROTATED_BOXES, boxes1, boxes2, NULL, iou);
}

v4d_status v4d_box_iou_3d(const v4d_host *host, const DLTensor *boxes1, const DLTensor *boxes2,
                          DLTensor *volume, DLTensor *iou) {
    return box_iou(host, V4D_3D_BOXES, boxes1, boxes2, volume, iou);
}

v4d_status v4d_check_box_iou_rotated(const DLTensor *boxes1, const DLTensor *boxes2) {
    return only_check_iou(V4D_ROTATED_BOXES, boxes1, boxes2);
}

v4d_status v4d_check_box_iou_3d(const DLTensor *boxes1, const DLTensor *boxes2) {
    return only_check_iou(V4D_3D_BOXES, boxes1, boxes2);
}

static v4d_shape one_per_box(const DLTensor *boxes) {
    return (v4d_shape){.rank = 1, .sizes = {boxes->shape[0]}, .meaning = "with one for each box"};
}

static bool check_nms(v4d_call *call, v4d_box_kind kind, const DLTensor *boxes,
                      const DLTensor *scores) {
    return check_boxes(call, "boxes", boxes, kind) &&
           v4d_check_floats(call, "scores", scores, one_per_box(boxes));
}

v4d_status v4d_nms_rotated(const v4d_host *host, const DLTensor *boxes, const DLTensor *scores,
                           double iou_threshold, DLTensor *keep, int64_t *kept) {
    v4d_call call = v4d_begin("nms_rotated", host);
    if (isnan(iou_threshold)) {
        v4d_fail(&call, V4D_INVALID_ARGUMENT, "iou_threshold must be a number, got nan");
    }
    if (!kept) {
        v4d_fail(&call, V4D_INVALID_ARGUMENT, "kept must point to a count, got NULL");
    }
    const v4d_kernels *kernels = v4d_select_kernels(&call);
    v4d_nms_problem problem = {.kind = V4D_ROTATED_BOXES, .threshold = iou_threshold};
    problem.kept = kept;
    if (kernels && check_nms(&call, problem.kind, boxes, scores) &&
        v4d_view_input(&call, "boxes", boxes, &problem.boxes) &&
        v4d_view_input(&call, "scores", scores, &problem.scores) &&
        v4d_view_output(&call, "keep", keep, one_per_box(boxes), V4D_INT64, &problem.keep)) {
        kernels->nms(&call, &problem);
    }
    return v4d_end(&call);
}

v4d_status v4d_check_nms_rotated(const DLTensor *boxes, const DLTensor *scores) {
    v4d_call call = v4d_begin("nms_rotated", NULL);
    check_nms(&call, V4D_ROTATED_BOXES, boxes, scores);
    return v4d_end(&call);
}
