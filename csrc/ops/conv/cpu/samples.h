// Samples the input for a tile of output pixels. Sampling has channels in the SIMD lanes. The
// matrix product has pixels in its lanes, because that suits groups of any size and needs no
// reordering of the weights. So the samples are transposed in between.
#pragma once

#include "ops/conv/cpu/maps.h"

enum { TILE_PIXELS = BLOCK_SAMPLES };

/// Consecutive output pixels of the sub-batch that starts at `image`. A tile has up to TILE_PIXELS.
typedef struct conv_tile {
    int64_t image, pixel, pixels;
} conv_tile;

typedef struct point_range {
    int64_t first, count;
} point_range;

V4D_INLINE point_range all_points(const conv_plan *plan) {
    return (point_range){0, plan->points};
}

/// A tile's offsets, masks and taps, for one offset group.
typedef struct tile_taps {
    real *offsets; ///< a row of TILE_PIXELS for each of the offset's channels
    real *masks;
    tap_block *taps; ///< one block of taps per kernel point
} tile_taps;

static tile_taps allocate_taps(v4d_call *call, const conv_plan *plan) {
    return (tile_taps){
        .offsets = v4d_scratch(call, 2 * plan->points, sizeof(real[TILE_PIXELS])),
        .masks = v4d_scratch(call, plan->points, sizeof(real[TILE_PIXELS])),
        .taps = v4d_scratch(call, plan->points, sizeof(tap_block)),
    };
}

V4D_INLINE region region_of(conv_tile tile, int64_t channel, int64_t channels) {
    return (region){tile.image, channel, channels, tile.pixel, tile.pixels};
}

V4D_INLINE int64_t vectors_of(conv_tile tile) {
    return v4d_divide_up(tile.pixels, LANES);
}

/// For each pixel of a tile: the top left corner of its kernel in the input, and the index of its
/// image's first input pixel.
typedef struct tile_origins {
    real x[TILE_PIXELS], y[TILE_PIXELS];
    lane_int start[TILE_PIXELS];
} tile_origins;

static void find_origins(const conv_plan *plan, conv_tile tile, tile_origins *origins) {
    const v4d_conv_problem *problem = plan->problem;
    int64_t start = tile.pixel / plan->out_pixels * plan->in_pixels;
    int64_t row = tile.pixel % plan->out_pixels / problem->out_size[1];
    int64_t column = tile.pixel % problem->out_size[1];
    for (int64_t i = 0; i < tile.pixels; i++) {
        origins->y[i] = (real)(row * problem->stride[0] - problem->padding[0]);
        origins->x[i] = (real)(column * problem->stride[1] - problem->padding[1]);
        origins->start[i] = (lane_int)start;
        if (++column == problem->out_size[1]) {
            column = 0;
            if (++row == problem->out_size[0]) {
                row = 0;
                start += plan->in_pixels;
            }
        }
    }
    // NaN puts the lanes past the end of the tile off the map.
    for (int64_t i = tile.pixels; i % LANES != 0; i++) {
        origins->x[i] = origins->y[i] = NAN;
        origins->start[i] = 0;
    }
}

static void read_planes(const v4d_view *view, conv_tile tile, int64_t first, int64_t count,
                        real *rows) {
    if (tile.pixels % LANES != 0) {
        memset(rows, 0, (size_t)count * sizeof(real[TILE_PIXELS]));
    }
    transfer_pixels(READ, view, region_of(tile, first, count),
                    matrix_of_reals(rows, TILE_PIXELS, 1));
}

V4D_INLINE vreal mask_at(const conv_plan *plan, const tile_taps *located, int64_t point,
                         int64_t v) {
    return plan->problem->mask.data ? v_load(located->masks + point * TILE_PIXELS + v * LANES)
                                    : v_splat(1);
}

static void locate_tile(const conv_plan *plan, conv_tile tile, int64_t offset_group,
                        point_range points, const tile_taps *located) {
    const v4d_conv_problem *problem = plan->problem;
    const int64_t plane = plan->points * offset_group + points.first;
    read_planes(&problem->offset, tile, 2 * plane, 2 * points.count,
                located->offsets + 2 * points.first * TILE_PIXELS);
    if (problem->mask.data) {
        read_planes(&problem->mask, tile, plane, points.count,
                    located->masks + points.first * TILE_PIXELS);
    }
    tile_origins origins;
    find_origins(plan, tile, &origins);
    lane_maps maps = {.width = v_splat((real)problem->in_size[1]),
                      .height = v_splat((real)problem->in_size[0])};
    for (int64_t point = points.first; point < points.first + points.count; point++) {
        const int64_t down = point / problem->kernel[1] * problem->dilation[0];
        const int64_t across = point % problem->kernel[1] * problem->dilation[1];
        const real *dy = located->offsets + 2 * point * TILE_PIXELS;
        const real *dx = dy + TILE_PIXELS;
        for (int64_t v = 0, at = 0; v < vectors_of(tile); v++, at += LANES) {
            memcpy(&maps.start, origins.start + at, sizeof maps.start);
            v4d_position x = v4d_locate_offset(v_load(origins.x + at) + (real)across,
                                               v_load(dx + at), maps.width);
            v4d_position y = v4d_locate_offset(v_load(origins.y + at) + (real)down, v_load(dy + at),
                                               maps.height);
            set_taps(&located->taps[point], v, maps, x, y, mask_at(plan, located, point, v));
        }
    }
}

/// A block's samples, with room for a depth of row_length * points. Element (depth, pixel) is at
/// data[depth * stride + pixel / PANEL * panel_stride + pixel % PANEL].
typedef struct sample_matrix {
    real *data;
    int64_t stride, panel_stride;
} sample_matrix;

V4D_INLINE real *samples_at(sample_matrix samples, int64_t depth, int64_t v) {
    return samples.data + depth * samples.stride + v / PANEL_VECTORS * samples.panel_stride +
           v % PANEL_VECTORS * LANES;
}

V4D_INLINE void sample_point(const conv_plan *plan, const tap_block *taps, const tap_rows *rows,
                             int64_t vectors, int64_t length, int64_t point,
                             sample_matrix samples) {
    const int64_t channel_stride = plan->points * samples.stride;
    _Alignas(V4D_CACHE_LINE) real by_pixel[TILE_PIXELS][BLOCK_CHANNELS];
    for (int64_t pixel = 0; pixel < vectors * LANES; pixel++) {
        sum_rows(taps, rows, pixel, pixel + 1, length, false, by_pixel[pixel]);
    }
    for (int64_t v = 0; v < vectors; v++) {
        for (int64_t channel = 0; channel < length; channel += LANES) {
            transpose_square(samples_at(samples, point, v) + channel * channel_stride,
                             channel_stride, &by_pixel[v * LANES][channel], BLOCK_CHANNELS);
        }
    }
}

static void sample_tile(const conv_maps *input, conv_tile tile, channel_block block,
                        point_range points, const tile_taps *located, sample_matrix samples) {
    const conv_plan *plan = input->plan;
    const row_table table = table_of_block(input, block);
    tap_rows rows;
    for (int64_t point = points.first; point < points.first + points.count; point++) {
        const tap_block *taps = &located->taps[point];
        address_taps(taps, vectors_of(tile), table, &rows);
        // The first call passes a constant length, so that the loops of a full block are unrolled.
        if (block.length == BLOCK_CHANNELS) {
            sample_point(plan, taps, &rows, vectors_of(tile), BLOCK_CHANNELS, point, samples);
        } else {
            sample_point(plan, taps, &rows, vectors_of(tile), block.length, point, samples);
        }
    }
}
