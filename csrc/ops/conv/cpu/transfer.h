// Copies between a convolution's tensors and scratch memory.
#pragma once

#include "ops/conv/cpu/plan.h"
#include "simd/cpu/transpose.h"

/// Whether an axis and the next can be walked as one.
V4D_INLINE bool axes_merge(const v4d_view *view, int axis) {
    return view->strides[axis] == view->shape[axis + 1] * view->strides[axis + 1];
}

typedef enum direction { READ, WRITE, ADD } direction;

V4D_INLINE void transfer(direction way, matrix tensor, matrix scratch, int64_t rows,
                         int64_t columns) {
    if (way == READ) {
        copy_matrix(scratch, tensor, rows, columns, false);
    } else {
        copy_matrix(tensor, scratch, rows, columns, way == ADD);
    }
}

/// Part of a tensor of (batch, channels, height, width). Pixels count on from those of `image`.
typedef struct region {
    int64_t image, channel, channels, pixel, pixels;
} region;

/// `scratch` has a row for each channel.
static void transfer_pixels(direction way, const v4d_view *view, region part, matrix scratch) {
    const int64_t width = view->shape[3];
    const int64_t area = view->shape[2] * width;
    const int64_t run = axes_merge(view, 2) ? area : width;
    const matrix planes = {view->data, view->dtype, view->strides[1], view->strides[3]};
    for (int64_t done = 0, count = 0; done < part.pixels; done += count) {
        const int64_t pixel = (part.pixel + done) % area;
        count = v4d_min(run - pixel % run, part.pixels - done);
        matrix tensor = matrix_from(planes, part.channel, pixel % width);
        tensor.data += (part.image + (part.pixel + done) / area) * view->strides[0] +
                       pixel / width * view->strides[2];
        transfer(way, tensor, matrix_from(scratch, 0, done), part.channels, count);
    }
}

/// The weights, or their gradients, of a part. `scratch` has a row for each of its group's outputs.
static void transfer_weights(direction way, const conv_plan *plan, const v4d_view *view,
                             block_part part, matrix scratch) {
    matrix tensor = {view->data, view->dtype, view->strides[0], view->strides[1]};
    tensor = matrix_from(tensor, part.group * plan->group_outputs, part.first % plan->group_inputs);
    if (axes_merge(view, 1) && axes_merge(view, 2)) {
        tensor.column_stride = view->strides[3];
        transfer(way, tensor, scratch, plan->group_outputs, part.depth);
        return;
    }
    for (int64_t point = 0; point < plan->points; point++) {
        matrix one_point = tensor;
        one_point.data +=
            point / view->shape[3] * view->strides[2] + point % view->shape[3] * view->strides[3];
        matrix spaced = matrix_from(scratch, 0, point);
        spaced.column_stride *= plan->points;
        transfer(way, one_point, spaced, plan->group_outputs, part.count);
    }
}
