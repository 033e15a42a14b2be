// Cuts a band's work into tasks, coarsely or finely. Both cuts add in one order, for the same bits.
#pragma once

#include "ops/conv/cpu/gradients.h"

static int64_t tiles_of_band(const backward_job *job) {
    return v4d_divide_up(job->band.pixels, TILE_PIXELS);
}

static void read_band(const void *job, int64_t task, int worker) {
    (void)worker;
    read_band_tile(job, task * TILE_PIXELS);
}

static void write_band(const void *job, int64_t task, int worker) {
    (void)worker;
    write_band_tile(job, task * TILE_PIXELS);
}

/// Two tasks for each block, and one for the bias.
static void run_whole_block(const void *argument, int64_t task, int worker) {
    const backward_job *job = argument;
    const conv_plan *plan = &job->plan;
    if (task / 2 == plan->blocks) {
        add_bias_gradients(job);
    } else if (task % 2 == 0 && job->weights) {
        for (int64_t at = 0; at < job->band.pixels; at += TILE_PIXELS) {
            add_sample_gradients(job, block_at(plan, task / 2), at, &job->workers[worker]);
        }
    } else if (task % 2 == 1 && job->grad_weights) {
        add_weight_gradients(job, block_at(plan, task / 2), all_points(plan),
                             &job->workers[worker]);
    }
}

/// A task for each block and tile.
static void run_block_tile(const void *argument, int64_t task, int worker) {
    const backward_job *job = argument;
    const int64_t tiles = tiles_of_band(job);
    add_sample_gradients(job, block_at(&job->plan, task / tiles), task % tiles * TILE_PIXELS,
                         &job->workers[worker]);
}

static int64_t lines_of_block(const backward_job *job) {
    return job->parked ? v4d_divide_up(job->plan.row_length, LINE_CHANNELS) : 0;
}

static int64_t parts_of_block(const backward_job *job) {
    return lines_of_block(job) + (job->grad_weights ? job->plan.points : 0);
}

/// For each block, a task for each cache line of its channels and each kernel point. Then the bias.
static void run_block_part(const void *argument, int64_t task, int worker) {
    const backward_job *job = argument;
    const int64_t parts = parts_of_block(job);
    if (task == job->plan.blocks * parts) {
        add_bias_gradients(job);
        return;
    }
    const channel_block block = block_at(&job->plan, task / parts);
    const int64_t point = task % parts - lines_of_block(job);
    if (point < 0) {
        add_parked_gradients(job, block, task % parts * LINE_CHANNELS, &job->workers[worker]);
    } else {
        add_weight_gradients(job, block, (point_range){point, 1}, &job->workers[worker]);
    }
}

static void run_band(const v4d_call *call, const backward_job *job) {
    const conv_plan *plan = &job->plan;
    const int64_t tiles = tiles_of_band(job);
    const int64_t bias_tasks = job->grad_bias != NULL;
    run_step(call, plan, tiles, read_band, job);
    if (job->cut_finely) {
        run_step(call, plan, job->weights ? plan->blocks * tiles : 0, run_block_tile, job);
        run_step(call, plan, plan->blocks * parts_of_block(job) + bias_tasks, run_block_part, job);
    } else {
        run_step(call, plan, 2 * plan->blocks + bias_tasks, run_whole_block, job);
    }
    if (job->shares) {
        run_step(call, plan, tiles, write_band, job);
    }
}
