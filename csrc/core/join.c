// The entry points of the sparse join.
#include "core/box_checks.h"
#include "core/kernels.h"

#include <inttypes.h>
#include <math.h>

static v4d_call begin(const v4d_host *host, const v4d_join_inputs *in) {
    bool solid = in && in->kind == V4D_3D_BOXES;
    return v4d_begin(solid ? "overlapping_pairs_3d" : "overlapping_pairs_rotated", host);
}

static bool check_inputs(v4d_call *call, const v4d_join_inputs *in) {
    if (!v4d_check_given(call, "inputs", in) ||
        !v4d_check_boxes(call, "boxes1", in->boxes1, in->kind) ||
        !v4d_check_boxes(call, "boxes2", in->boxes2, in->kind)) {
        return false;
    }
    if (isnan(in->min_iou)) {
        return v4d_fail(call, V4D_INVALID_ARGUMENT, "min_iou must be a number, got nan");
    }
    if (!in->frames1 != !in->frames2) {
        return v4d_fail(call, V4D_INVALID_ARGUMENT,
                        "frames1 and frames2 must both be given or neither, got only %s",
                        in->frames1 ? "frames1" : "frames2");
    }
    return !in->frames1 ||
           (v4d_check_ids(call, "frames1", in->frames1, v4d_one_per_box(in->boxes1)) &&
            v4d_check_ids(call, "frames2", in->frames2, v4d_one_per_box(in->boxes2)));
}

bool v4d_reserve_join(v4d_call *call, const v4d_join_problem *problem, int64_t count,
                      v4d_view *pairs, v4d_view *iou) {
    DLTensor *given[2] = {0};
    if (!problem->reserve(problem->context, count, &given[0], &given[1])) {
        return v4d_fail(call, V4D_OUT_OF_MEMORY, "out of memory: no room for %" PRId64 " pairs",
                        count);
    }
    return v4d_view_output(call, "pairs", given[0], (v4d_shape){.rank = 2, .sizes = {count, 2}},
                           V4D_INT64, pairs) &&
           v4d_view_output(call, "iou", given[1], (v4d_shape){.rank = 1, .sizes = {count}},
                           problem->iou_dtype, iou);
}

v4d_status v4d_overlapping_pairs(const v4d_host *host, const v4d_join_inputs *inputs,
                                 v4d_reserve_pairs *reserve, void *context) {
    v4d_call call = begin(host, inputs);
    if (!reserve) {
        v4d_fail(&call, V4D_INVALID_ARGUMENT, "reserve must be a function, got NULL");
    }
    if (call.host.cuda) {
        v4d_fail(&call, V4D_UNSUPPORTED, "the host must be the CPU, got one with cuda set");
    }
    const v4d_kernels *kernels = v4d_select_kernels(&call);
    v4d_join_problem p = {.reserve = reserve, .context = context};
    if (kernels && check_inputs(&call, inputs) &&
        v4d_view_input(&call, "boxes1", inputs->boxes1, &p.boxes[0]) &&
        v4d_view_input(&call, "boxes2", inputs->boxes2, &p.boxes[1]) &&
        (!inputs->frames1 || (v4d_view_input(&call, "frames1", inputs->frames1, &p.frames[0]) &&
                              v4d_view_input(&call, "frames2", inputs->frames2, &p.frames[1])))) {
        p.kind = inputs->kind;
        p.min_iou = inputs->min_iou;
        p.iou_dtype = v4d_at_least_float32(p.boxes[0].dtype, p.boxes[1].dtype);
        kernels->join(&call, &p);
    }
    return v4d_end(&call);
}

v4d_status v4d_check_overlapping_pairs(const v4d_join_inputs *inputs) {
    v4d_call call = begin(NULL, inputs);
    check_inputs(&call, inputs);
    return v4d_end(&call);
}
