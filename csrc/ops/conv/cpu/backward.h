// Convolution's backward pass: takes memory for the gradients that are asked for, and runs the
// steps of each band.
#pragma once

#include "ops/conv/cpu/band_steps.h"

static void read_weights(const void *argument, int64_t task, int worker) {
    (void)worker;
    const backward_job *job = argument;
    const conv_plan *plan = &job->plan;
    const channel_block block = block_at(plan, task);
    for (block_part part = {0}; next_part(plan, block, &part);) {
        transfer_weights(
            READ, plan, &plan->problem->weight, part,
            matrix_of_reals(rows_of_part(job, job->weights, part), 1, job->weight_stride));
    }
}

V4D_INLINE direction way_out(const v4d_conv_problem *problem) {
    return problem->accumulate ? ADD : WRITE;
}

static void write_weight_gradients(const void *argument, int64_t task, int worker) {
    (void)worker;
    const backward_job *job = argument;
    const conv_plan *plan = &job->plan;
    const v4d_conv_problem *problem = plan->problem;
    const channel_block block = block_at(plan, task);
    for (block_part part = {0}; next_part(plan, block, &part);) {
        real *rows = rows_of_part(job, job->grad_weights, part);
        if (problem->batch == 0) {
            memset(rows, 0, (size_t)(part.depth * job->weight_stride) * sizeof(real));
        }
        for (int64_t row = 0; problem->weight_scale != 1 && row < part.depth; row++) {
            for (int64_t output = 0; output < plan->group_outputs; output++) {
                rows[row * job->weight_stride + output] *= (real)problem->weight_scale;
            }
        }
        transfer_weights(way_out(problem), plan, &problem->grad_weight, part,
                         matrix_of_reals(rows, 1, job->weight_stride));
    }
}

/// Whole vectors, and never a large power of two, at which rows would crowd into few cache sets.
static int64_t uncrowded(int64_t length) {
    const int64_t line = V4D_CACHE_LINE / sizeof(real);
    return length <= LANES ? LANES : (v4d_divide_up(length, line) | 1) * line;
}

static real *reals_if(bool wanted, v4d_call *call, int64_t rows, int64_t length) {
    return wanted ? v4d_scratch(call, rows, length * (int64_t)sizeof(real)) : NULL;
}

static bool allocate_backward(v4d_call *call, backward_job *job) {
    const conv_plan *plan = &job->plan;
    const v4d_conv_problem *problem = plan->problem;
    const bool to_input = problem->grad_input.data;
    const bool to_places = problem->grad_offset.data || problem->grad_mask.data;
    const bool to_weight = problem->grad_weight.data;
    const bool to_bias = problem->grad_bias.data;
    const int64_t depth = problem->channels * plan->points;
    job->weight_stride = uncrowded(plan->group_outputs);
    job->pixel_stride = uncrowded(problem->out_channels + LANES);
    job->band_capacity =
        v4d_min(v4d_round_up(plan->slab_images * plan->out_pixels, TILE_PIXELS), BAND_PIXELS);
    job->input = to_places || to_weight ? input_maps(call, plan) : (conv_maps){0};
    job->grad_input = (conv_maps){.plan = plan,
                                  .view = &problem->grad_input,
                                  .rows = to_input ? allocate_map_rows(call, plan) : NULL,
                                  .way = way_out(problem)};
    job->weights = reals_if(to_input || to_places, call, depth, job->weight_stride);
    job->grad_weights = reals_if(to_weight, call, depth, job->weight_stride);
    job->grad_bias = reals_if(to_bias, call, 1, problem->out_channels);
    job->grad_by_channel =
        reals_if(to_input || to_places || to_bias, call, problem->out_channels, job->band_capacity);
    job->grad_by_pixel = reals_if(to_weight, call, job->band_capacity, job->pixel_stride);
    job->shares = reals_if(to_places, call, plan->blocks * plan->points, 3 * job->band_capacity);
    const int workers = v4d_workers(call, plan->most_workers);
    job->cut_finely = workers > 2 * plan->blocks;
    job->parked =
        (pixel_rows *)reals_if(job->cut_finely && to_input, call, plan->blocks * plan->points,
                               job->band_capacity * BLOCK_CHANNELS);
    job->workers = v4d_scratch(call, workers, sizeof(backward_worker));
    for (int worker = 0; worker < workers && !v4d_failed(call); worker++) {
        job->workers[worker] = (backward_worker){
            allocate_places(call, plan),
            reals_if(true, call, plan->points, plan->row_length * WEIGHT_STEP_PIXELS),
        };
    }
    return !v4d_failed(call);
}

static void run_slab(const v4d_call *call, backward_job *job, slab images) {
    const conv_plan *plan = &job->plan;
    const int64_t pixels = images.images * plan->out_pixels;
    transfer_maps(call, &job->input, images);
    zero_maps(call, &job->grad_input);
    for (int64_t pixel = 0; pixel < pixels; pixel += BAND_PIXELS) {
        job->band = (conv_tile){images.image, pixel, v4d_min(pixels - pixel, BAND_PIXELS)};
        run_band(call, job);
    }
    transfer_maps(call, &job->grad_input, images);
}

static void conv_backward(v4d_call *call, const v4d_conv_problem *problem) {
    backward_job job = {.plan = plan_conv(problem)};
    const conv_plan *plan = &job.plan;
    if (!allocate_backward(call, &job)) {
        return;
    }
    if (job.weights) {
        run_step(call, plan, plan->blocks, read_weights, &job);
    }
    if (job.grad_bias) {
        memset(job.grad_bias, 0, (size_t)problem->out_channels * sizeof(real));
    }
    for (slab images = {0}; next_slab(plan, &images);) {
        run_slab(call, &job, images);
    }
    if (job.grad_weights) {
        run_step(call, plan, plan->blocks, write_weight_gradients, &job);
    }
    if (job.grad_bias) {
        const v4d_view *bias = &problem->grad_bias;
        transfer(way_out(problem), (matrix){bias->data, bias->dtype, 0, bias->strides[0]},
                 matrix_of_reals(job.grad_bias, 0, 1), 1, problem->out_channels);
    }
}
