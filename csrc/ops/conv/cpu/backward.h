// Convolution's backward pass: allocates scratch for the requested gradients, and runs each chunk.
#pragma once

#include "ops/conv/cpu/chunk_tasks.h"

static void read_weights(const void *argument, int64_t task, int worker) {
    (void)worker;
    const backward_job *job = argument;
    const conv_plan *plan = &job->plan;
    const channel_block block = block_at(plan, task);
    for (group_slice slice = {0}; next_slice(plan, block, &slice);) {
        transfer_weights(
            READ, plan, &plan->problem->weight, slice,
            matrix_of_reals(rows_of_slice(job, job->weights, slice), 1, job->weight_stride));
    }
}

V4D_INLINE transfer_mode write_mode(const v4d_conv_problem *problem) {
    return problem->accumulate ? ADD : WRITE;
}

static void write_weight_gradients(const void *argument, int64_t task, int worker) {
    (void)worker;
    const backward_job *job = argument;
    const conv_plan *plan = &job->plan;
    const v4d_conv_problem *problem = plan->problem;
    const channel_block block = block_at(plan, task);
    for (group_slice slice = {0}; next_slice(plan, block, &slice);) {
        real *rows = rows_of_slice(job, job->grad_weights, slice);
        if (problem->batch == 0) {
            memset(rows, 0, (size_t)(slice.depth * job->weight_stride) * sizeof(real));
        }
        for (int64_t row = 0; problem->weight_scale != 1 && row < slice.depth; row++) {
            for (int64_t output = 0; output < plan->group_outputs; output++) {
                rows[row * job->weight_stride + output] *= (real)problem->weight_scale;
            }
        }
        transfer_weights(write_mode(problem), plan, &problem->grad_weight, slice,
                         matrix_of_reals(rows, 1, job->weight_stride));
    }
}

/// Pads a row to one vector or to an odd number of cache lines. With a stride of a large power of
/// two, all rows would map to a few cache sets.
static int64_t padded_stride(int64_t length) {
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
    const bool to_offset_or_mask = problem->grad_offset.data || problem->grad_mask.data;
    const bool to_weight = problem->grad_weight.data;
    const bool to_bias = problem->grad_bias.data;
    const int64_t depth = problem->channels * plan->points;
    job->weight_stride = padded_stride(plan->group_outputs);
    job->pixel_stride = padded_stride(problem->out_channels + LANES);
    job->chunk_capacity =
        v4d_min(v4d_round_up(plan->sub_batch * plan->out_pixels, TILE_PIXELS), CHUNK_PIXELS);
    job->input = to_offset_or_mask || to_weight ? input_maps(call, plan) : (conv_maps){0};
    job->grad_input = (conv_maps){.plan = plan,
                                  .view = &problem->grad_input,
                                  .rows = to_input ? allocate_map_rows(call, plan) : NULL,
                                  .mode = write_mode(problem)};
    job->weights = reals_if(to_input || to_offset_or_mask, call, depth, job->weight_stride);
    job->grad_weights = reals_if(to_weight, call, depth, job->weight_stride);
    job->grad_bias = reals_if(to_bias, call, 1, problem->out_channels);
    job->grad_by_channel = reals_if(to_input || to_offset_or_mask || to_bias, call,
                                    problem->out_channels, job->chunk_capacity);
    job->grad_by_pixel = reals_if(to_weight, call, job->chunk_capacity, job->pixel_stride);
    job->partial_sums =
        reals_if(to_offset_or_mask, call, plan->blocks * plan->points, 3 * job->chunk_capacity);
    const int workers = v4d_workers(call, plan->max_workers);
    job->fine_grained = workers > 2 * plan->blocks;
    job->saved_grads =
        (pixel_rows *)reals_if(job->fine_grained && to_input, call, plan->blocks * plan->points,
                               job->chunk_capacity * BLOCK_CHANNELS);
    job->workers = v4d_scratch(call, workers, sizeof(backward_worker));
    for (int worker = 0; worker < workers && !v4d_failed(call); worker++) {
        job->workers[worker] = (backward_worker){
            allocate_taps(call, plan),
            reals_if(true, call, plan->points, plan->row_length * WEIGHT_STEP_PIXELS),
        };
    }
    return !v4d_failed(call);
}

static void run_sub_batch(const v4d_call *call, backward_job *job, image_range images) {
    const conv_plan *plan = &job->plan;
    const int64_t pixels = images.images * plan->out_pixels;
    transfer_maps(call, &job->input, images);
    zero_maps(call, &job->grad_input);
    for (int64_t pixel = 0; pixel < pixels; pixel += CHUNK_PIXELS) {
        job->chunk = (conv_tile){images.image, pixel, v4d_min(pixels - pixel, CHUNK_PIXELS)};
        run_chunk(call, job);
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
    for (image_range images = {0}; next_sub_batch(plan, &images);) {
        run_sub_batch(call, &job, images);
    }
    if (job.grad_weights) {
        run_step(call, plan, plan->blocks, write_weight_gradients, &job);
    }
    if (job.grad_bias) {
        const v4d_view *bias = &problem->grad_bias;
        transfer(write_mode(problem), (matrix){bias->data, bias->dtype, 0, bias->strides[0]},
                 matrix_of_reals(job.grad_bias, 0, 1), 1, problem->out_channels);
    }
}
