// What one block of channels adds to the gradients over one band. The block owns its channels of
// the input's and the weight's gradients: no atomics, and the sums' order is fixed.
#pragma once

#include "ops/conv/cpu/band.h"
#include "sampling/cpu/tap_gradients.h"

enum { LINE_CHANNELS = V4D_CACHE_LINE / sizeof(real) };

static void find_sample_gradients(const backward_job *job, channel_block block, int64_t at,
                                  real *samples) {
    const conv_plan *plan = &job->plan;
    const int64_t channels = plan->problem->out_channels;
    for (block_part part = {0}; next_part(plan, block, &part);) {
        multiply(&(product){
            .a = rows_of_part(job, job->weights, part),
            .a_stride = job->weight_stride,
            .b = job->grad_by_channel + at * channels + part.group * plan->group_outputs * PANEL,
            .b_stride = PANEL,
            .b_panel_stride = channels * PANEL,
            .c = samples + part.depth_in_block * TILE_PIXELS,
            .c_stride = TILE_PIXELS,
            .rows = part.depth,
            .depth = plan->group_outputs,
            .columns = tile_of_band(job, at).pixels,
        });
    }
}

V4D_INLINE void spread_pixels(const tap_block *taps, tap_gradients *gradients, tap_outputs wanted,
                              int64_t pixels, int64_t length, const real *by_pixel) {
    for (int64_t pixel = 0; pixel < pixels; pixel++) {
        spread_rows(taps, gradients, wanted, pixel, pixel + 1, length,
                    by_pixel + pixel * BLOCK_CHANNELS);
    }
}

/// Picks a loop that is compiled for the case.
static void spread_point(const tap_block *taps, tap_gradients *gradients, tap_outputs wanted,
                         int64_t pixels, int64_t length, const real *by_pixel) {
    if (wanted == TAP_SUMS) {
        spread_pixels(taps, gradients, TAP_SUMS, pixels, length, by_pixel);
    } else if (wanted == TAP_DOTS) {
        spread_pixels(taps, gradients, TAP_DOTS, pixels, length, by_pixel);
    } else if (length == BLOCK_CHANNELS) {
        spread_pixels(taps, gradients, TAP_SUMS_AND_DOTS, pixels, BLOCK_CHANNELS, by_pixel);
    } else {
        spread_pixels(taps, gradients, TAP_SUMS_AND_DOTS, pixels, length, by_pixel);
    }
}

static void store_shares(const backward_job *job, const tile_places *places, int64_t point,
                         int64_t vectors, const tap_gradients *gradients, real *shares) {
    const int64_t stride = job->band_capacity;
    for (int64_t v = 0; v < vectors; v++) {
        v4d_interpolation grad = place_gradients(&places->taps[point], gradients, v,
                                                 mask_at(&job->plan, places, point, v));
        v_store(shares + 2 * point * stride + v * LANES, grad.along_y);
        v_store(shares + (2 * point + 1) * stride + v * LANES, grad.along_x);
        v_store(shares + (2 * job->plan.points + point) * stride + v * LANES, grad.value);
    }
}

/// Where some of a block's channels are summed for the input's gradient.
static row_table table_of_input_sums(const backward_job *job, channel_block block, int64_t channel,
                                     real discard[V4D_TAPS * BLOCK_CHANNELS]) {
    return table_of_sums(rows_of_block(&job->grad_input, block) + channel,
                         block.length * (int64_t)sizeof(real), discard, block.length);
}

/// From one tile to the offset and the mask, and to the input or else to `parked`.
static void add_sample_gradients(const backward_job *job, channel_block block, int64_t at,
                                 const backward_worker *worker) {
    const conv_plan *plan = &job->plan;
    const conv_tile tile = tile_of_band(job, at);
    const int64_t length = block.length;
    const int64_t channel_stride = plan->points * TILE_PIXELS;
    const tap_outputs wanted =
        (job->shares ? TAP_DOTS : 0) | (job->grad_input.rows && !job->parked ? TAP_SUMS : 0);
    _Alignas(V4D_CACHE_LINE) pixel_rows own_rows;
    _Alignas(V4D_CACHE_LINE) real discard[V4D_TAPS * BLOCK_CHANNELS];
    const row_table sums =
        wanted & TAP_SUMS ? table_of_input_sums(job, block, 0, discard) : (row_table){0};
    // The channels that pad the block have no gradient.
    memset(worker->samples + block.count * channel_stride, 0,
           (size_t)((length - block.count) * channel_stride) * sizeof(real));
    place_tile(plan, tile, block.offset_group, all_points(plan), &worker->places);
    find_sample_gradients(job, block, at, worker->samples);

    tap_gradients gradients;
    memset(gradients.dots, 0, sizeof gradients.dots);
    for (int64_t point = 0; point < plan->points; point++) {
        const tap_block *taps = &worker->places.taps[point];
        pixel_rows *rows = job->parked ? parked_at(job, block.index, at) + point : &own_rows;
        transpose_squares((real *)rows, BLOCK_CHANNELS, worker->samples + point * TILE_PIXELS,
                          channel_stride, length, tile.pixels);
        if (wanted & TAP_SUMS) {
            address_taps(taps, vectors_of(tile), sums, &gradients.sums);
        }
        if (wanted & TAP_DOTS) {
            address_taps(taps, vectors_of(tile), table_of_block(&job->input, block),
                         &gradients.values);
        }
        if (wanted) {
            spread_point(taps, &gradients, wanted, tile.pixels, length, (real *)rows);
        }
        if (wanted & TAP_DOTS) {
            store_shares(job, &worker->places, point, vectors_of(tile), &gradients,
                         shares_of(job, block.index) + at);
        }
    }
}

/// Takes a cache line of a block's channels from `parked` to the input, in the order in which
/// add_sample_gradients would have.
static void add_parked_gradients(const backward_job *job, channel_block block, int64_t channel,
                                 const backward_worker *worker) {
    const conv_plan *plan = &job->plan;
    const int64_t length = v4d_min(block.length - channel, LINE_CHANNELS);
    _Alignas(V4D_CACHE_LINE) real discard[V4D_TAPS * BLOCK_CHANNELS];
    const row_table sums = table_of_input_sums(job, block, channel, discard);
    tap_gradients gradients;
    for (int64_t at = 0; length > 0 && at < job->band.pixels; at += TILE_PIXELS) {
        const conv_tile tile = tile_of_band(job, at);
        place_tile(plan, tile, block.offset_group, all_points(plan), &worker->places);
        for (int64_t point = 0; point < plan->points; point++) {
            const tap_block *taps = &worker->places.taps[point];
            address_taps(taps, vectors_of(tile), sums, &gradients.sums);
            spread_point(taps, &gradients, TAP_SUMS, tile.pixels, length,
                         (real *)(parked_at(job, block.index, at) + point) + channel);
        }
    }
}

/// `points` is all of them, or one.
static void add_weight_gradients(const backward_job *job, channel_block block, point_range points,
                                 const backward_worker *worker) {
    const conv_plan *plan = &job->plan;
    const int64_t row_step = plan->points / points.count;
    for (int64_t step = 0; step < job->band.pixels; step += WEIGHT_STEP_PIXELS) {
        const int64_t pixels = v4d_min(job->band.pixels - step, WEIGHT_STEP_PIXELS);
        for (int64_t at = 0; at < pixels; at += TILE_PIXELS) {
            const conv_tile tile = tile_of_band(job, step + at);
            place_tile(plan, tile, block.offset_group, points, &worker->places);
            sample_tile(&job->input, tile, block, points, &worker->places,
                        (sample_matrix){worker->samples + at, WEIGHT_STEP_PIXELS, PANEL});
        }
        for (block_part part = {0}; next_part(plan, block, &part);) {
            const real *grads =
                job->grad_by_pixel + step * job->pixel_stride + part.group * plan->group_outputs;
            real *sums =
                rows_of_part(job, job->grad_weights, part) + points.first * job->weight_stride;
            // A panel at a time, so that it is the panel, with its wide stride, that stays in L1.
            for (int64_t column = 0; column < plan->group_outputs; column += PANEL) {
                multiply(&(product){
                    .a =
                        worker->samples + (part.depth_in_block + points.first) * WEIGHT_STEP_PIXELS,
                    .a_stride = row_step * WEIGHT_STEP_PIXELS,
                    .b = grads + column,
                    .b_stride = job->pixel_stride,
                    .c = sums + column,
                    .c_stride = row_step * job->weight_stride,
                    .rows = part.count * points.count,
                    .depth = pixels,
                    .columns = v4d_min(plan->group_outputs - column, PANEL),
                    .add = job->band.image + job->band.pixel + step > 0,
                });
            }
        }
    }
}

static void add_bias_gradients(const backward_job *job) {
    const int64_t channels = job->plan.problem->out_channels;
    for (int64_t channel = 0; channel < channels; channel++) {
        vreal sums = v_splat(0);
        for (int64_t at = 0; at < job->band.pixels; at += PANEL) {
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
