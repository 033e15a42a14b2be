// The state of the backward pass, which handles one chunk of up to CHUNK_PIXELS output pixels at a
// time. A chunk of the output's gradient is copied once, and then used by all blocks of channels.
#pragma once

#include "ops/conv/cpu/samples.h"

enum { CHUNK_PIXELS = 1024, WEIGHT_STEP_PIXELS = 2 * TILE_PIXELS };

/// A block's channels for each pixel of a tile.
typedef real pixel_rows[TILE_PIXELS][BLOCK_CHANNELS];

typedef struct backward_worker {
    tile_taps located;
    real *samples; ///< one block's samples, or their gradients
} backward_worker;

/// The tasks' common state. Buffers that no requested gradient needs are NULL.
typedef struct backward_job {
    conv_plan plan;
    conv_maps input, grad_input;
    /// The weights and their gradient, transposed: a row for each channel and kernel point.
    real *weights, *grad_weights;
    int64_t weight_stride;
    real *grad_bias;

    conv_tile chunk; ///< the current chunk, of up to `chunk_capacity` pixels
    int64_t chunk_capacity;
    /// The chunk of the output's gradient, twice: in panels of pixels, and with a row per pixel.
    real *grad_by_channel, *grad_by_pixel;
    int64_t pixel_stride;
    /// Each block's term of the gradients of offset and mask. A block has 2 * points rows for the
    /// offset, followed by `points` rows for the mask.
    real *partial_sums;
    /// Whether to use smaller tasks, because there are more than two threads per block.
    bool fine_grained;
    /// With small tasks, the samples' gradients are saved here by block, tile and point, and a
    /// later step adds them to the input's gradient. Otherwise this is NULL.
    pixel_rows *saved_grads;
    backward_worker *workers;
} backward_job;

V4D_INLINE conv_tile tile_of_chunk(const backward_job *job, int64_t at) {
    return (conv_tile){job->chunk.image, job->chunk.pixel + at,
                       v4d_min(job->chunk.pixels - at, TILE_PIXELS)};
}

V4D_INLINE real *partial_sums_of(const backward_job *job, int64_t block) {
    return job->partial_sums + block * 3 * job->plan.points * job->chunk_capacity;
}

V4D_INLINE pixel_rows *saved_grads_at(const backward_job *job, int64_t block, int64_t at) {
    return job->saved_grads + (block * job->chunk_capacity + at) / TILE_PIXELS * job->plan.points;
}

V4D_INLINE real *rows_of_slice(const backward_job *job, real *weights, group_slice slice) {
    return weights + slice.first * job->plan.points * job->weight_stride;
}

/// Copies one tile of the output's gradient to `grad_by_channel` and `grad_by_pixel`.
static void read_grad_output(const backward_job *job, int64_t at) {
    const v4d_conv_problem *problem = job->plan.problem;
    const int64_t channels = problem->out_channels;
    const conv_tile tile = tile_of_chunk(job, at);
    for (int64_t done = 0; job->grad_by_channel && done < tile.pixels; done += PANEL) {
        real *panel = job->grad_by_channel + (at + done) * channels;
        region subset = {tile.image, 0, channels, tile.pixel + done,
                         v4d_min(tile.pixels - done, PANEL)};
        if (subset.pixels < PANEL) {
            memset(panel, 0, (size_t)channels * sizeof(real[PANEL]));
        }
        transfer_pixels(READ, &problem->output, subset, matrix_of_reals(panel, PANEL, 1));
    }
    if (job->grad_by_pixel) {
        real *rows = job->grad_by_pixel + at * job->pixel_stride;
        transfer_pixels(READ, &problem->output, region_of(tile, 0, channels),
                        matrix_of_reals(rows, 1, job->pixel_stride));
        // The product reads whole vectors, so for the last group it reads past the last channel.
        for (int64_t pixel = 0; pixel < tile.pixels; pixel++) {
            v_store(rows + pixel * job->pixel_stride + channels, v_splat(0));
        }
    }
}

/// Adds up the blocks' partial sums for one tile, in a fixed order, and writes the totals.
static void write_offset_and_mask_gradients(const backward_job *job, int64_t at) {
    const conv_plan *plan = &job->plan;
    const v4d_conv_problem *problem = plan->problem;
    const conv_tile tile = tile_of_chunk(job, at);
    const int64_t points = plan->points;
    for (int64_t group = 0; group < problem->offset_groups; group++) {
        const int64_t first = group * plan->blocks_per_offset_group;
        real *totals = partial_sums_of(job, first) + at;
        for (int64_t block = 1; block < plan->blocks_per_offset_group; block++) {
            const real *partial = partial_sums_of(job, first + block) + at;
            for (int64_t row = 0; row < 3 * points; row++) {
                for (int64_t i = row * job->chunk_capacity, v = 0; v < vectors_of(tile);
                     v++, i += LANES) {
                    v_store(totals + i, v_load(totals + i) + v_load(partial + i));
                }
            }
        }
        matrix rows = matrix_of_reals(totals, job->chunk_capacity, 1);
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
