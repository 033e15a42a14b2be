// The entry points of box IoU, its kin and its losses.
#include "core/box_checks.h"
#include "core/kernels.h"

static v4d_call begin(const v4d_host *host, const v4d_overlap_inputs *in) {
    static const char *const names[2][2] = {{"box_iou_rotated", "box_iou_3d"},
                                            {"iou_loss_rotated", "iou_loss_3d"}};
    bool loss = in && v4d_is_loss(in->mode);
    return v4d_begin(in ? names[loss][in->kind == V4D_3D_BOXES] : "box_overlap", host);
}

static bool check_inputs(v4d_call *call, const v4d_overlap_inputs *in) {
    if (!v4d_check_given(call, "inputs", in) ||
        !v4d_check_boxes(call, "boxes1", in->boxes1, in->kind) ||
        !v4d_check_boxes(call, "boxes2", in->boxes2, in->kind)) {
        return false;
    }
    const unsigned last_mode = in->aligned ? V4D_DIOU_LOSS : V4D_INTERSECTION;
    if ((unsigned)in->mode > last_mode) {
        return v4d_fail(call, V4D_INVALID_ARGUMENT,
                        "mode must be from 0 to %u for %s boxes, got %d", last_mode,
                        in->aligned ? "aligned" : "pairwise", (int)in->mode);
    }
    v4d_shape same = v4d_shape_of(in->boxes1);
    same.meaning = "to be aligned with boxes1";
    return !in->aligned || v4d_check_floats(call, "boxes2", in->boxes2, same);
}

static v4d_shape result_shape(const v4d_overlap_inputs *in) {
    return (v4d_shape){.rank = in->aligned ? 1 : 2,
                       .sizes = {in->boxes1->shape[0], in->boxes2->shape[0]}};
}

static bool view_inputs(v4d_call *call, const v4d_overlap_inputs *in,
                        v4d_overlap_problem *problem) {
    if (!check_inputs(call, in)) {
        return false;
    }
    *problem = (v4d_overlap_problem){.kind = in->kind, .mode = in->mode};
    return v4d_view_input(call, "boxes1", in->boxes1, &problem->boxes[0]) &&
           v4d_view_input(call, "boxes2", in->boxes2, &problem->boxes[1]);
}

static v4d_status forward(const v4d_host *host, const v4d_overlap_inputs *in, const char *name,
                          DLTensor *result, DLTensor *volume) {
    v4d_call call = begin(host, in);
    const v4d_kernels *kernels = v4d_select_kernels(&call);
    v4d_overlap_problem p;
    if (kernels && view_inputs(&call, in, &p)) {
        v4d_dtype dtype = v4d_at_least_float32(p.boxes[0].dtype, p.boxes[1].dtype);
        if (v4d_view_output(&call, name, result, result_shape(in), dtype, &p.result) &&
            (!volume ||
             v4d_view_output(&call, "volume", volume, result_shape(in), dtype, &p.volume))) {
            kernels->overlap_forward[in->aligned](&call, &p);
        }
    }
    return v4d_end(&call);
}

v4d_status v4d_box_overlap_forward(const v4d_host *host, const v4d_overlap_inputs *inputs,
                                   DLTensor *result) {
    return forward(host, inputs, "result", result, NULL);
}

v4d_status v4d_box_iou_rotated(const v4d_host *host, const DLTensor *boxes1, const DLTensor *boxes2,
                               DLTensor *iou) {
    v4d_overlap_inputs inputs = {V4D_ROTATED_BOXES, boxes1, boxes2, false, V4D_IOU};
    return forward(host, &inputs, "iou", iou, NULL);
}

v4d_status v4d_box_iou_3d(const v4d_host *host, const DLTensor *boxes1, const DLTensor *boxes2,
                          DLTensor *volume, DLTensor *iou) {
    v4d_overlap_inputs inputs = {V4D_3D_BOXES, boxes1, boxes2, false, V4D_IOU};
    return forward(host, &inputs, "iou", iou, volume);
}

v4d_status v4d_box_overlap_with_slopes(const v4d_host *host, const v4d_overlap_inputs *inputs,
                                       DLTensor *result, DLTensor *slopes1, DLTensor *slopes2) {
    v4d_call call = begin(host, inputs);
    if (inputs && !inputs->aligned) {
        v4d_fail(&call, V4D_INVALID_ARGUMENT, "slopes are for aligned boxes, got pairwise ones");
    }
    const v4d_kernels *kernels = v4d_select_kernels(&call);
    v4d_overlap_problem p;
    if (kernels && view_inputs(&call, inputs, &p)) {
        const v4d_dtype dtype = v4d_at_least_float32(p.boxes[0].dtype, p.boxes[1].dtype);
        const v4d_shape shape = v4d_shape_of(inputs->boxes1);
        if (v4d_view_output(&call, "result", result, result_shape(inputs), dtype, &p.result) &&
            (!slopes1 ||
             v4d_view_output(&call, "slopes1", slopes1, shape, dtype, &p.grad_boxes[0])) &&
            (!slopes2 ||
             v4d_view_output(&call, "slopes2", slopes2, shape, dtype, &p.grad_boxes[1]))) {
            kernels->overlap_forward[true](&call, &p);
        }
    }
    return v4d_end(&call);
}

v4d_status v4d_box_overlap_backward(const v4d_host *host, const v4d_overlap_inputs *inputs,
                                    const DLTensor *grad_result, DLTensor *grad_boxes1,
                                    DLTensor *grad_boxes2) {
    v4d_call call = begin(host, inputs);
    const v4d_kernels *kernels = v4d_select_kernels(&call);
    v4d_overlap_problem p;
    if (kernels && view_inputs(&call, inputs, &p) &&
        v4d_check_floats(&call, "grad_result", grad_result, result_shape(inputs)) &&
        v4d_view_input(&call, "grad_result", grad_result, &p.result) &&
        (!grad_boxes1 ||
         v4d_view_gradient(&call, "grad_boxes1", grad_boxes1, inputs->boxes1, &p.grad_boxes[0])) &&
        (!grad_boxes2 ||
         v4d_view_gradient(&call, "grad_boxes2", grad_boxes2, inputs->boxes2, &p.grad_boxes[1]))) {
        kernels->overlap_backward[inputs->aligned](&call, &p);
    }
    return v4d_end(&call);
}

v4d_status v4d_check_box_overlap(const v4d_overlap_inputs *inputs, const DLTensor *grad_result) {
    v4d_call call = begin(NULL, inputs);
    if (check_inputs(&call, inputs) && grad_result) {
        v4d_check_floats(&call, "grad_result", grad_result, result_shape(inputs));
    }
    return v4d_end(&call);
}
