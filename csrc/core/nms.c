// The entry points of non-maximum suppression.
#include "core/box_checks.h"
#include "core/kernels.h"

#include <math.h>

static v4d_call begin(const v4d_host *host, v4d_box_kind kind) {
    return v4d_begin(kind == V4D_3D_BOXES ? "nms_3d" : "nms_rotated", host);
}

static bool check_inputs(v4d_call *call, v4d_box_kind kind, const DLTensor *boxes,
                         const DLTensor *scores, const DLTensor *labels) {
    return v4d_check_boxes(call, "boxes", boxes, kind) &&
           v4d_check_floats(call, "scores", scores, v4d_one_per_box(boxes)) &&
           (!labels || v4d_check_ids(call, "labels", labels, v4d_one_per_box(boxes)));
}

v4d_status v4d_nms(const v4d_host *host, v4d_box_kind kind, const DLTensor *boxes,
                   const DLTensor *scores, const DLTensor *labels, double iou_threshold,
                   DLTensor *keep, int64_t *kept) {
    v4d_call call = begin(host, kind);
    if (isnan(iou_threshold)) {
        v4d_fail(&call, V4D_INVALID_ARGUMENT, "iou_threshold must be a number, got nan");
    }
    if (!kept) {
        v4d_fail(&call, V4D_INVALID_ARGUMENT, "kept must point to a count, got NULL");
    }
    const v4d_kernels *kernels = v4d_select_kernels(&call);
    v4d_nms_problem problem = {.kind = kind, .threshold = iou_threshold};
    problem.kept = kept;
    if (kernels && check_inputs(&call, kind, boxes, scores, labels) &&
        v4d_view_input(&call, "boxes", boxes, &problem.boxes) &&
        v4d_view_input(&call, "scores", scores, &problem.scores) &&
        (!labels || v4d_view_input(&call, "labels", labels, &problem.labels)) &&
        v4d_view_output(&call, "keep", keep, v4d_one_per_box(boxes), V4D_INT64, &problem.keep)) {
        kernels->nms(&call, &problem);
    }
    return v4d_end(&call);
}

v4d_status v4d_nms_rotated(const v4d_host *host, const DLTensor *boxes, const DLTensor *scores,
                           double iou_threshold, DLTensor *keep, int64_t *kept) {
    return v4d_nms(host, V4D_ROTATED_BOXES, boxes, scores, NULL, iou_threshold, keep, kept);
}

v4d_status v4d_check_nms(v4d_box_kind kind, const DLTensor *boxes, const DLTensor *scores,
                         const DLTensor *labels) {
    v4d_call call = begin(NULL, kind);
    check_inputs(&call, kind, boxes, scores, labels);
    return v4d_end(&call);
}
