// Adds the terms of one block of channels and one chunk to the gradients. Only this block writes
// its channels of the input and weight gradients, so sums need no atomics and have a fixed order.
#pragma once

#include "ops/conv/cpu/chunk.h"
#include "sampling/cpu/tap_gradients.h"

enum { LINE_CHANNELS = V4D_CACHE_LINE / sizeof(real) };

/// Multiplies the transposed weights by the output's gradient, for the tile at pixel `at`.
static void find_sample_gradients(const backward_job *job, channel_block block, int64_t at,
                                  real *samples) {
    const conv_plan *plan = &job->plan;
    const int64_t channels = plan->problem->out_channels;
    for (group_slice slice = {0}; next_slice(plan, block, &slice);) {
        multiply(&(product){
            .a = rows_of_slice(job, job->weights, slice),
            .a_stride = job->weight_stride,
            .b = job->grad_by_channel + at * channels + slice.group * plan->group_outputs * PANEL,
            .b_stride = PANEL,
            .b_panel_stride = channels * PANEL,
            .c = samples + slice.depth_in_block * TILE_PIXELS,
            .c_stride = TILE_PIXELS,
            .rows = slice.depth,
            .depth = plan->group_outputs,
            .columns = tile_of_chunk(job, at).pixels,
        });
    }
}

V4D_INLINE void backprop_pixels(const tap_block *taps, tap_gradients *gradients, tap_outputs wanted,
                                int64_t pixels, int64_t length, const real *by_pixel) {
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        backprop_rows(taps, gradients, wanted, pixel, pixel + 1, length,
                      by_pixel + pixel * BLOCK_CHANNELS);
    }
}

/// Each branch passes constants, so that the inlined loops are specialised for them.
static void backprop_point(const tap_block *taps, tap_gradients *gradients, tap_outputs wanted,
                           int64_t pixels, int64_t length, const real *by_pixel) {
    if (wanted == TAP_SCATTER) {
        backprop_pixels(taps, gradients, TAP_SCATTER, pixels, length, by_pixel);
    } else if (wanted == TAP_DOTS) {
        backprop_pixels(taps, gradients, TAP_DOTS, pixels, length, by_pixel);
    } else if (length == BLOCK_CHANNELS) {
        backprop_pixels(taps, gradients, TAP_SCATTER_AND_DOTS, pixels, BLOCK_CHANNELS, by_pixel);
    } else {
        backprop_pixels(taps, gradients, TAP_SCATTER_AND_DOTS, pixels, length, by_pixel);
    }
}

static void store_partial_sums(const backward_job *job, const tile_taps *located, int64_t point,
                               int64_t vectors, const tap_gradients *gradients, real *to) {
    const int64_t stride = job->chunk_capacity;
    for (int64_t v = 0; v < vectors; v++) {
        v4d_interpolation grad = gradients_from_dots(&located->taps[point], gradients, v,
                                                     mask_at(&job->plan, located, point, v));
        v_store(to + 2 * point * stride + v * LANES, grad.d_dy);
        v_store(to + (2 * point + 1) * stride + v * LANES, grad.d_dx);
        v_store(to + (2 * job->plan.points + point) * stride + v * LANES, grad.value);
    }
}

/// The rows of the input's gradient for a block, starting at the block's channel `channel`.
static row_table grad_input_table(const backward_job *job, channel_block block, int64_t channel,
                                  real discard[V4D_TAPS * BLOCK_CHANNELS]) {
    return gradient_table(rows_of_block(&job->grad_input, block) + channel,
                          block.length * (int64_t)sizeof(real), discard, block.length);
}

/// Backpropagates one tile to the offset, the mask and the input. If `saved_grads` is set, this
/// only saves the samples' gradients there, and scatter_saved_grads adds them to the input's.
static void backprop_tile(const backward_job *job, channel_block block, int64_t at,
                          const backward_worker *worker) {
    const conv_plan *plan = &job->plan;
    const conv_tile tile = tile_of_chunk(job, at);
    const int64_t length = block.length;
    const int64_t channel_stride = plan->points * TILE_PIXELS;
    const tap_outputs wanted = (job->partial_sums ? TAP_DOTS : 0) |
                               (job->grad_input.rows && !job->saved_grads ? TAP_SCATTER : 0);
    _Alignas(V4D_CACHE_LINE) pixel_rows own_rows;
    _Alignas(V4D_CACHE_LINE) real discard[V4D_TAPS * BLOCK_CHANNELS];
    const row_table sums =
        wanted & TAP_SCATTER ? grad_input_table(job, block, 0, discard) : (row_table){0};
    // The channels that pad the block have no gradient.
    memset(worker->samples + block.count * channel_stride, 0,
           (size_t)((length - block.count) * channel_stride) * sizeof(real));
    locate_tile(plan, tile, block.offset_group, all_points(plan), &worker->located);
    find_sample_gradients(job, block, at, worker->samples);

    tap_gradients gradients;
    memset(gradients.dots, 0, sizeof gradients.dots);
    for (int64_t point = 0; point < plan->points; point++) {
        const tap_block *taps = &worker->located.taps[point];
        pixel_rows *rows =
            job->saved_grads ? saved_grads_at(job, block.index, at) + point : &own_rows;
        transpose_squares((real *)rows, BLOCK_CHANNELS, worker->samples + point * TILE_PIXELS,
                          channel_stride, length, tile.pixels);
        if (wanted & TAP_SCATTER) {
            address_taps(taps, vectors_of(tile), sums, &gradients.grad_rows);
        }
        if (wanted & TAP_DOTS) {
            address_taps(taps, vectors_of(tile), table_of_block(&job->input, block),
                         &gradients.map_rows);
        }
        if (wanted) {
            backprop_point(taps, &gradients, wanted, tile.pixels, length, (real *)rows);
        }
        if (wanted & TAP_DOTS) {
            store_partial_sums(job, &worker->located, point, vectors_of(tile), &gradients,
                               partial_sums_of(job, block.index) + at);
        }
    }
}

/// Adds one cache line of a block's channels from `saved_grads` to the input's gradient. It adds in
/// the same order as backprop_tile does, so the bits are the same.
static void scatter_saved_grads(const backward_job *job, channel_block block, int64_t channel,
                                const backward_worker *worker) {
    const conv_plan *plan = &job->plan;
    const int64_t length = v4d_min(block.length - channel, LINE_CHANNELS);
    _Alignas(V4D_CACHE_LINE) real discard[V4D_TAPS * BLOCK_CHANNELS];
    const row_table sums = grad_input_table(job, block, channel, discard);
    tap_gradients gradients;
    for (int64_t at = 0; length > 0 && at < job->chunk.pixels; at += TILE_PIXELS) {
        const conv_tile tile = tile_of_chunk(job, at);
        locate_tile(plan, tile, block.offset_group, all_points(plan), &worker->located);
        for (int64_t point = 0; point < plan->points; point++) {
            const tap_block *taps = &worker->located.taps[point];
            address_taps(taps, vectors_of(tile), sums, &gradients.grad_rows);
            backprop_point(taps, &gradients, TAP_SCATTER, tile.pixels, length,
                           (real *)(saved_grads_at(job, block.index, at) + point) + channel);
        }
    }
}

/// `points` must be either all of the kernel's points or a single one.
static void add_weight_gradients(const backward_job *job, channel_block block, point_range points,
                                 const backward_worker *worker) {
    const conv_plan *plan = &job->plan;
    const int64_t row_step = plan->points / points.count;
    for (int64_t step = 0; step < job->chunk.pixels; step += WEIGHT_STEP_PIXELS) {
        const int64_t pixels = v4d_min(job->chunk.pixels - step, WEIGHT_STEP_PIXELS);
        for (int64_t at = 0; at < pixels; at += TILE_PIXELS) {
            const conv_tile tile = tile_of_chunk(job, step + at);
            locate_tile(plan, tile, block.offset_group, points, &worker->located);
            sample_tile(&job->input, tile, block, points, &worker->located,
                        (sample_matrix){worker->samples + at, WEIGHT_STEP_PIXELS, PANEL});
        }
        for (group_slice slice = {0}; next_slice(plan, block, &slice);) {
            const real *grads =
                job->grad_by_pixel + step * job->pixel_stride + slice.group * plan->group_outputs;
            real *sums =
                rows_of_slice(job, job->grad_weights, slice) + points.first * job->weight_stride;
            // One panel per product keeps that panel of `b`, which has a large stride, in L1.
            for (int64_t column = 0; column < plan->group_outputs; column += PANEL) {
                multiply(&(product){
                    .a = worker->samples +
                         (slice.depth_in_block + points.first) * WEIGHT_STEP_PIXELS,
                    .a_stride = row_step * WEIGHT_STEP_PIXELS,
                    .b = grads + column,
                    .b_stride = job->pixel_stride,
                    .c = sums + column,
                    .c_stride = row_step * job->weight_stride,
                    .rows = slice.count * points.count,
                    .depth = pixels,
                    .columns = v4d_min(plan->group_outputs - column, PANEL),
                    .add = job->chunk.image + job->chunk.pixel + step > 0,
                });
            }
        }
    }
}

static void add_bias_gradients(const backward_job *job) {
    const int64_t channels = job->plan.problem->out_channels;
    for (int64_t channel = 0; channel < channels; channel++) {
        vreal sums = v_splat(0);
        for (int64_t at = 0; at < job->chunk.pixels; at += PANEL) {
            const real *row = job->grad_by_channel + at * channels + channel * PANEL;
            sums += v_load(row) + v_load(row + LANES);
        }
        real total = 0;
        for (int lane = 0; lane < LANES; lane++) {
            total += sums[lane];
        }
        job->grad_bias[channel] += total;
    }
}
