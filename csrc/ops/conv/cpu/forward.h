// Convolution's forward pass. A task is a tile of output pixels. For each block of channels, it
// samples the input and multiplies the samples by the weights while they are still in the cache.
#pragma once

#include "ops/conv/cpu/samples.h"

typedef struct forward_worker {
    tile_taps located;
    real *samples;
    real *sums; ///< a row of TILE_PIXELS for each output channel
} forward_worker;

typedef struct forward_job {
    conv_plan plan;
    conv_maps input;
    real *weights, *bias; ///< contiguous, in the working precision
    int64_t tiles;
    forward_worker *workers;
} forward_job;

V4D_INLINE real *weights_of(const forward_job *job, group_slice slice) {
    const conv_plan *plan = &job->plan;
    const int64_t within_group = slice.first - slice.group * plan->group_inputs;
    return job->weights +
           (slice.group * plan->group_outputs * plan->group_inputs + within_group) * plan->points;
}

static void convert_weights(const void *argument, int64_t task, int worker) {
    (void)worker;
    const forward_job *job = argument;
    const conv_plan *plan = &job->plan;
    const channel_block block = block_at(plan, task);
    for (group_slice slice = {0}; next_slice(plan, block, &slice);) {
        transfer_weights(
            READ, plan, &plan->problem->weight, slice,
            matrix_of_reals(weights_of(job, slice), plan->group_inputs * plan->points, 1));
    }
}

/// Divides the sub-batch's pixels as evenly as possible into tiles, in multiples of PANEL pixels.
static conv_tile forward_tile(const forward_job *job, int64_t task) {
    const int64_t pixels = job->input.images.images * job->plan.out_pixels;
    const int64_t panels = v4d_divide_up(pixels, PANEL);
    const int64_t each = panels / job->tiles;
    const int64_t longer = panels % job->tiles;
    const int64_t first = (task * each + v4d_min(task, longer)) * PANEL;
    return (conv_tile){job->input.images.image, first,
                       v4d_min((each + (task < longer)) * PANEL, pixels - first)};
}

static void run_forward_tile(const void *argument, int64_t task, int worker_index) {
    const forward_job *job = argument;
    const conv_plan *plan = &job->plan;
    const v4d_conv_problem *problem = plan->problem;
    const forward_worker *worker = &job->workers[worker_index];
    const conv_tile tile = forward_tile(job, task);
    for (int64_t channel = 0; channel < problem->out_channels; channel++) {
        for (int64_t at = 0; at < TILE_PIXELS; at += LANES) {
            v_store(worker->sums + channel * TILE_PIXELS + at, v_splat(job->bias[channel]));
        }
    }
    const sample_matrix samples = {worker->samples, PANEL, plan->row_length * plan->points * PANEL};
    for (int64_t index = 0; index < plan->blocks; index++) {
        const channel_block block = block_at(plan, index);
        if (index % plan->blocks_per_offset_group == 0) {
            locate_tile(plan, tile, block.offset_group, all_points(plan), &worker->located);
        }
        sample_tile(&job->input, tile, block, all_points(plan), &worker->located, samples);
        for (group_slice slice = {0}; next_slice(plan, block, &slice);) {
            multiply(&(product){
                .a = weights_of(job, slice),
                .a_stride = plan->group_inputs * plan->points,
                .b = samples_at(samples, slice.depth_in_block, 0),
                .b_stride = samples.stride,
                .b_panel_stride = samples.panel_stride,
                .c = worker->sums + slice.group * plan->group_outputs * TILE_PIXELS,
                .c_stride = TILE_PIXELS,
                .rows = plan->group_outputs,
                .depth = slice.depth,
                .columns = tile.pixels,
                .add = true,
            });
        }
    }
    transfer_pixels(WRITE, &problem->output, region_of(tile, 0, problem->out_channels),
                    matrix_of_reals(worker->sums, TILE_PIXELS, 1));
}

static void conv_forward(v4d_call *call, const v4d_conv_problem *problem) {
    if (problem->batch * problem->out_channels == 0) {
        return;
    }
    forward_job job = {.plan = plan_conv(problem)};
    const conv_plan *plan = &job.plan;
    const int workers = v4d_workers(call, plan->max_workers);
    const v4d_view *weight = &problem->weight;
    const bool weights_ready = weight->dtype == REAL_DTYPE && v4d_is_dense(weight, 0, 4);
    job.weights = weights_ready
                      ? (real *)weight->data
                      : v4d_scratch(call, problem->out_channels * plan->group_inputs * plan->points,
                                    sizeof(real));
    job.bias = v4d_scratch(call, problem->out_channels, sizeof(real));
    job.input = input_maps(call, plan);
    job.workers = v4d_scratch(call, workers, sizeof(forward_worker));
    for (int worker = 0; worker < workers && !v4d_failed(call); worker++) {
        job.workers[worker] = (forward_worker){
            .located = allocate_taps(call, plan),
            .samples = v4d_scratch(call, plan->points,
                                   plan->row_length * (int64_t)sizeof(real[TILE_PIXELS])),
            .sums = v4d_scratch(call, problem->out_channels, sizeof(real[TILE_PIXELS])),
        };
    }
    if (v4d_failed(call)) {
        return;
    }
    if (!weights_ready) {
        run_step(call, plan, plan->blocks, convert_weights, &job);
    }
    if (problem->bias.data) {
        load_reals(job.bias, problem->bias.data, problem->bias.dtype, problem->bias.strides[0],
                   problem->out_channels);
    } else {
        memset(job.bias, 0, (size_t)problem->out_channels * sizeof(real));
    }
    for (image_range images = {0}; next_sub_batch(plan, &images);) {
        transfer_maps(call, &job.input, images);
        const int64_t pixels = images.images * plan->out_pixels;
        job.tiles = v4d_min(v4d_round_up(v4d_divide_up(pixels, TILE_PIXELS), workers),
                            v4d_divide_up(pixels, PANEL));
        run_step(call, plan, job.tiles, run_forward_tile, &job);
    }
}
