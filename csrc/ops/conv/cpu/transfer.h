// Copies between a convolution's tensors and scratch memory.
#pragma once

#include "ops/conv/cpu/plan.h"
#include "sampling/cpu/planes.h"

/// Copies a slice's weights or their gradients. `scratch` has a row per output of the group.
static void transfer_weights(transfer_mode mode, const conv_plan *plan, const v4d_view *view,
                             group_slice slice, matrix scratch) {
    matrix tensor = {view->data, view->dtype, view->strides[0], view->strides[1]};
    tensor =
        matrix_from(tensor, slice.group * plan->group_outputs, slice.first % plan->group_inputs);
    if (axes_merge(view, 1) && axes_merge(view, 2)) {
        tensor.column_stride = view->strides[3];
        transfer(mode, tensor, scratch, plan->group_outputs, slice.depth);
        return;
    }
    for (int64_t point = 0; point < plan->points; point++) {
        matrix one_point = tensor;
        one_point.data +=
            point / view->shape[3] * view->strides[2] + point % view->shape[3] * view->strides[3];
        matrix spaced = matrix_from(scratch, 0, point);
        spaced.column_stride *= plan->points;
        transfer(mode, one_point, spaced, plan->group_outputs, slice.count);
    }
}
