// Splits a chunk into coarse or fine tasks. Both add in the same order, so they give the same bits.
#pragma once

#include "ops/conv/cpu/gradients.h"

static int64_t tiles_of_chunk(const backward_job *job) {
    return v4d_divide_up(job->chunk.pixels, TILE_PIXELS);
}

static void run_read_task(const void *job, int64_t task, int worker) {
    (void)worker;
    read_grad_output(job, task * TILE_PIXELS);
}

static void run_write_task(const void *job, int64_t task, int worker) {
    (void)worker;
    write_offset_and_mask_gradients(job, task * TILE_PIXELS);
}

/// Each block has one task for input, offset and mask, and one for the weights. The bias is last.
static void run_coarse_task(const void *argument, int64_t task, int worker) {
    const backward_job *job = argument;
    const conv_plan *plan = &job->plan;
    if (task / 2 == plan->blocks) {
        add_bias_gradients(job);
    } else if (task % 2 == 0 && job->weights) {
        for (int64_t at = 0; at < job->chunk.pixels; at += TILE_PIXELS) {
            backprop_tile(job, block_at(plan, task / 2), at, &job->workers[worker]);
        }
    } else if (task % 2 == 1 && job->grad_weights) {
        add_weight_gradients(job, block_at(plan, task / 2), all_points(plan),
                             &job->workers[worker]);
    }
}

/// The first fine-grained step has one task per block and tile.
static void run_tile_task(const void *argument, int64_t task, int worker) {
    const backward_job *job = argument;
    const int64_t tiles = tiles_of_chunk(job);
    backprop_tile(job, block_at(&job->plan, task / tiles), task % tiles * TILE_PIXELS,
                  &job->workers[worker]);
}

static int64_t lines_per_block(const backward_job *job) {
    return job->saved_grads ? v4d_divide_up(job->plan.row_length, LINE_CHANNELS) : 0;
}

static int64_t tasks_per_block(const backward_job *job) {
    return lines_per_block(job) + (job->grad_weights ? job->plan.points : 0);
}

/// In the second step, a block has one task per cache line of channels for the input's gradient,
/// and one per point for the weights' gradient. The bias is last.
static void run_fine_task(const void *argument, int64_t task, int worker) {
    const backward_job *job = argument;
    const int64_t tasks = tasks_per_block(job);
    if (task == job->plan.blocks * tasks) {
        add_bias_gradients(job);
        return;
    }
    const channel_block block = block_at(&job->plan, task / tasks);
    const int64_t point = task % tasks - lines_per_block(job);
    if (point < 0) {
        scatter_saved_grads(job, block, task % tasks * LINE_CHANNELS, &job->workers[worker]);
    } else {
        add_weight_gradients(job, block, (point_range){point, 1}, &job->workers[worker]);
    }
}

static void run_chunk(const v4d_call *call, const backward_job *job) {
    const conv_plan *plan = &job->plan;
    const int64_t tiles = tiles_of_chunk(job);
    const int64_t bias_tasks = job->grad_bias != NULL;
    run_step(call, plan, tiles, run_read_task, job);
    if (job->fine_grained) {
        run_step(call, plan, job->weights ? plan->blocks * tiles : 0, run_tile_task, job);
        run_step(call, plan, plan->blocks * tasks_per_block(job) + bias_tasks, run_fine_task, job);
    } else {
        run_step(call, plan, 2 * plan->blocks + bias_tasks, run_coarse_task, job);
    }
    if (job->partial_sums) {
        run_step(call, plan, tiles, run_write_task, job);
    }
}
