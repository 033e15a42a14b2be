// Copies between the planes of an NCHW tensor and scratch memory.
#pragma once

#include "simd/cpu/transpose.h"

/// Whether an axis and the next one can be treated as a single axis with one stride.
V4D_INLINE bool axes_merge(const v4d_view *view, int axis) {
    return view->strides[axis] == view->shape[axis + 1] * view->strides[axis + 1];
}

typedef enum transfer_mode { READ, WRITE, ADD } transfer_mode;

V4D_INLINE void transfer(transfer_mode mode, matrix tensor, matrix scratch, int64_t rows,
                         int64_t columns) {
    if (mode == READ) {
        copy_matrix(scratch, tensor, rows, columns, false);
    } else {
        copy_matrix(tensor, scratch, rows, columns, mode == ADD);
    }
}

/// Channels and pixels of an NCHW tensor. Pixels are numbered from `image` on, across images.
typedef struct region {
    int64_t image, channel, channels, pixel, pixels;
} region;

/// `scratch` has a row for each channel.
static void transfer_pixels(transfer_mode mode, const v4d_view *view, region subset,
                            matrix scratch) {
    const int64_t width = view->shape[3];
    const int64_t area = view->shape[2] * width;
    const int64_t run = axes_merge(view, 2) ? area : width;
    const matrix planes = {view->data, view->dtype, view->strides[1], view->strides[3]};
    for (int64_t done = 0, count = 0; done < subset.pixels; done += count) {
        const int64_t pixel = (subset.pixel + done) % area;
        count = v4d_min(run - pixel % run, subset.pixels - done);
        matrix tensor = matrix_from(planes, subset.channel, pixel % width);
        tensor.data += (subset.image + (subset.pixel + done) / area) * view->strides[0] +
                       pixel / width * view->strides[2];
        transfer(mode, tensor, matrix_from(scratch, 0, done), subset.channels, count);
    }
}
