// The backward pass's state, and its unit of work: a band of output pixels, for which the output's
// gradient is laid out once for all the blocks of channels.
#pragma once

#include "ops/conv/cpu/samples.h"

enum { BAND_PIXELS = 1024, WEIGHT_STEP_PIXELS = 2 * TILE_PIXELS };

/// A block's channels for each pixel of a tile.
typedef real pixel_rows[TILE_PIXELS][BLOCK_CHANNELS];

typedef struct backward_worker {
    tile_places places;
    real *samples; ///< or their gradients
} backward_worker;

typedef struct backward_job {
    conv_plan plan;
    conv_maps input, grad_input;
    /// The weights and their gradient, transposed: a row for each channel and kernel point.
    real *weights, *grad_weights;
    int64_t weight_stride;
    real *grad_bias;

    conv_tile band; ///< of up to `band_capacity` pixels
    int64_t band_capacity;
    /// The output's gradient as panels of pixels, and again with a row for each pixel.
    real *grad_by_channel, *grad_by_pixel;
    int64_t pixel_stride;
    /// Each block's share in the gradients of offset and mask: a row for each of their channels.
    real *shares;
    /// For more threads than two to a block.
    bool cut_finely;
    /// The samples' gradients then wait here for their turn to be added to the input's, by block,
    /// tile and kernel point. Otherwise NULL.
    pixel_rows *parked;
    backward_worker *workers;
} backward_job;

V4D_INLINE conv_tile tile_of_band(const backward_job *job, int64_t at) {
    return (conv_tile){job->band.image, job->band.pixel + at,
                       v4d_min(job->band.pixels - at, TILE_PIXELS)};
}

V4D_INLINE real *shares_of(const backward_job *job, int64_t block) {
    return job->shares + block * 3 * job->plan.points * job->band_capacity;
}

V4D_INLINE pixel_rows *parked_at(const backward_job *job, int64_t block, int64_t at) {
    return job->parked + (block * job->band_capacity + at) / TILE_PIXELS * job->plan.points;
}

V4D_INLINE real *rows_of_part(const backward_job *job, real *weights, block_part part) {
    return weights + part.first * job->plan.points * job->weight_stride;
}

/// Lays out one tile of the output's gradient.
static void read_band_tile(const backward_job *job, int64_t at) {
    const v4d_conv_problem *problem = job->plan.problem;
    const int64_t channels = problem->out_channels;
    const conv_tile tile = tile_of_band(job, at);
    for (int64_t done = 0; job->grad_by_channel && done < tile.pixels; done += PANEL) {
        real *panel = job->grad_by_channel + (at + done) * channels;
        region part = {tile.image, 0, channels, tile.pixel + done,
                       v4d_min(tile.pixels - done, PANEL)};
        if (part.pixels < PANEL) {
            memset(panel, 0, (size_t)channels * sizeof(real[PANEL]));
        }
        transfer_pixels(READ, &problem->output, part, matrix_of_reals(panel, PANEL, 1));
    }
    if (job->grad_by_pixel) {
        real *rows = job->grad_by_pixel + at * job->pixel_stride;
        transfer_pixels(READ, &problem->output, region_of(tile, 0, channels),
                        matrix_of_reals(rows, 1, job->pixel_stride));
        // The last group's vector reaches past the channels.
        for (int64_t pixel = 0; pixel < tile.pixels; pixel++) {
            v_store(rows + pixel * job->pixel_stride + channels, v_splat(0));
        }
    }
}

/// Adds up the blocks' shares for one tile, in a fixed order, and writes them.
static void write_band_tile(const backward_job *job, int64_t at) {
    const conv_plan *plan = &job->plan;
    const v4d_conv_problem *problem = plan->problem;
    const conv_tile tile = tile_of_band(job, at);
    const int64_t points = plan->points;
    for (int64_t group = 0; group < problem->offset_groups; group++) {
        const int64_t first = group * plan->blocks_per_offset_group;
        real *totals = shares_of(job, first) + at;
        for (int64_t block = 1; block < plan->blocks_per_offset_group; block++) {
            const real *share = shares_of(job, first + block) + at;
            for (int64_t row = 0; row < 3 * points; row++) {
                for (int64_t i = row * job->band_capacity, v = 0; v < vectors_of(tile);
                     v++, i += LANES) {
                    v_store(totals + i, v_load(totals + i) + v_load(share + i));
                }
            }
        }
        matrix rows = matrix_of_reals(totals, job->band_capacity, 1);
        if (problem->grad_offset.data) {
            transfer_pixels(WRITE, &problem->grad_offset,
                            region_of(tile, 2 * points * group, 2 * points), rows);
        }
        if (problem->grad_mask.data) {
            transfer_pixels(WRITE, &problem->grad_mask, region_of(tile, points * group, points),
                            matrix_from(rows, 2 * points, 0));
        }
    }
}
