// A sub-batch of the input or of its gradient, in channels-last layout.
#pragma once

#include "ops/conv/cpu/transfer.h"

typedef struct conv_maps {
    const conv_plan *plan;
    const v4d_view *view;
    /// One row of channels per block and pixel. NULL if the tensor is read in place, or not needed.
    real *rows;
    image_range images;
    transfer_mode mode;
} conv_maps;

static bool is_channels_last(const conv_plan *plan, const v4d_view *view) {
    bool one_run = axes_merge(view, 2) &&
                   (plan->sub_batch == 1 || view->strides[0] == plan->in_pixels * view->strides[3]);
    return one_run && view->dtype == REAL_DTYPE && view->strides[1] == sizeof(real) &&
           plan->offset_group_size % LANES == 0;
}

static real *allocate_map_rows(v4d_call *call, const conv_plan *plan) {
    return v4d_scratch(call, plan->sub_batch * plan->in_pixels,
                       plan->padded_channels * (int64_t)sizeof(real));
}

static conv_maps input_maps(v4d_call *call, const conv_plan *plan) {
    const v4d_view *input = &plan->problem->input;
    real *rows = is_channels_last(plan, input) ? NULL : allocate_map_rows(call, plan);
    return (conv_maps){.plan = plan, .view = input, .rows = rows, .mode = READ};
}

V4D_INLINE real *rows_of_block(const conv_maps *maps, channel_block block) {
    const conv_plan *plan = maps->plan;
    return maps->rows + block.padded_first * plan->sub_batch * plan->in_pixels;
}

static row_table table_of_block(const conv_maps *maps, channel_block block) {
    static const _Alignas(V4D_CACHE_LINE) real zeros[BLOCK_CHANNELS];
    row_table table = {.off_map = {zeros, zeros, zeros, zeros}};
    if (maps->rows) {
        table.first = (const char *)rows_of_block(maps, block);
        table.stride = block.length * (int64_t)sizeof(real);
    } else {
        const int64_t *strides = maps->view->strides;
        table.first = maps->view->data + maps->images.image * strides[0] + block.first * strides[1];
        table.stride = strides[3];
    }
    return table;
}

static void run_transfer_task(const void *job, int64_t task, int worker) {
    (void)worker;
    const conv_maps *maps = job;
    const conv_plan *plan = maps->plan;
    const channel_block block = block_at(plan, task % plan->blocks);
    region subset = {maps->images.image, block.first, block.count,
                     task / plan->blocks * COPY_TASK_PIXELS, 0};
    subset.pixels = v4d_min(maps->images.images * plan->in_pixels - subset.pixel, COPY_TASK_PIXELS);
    real *rows = rows_of_block(maps, block) + subset.pixel * block.length;
    if (maps->mode == READ && block.count < block.length) {
        memset(rows, 0, (size_t)(subset.pixels * block.length) * sizeof(real));
    }
    transfer_pixels(maps->mode, maps->view, subset, matrix_of_reals(rows, 1, block.length));
}

static void run_zero_task(const void *job, int64_t task, int worker) {
    (void)worker;
    const conv_maps *maps = job;
    const conv_plan *plan = maps->plan;
    const int64_t first = task * ZERO_TASK_REALS;
    const int64_t count = plan->sub_batch * plan->in_pixels * plan->padded_channels - first;
    memset(maps->rows + first, 0, (size_t)v4d_min(count, ZERO_TASK_REALS) * sizeof(real));
}

static void zero_maps(const v4d_call *call, const conv_maps *maps) {
    const conv_plan *plan = maps->plan;
    if (maps->rows) {
        const int64_t count = plan->sub_batch * plan->in_pixels * plan->padded_channels;
        run_step(call, plan, v4d_divide_up(count, ZERO_TASK_REALS), run_zero_task, maps);
    }
}

/// Makes `images` the current sub-batch, and copies it to or from `rows`, as `mode` says.
static void transfer_maps(const v4d_call *call, conv_maps *maps, image_range images) {
    const conv_plan *plan = maps->plan;
    maps->images = images;
    if (maps->rows) {
        int64_t ranges = v4d_divide_up(images.images * plan->in_pixels, COPY_TASK_PIXELS);
        run_step(call, plan, ranges * plan->blocks, run_transfer_task, maps);
    }
}
