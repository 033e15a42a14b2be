// Walks through the samples of an RoI's bins. It queues them until a block is full, and then pools
// the map's rows into the bins, or in the backward pass spreads the bins' gradients over the rows.
#pragma once

#include "ops/roi_align/grids.h"
#include "sampling/cpu/tap_gradients.h"

/// The most channels that one pass over the samples handles.
enum { BLOCK_CHANNELS = 64 };

/// Above this many samples in a bin, it pays to leave out those that are off the map.
enum { FEW_SAMPLES = 64 };

/// Consecutive samples of one bin. They start where the previous segment ends.
typedef struct segment {
    real *bin;
    int64_t end;
    bool continues; ///< whether an earlier block had samples of this bin
} segment;

/// For a map whose channels are not adjacent: how to copy those of each tap into a row of `rows`.
typedef struct gather {
    real *rows;
    v4d_dtype dtype;
    int64_t channels, stride;
} gather;

enum { GATHERED_REALS = V4D_TAPS * BLOCK_SAMPLES * BLOCK_CHANNELS };

typedef struct sampler {
    tap_block block;
    tap_gradients taps; ///< of which only `grad_rows` is used, in both passes
    /// What samples off the map read or add to, so that 0 never multiplies a NaN in the map.
    _Alignas(V4D_CACHE_LINE) real off_map[BLOCK_CHANNELS];
    double x[BLOCK_SAMPLES], y[BLOCK_SAMPLES];
    segment segments[BLOCK_SAMPLES];
    int64_t queued, segment_count;

    bool backward;
    double width, height;
    /// The row of pixel (x, y) is at first + y * line_stride + x * pixel_stride.
    const char *first;
    int64_t line_stride, pixel_stride;
    int64_t length; ///< of a row: the channels, rounded up to a multiple of LANES
    gather gather;  ///< if its `rows` is set, the map's rows are read through it
    double weight;  ///< of one sample in its bin's mean
} sampler;

typedef real vnarrow __attribute__((vector_size(DOUBLE_LANES * sizeof(real))));

/// Samples along one axis, clamped into the map.
typedef struct axis_taps {
    vaddress offsets[2];
    vdouble weights[2];
    vint64 inside;
} axis_taps;

V4D_INLINE vdouble only_where(vint64 mask, vdouble x) {
    return (vdouble)(mask & (vint64)x);
}

V4D_INLINE axis_taps find_axis_taps(const double *positions, double size, int64_t stride) {
    const vdouble rounder = 0x1.8p52 + (vdouble){0};
    const vdouble last = size - 1 + (vdouble){0};
    vdouble position;
    memcpy(&position, positions, sizeof position);
    const vint64 inside = (position >= -1) & (position <= size);
    const vint64 has_next = position < last;
    position = only_where(has_next & (position > 0), position) + only_where(~has_next, last);
    vdouble pixel = position + rounder - rounder;
    pixel -= only_where(pixel > position, 1 + (vdouble){0});
    const vaddress offset = ((vaddress)(pixel + rounder) - (vaddress)rounder) * (uint64_t)stride;
    return (axis_taps){{offset, offset + ((vaddress)(pixel < last) & (uint64_t)stride)},
                       {1 - (position - pixel), position - pixel},
                       inside};
}

/// Positions are in double whatever the dtype, so a sample's error doesn't grow with the map.
V4D_INLINE void find_taps(sampler *s) {
    for (int64_t at = 0; at < s->queued; at += DOUBLE_LANES) {
        const axis_taps x = find_axis_taps(s->x + at, s->width, s->pixel_stride);
        const axis_taps y = find_axis_taps(s->y + at, s->height, s->line_stride);
        const vaddress inside = (vaddress)(x.inside & y.inside);
        V4D_UNROLL(4)
        for (int tap = 0; tap < V4D_TAPS; tap++) {
            const vnarrow weight = __builtin_convertvector(
                s->weight * y.weights[tap / 2] * x.weights[tap % 2], vnarrow);
            vaddress row = (uint64_t)(uintptr_t)s->first + y.offsets[tap / 2] + x.offsets[tap % 2];
            row = (inside & row) | (~inside & (uint64_t)(uintptr_t)s->off_map);
            memcpy(s->block.weights[tap] + at, &weight, sizeof weight);
            memcpy(s->taps.grad_rows.at[tap] + at, &row, sizeof row);
        }
    }
}

/// Goes a channel at a time, because the taps of one channel share their cache lines and pages.
static void gather_taps(sampler *s) {
    const gather g = s->gather;
    const char *from[V4D_TAPS * BLOCK_SAMPLES];
    int64_t count = 0;
    for (int64_t sample = 0; sample < s->queued; sample++) {
        for (int tap = 0; tap < V4D_TAPS && row_of(&s->taps.grad_rows, tap, sample) != s->off_map;
             tap++) {
            real *row = g.rows + count * s->length;
            v_store(row + s->length - LANES, v_splat(0));
            from[count++] = (const char *)row_of(&s->taps.grad_rows, tap, sample);
            s->taps.grad_rows.at[tap][sample] = (uint64_t)(uintptr_t)row;
        }
    }
    for (int64_t channel = 0; channel < g.channels; channel++) {
        for (int64_t index = 0; index < count; index++) {
            const char *number = from[index] + channel * g.stride;
            g.rows[index * s->length + channel] = g.dtype == REAL_DTYPE
                                                      ? *(const real *)number
                                                      : (real)v4d_read_float(number, g.dtype);
        }
    }
}

/// A bin of many samples adds up the sums of its blocks, which rounds less than one long sum does.
V4D_INLINE void pool_segment(const sampler *s, int64_t begin, segment part) {
    _Alignas(V4D_CACHE_LINE) real sums[BLOCK_CHANNELS];
    sum_rows(&s->block, &s->taps.grad_rows, begin, part.end, s->length, false,
             part.continues ? sums : part.bin);
    for (int64_t channel = 0; part.continues && channel < s->length; channel += LANES) {
        v_store(part.bin + channel, v_load(part.bin + channel) + v_load(sums + channel));
    }
}

static void empty_queue(sampler *s) {
    find_taps(s);
    if (s->gather.rows) {
        gather_taps(s);
    }
    int64_t begin = 0;
    for (int64_t index = 0; index < s->segment_count; index++) {
        const segment part = s->segments[index];
        if (s->backward) {
            backprop_rows(&s->block, &s->taps, TAP_SCATTER, begin, part.end, s->length, part.bin);
        } else {
            pool_segment(s, begin, part);
        }
        begin = part.end;
    }
    s->queued = s->segment_count = 0;
}

/// Offsets from the middle of a grid, in samples. It is empty if low > high.
typedef struct interval {
    double low, high;
} interval;

/// The rows of a grid that can reach the map, from where the map's corners lie along `down`.
static interval rows_on_map(const sampler *s, const v4d_roi_grid *grid) {
    interval found = {0, 0};
    const double sizes[] = {s->width, s->height};
    for (int axis = 0; axis < 2; axis++) {
        const double from = (-2 - grid->center[axis]) * grid->down[axis];
        const double to = (sizes[axis] + 1 - grid->center[axis]) * grid->down[axis];
        found = (interval){found.low + fmin(from, to), found.high + fmax(from, to)};
    }
    const double squared = grid->down[0] * grid->down[0] + grid->down[1] * grid->down[1];
    return isnormal(squared) ? (interval){found.low / squared, found.high / squared}
                             : (interval){-HUGE_VAL, HUGE_VAL};
}

/// The columns that can be on the map, in the row of the grid whose middle is at `middle`.
static interval columns_on_map(const sampler *s, const v4d_roi_grid *grid, const double middle[2]) {
    interval found = {-HUGE_VAL, HUGE_VAL};
    const double sizes[] = {s->width, s->height};
    for (int axis = 0; axis < 2; axis++) {
        const double from = (-2 - middle[axis]) / grid->across[axis];
        const double to = (sizes[axis] + 1 - middle[axis]) / grid->across[axis];
        found = (interval){fmax(found.low, fmin(from, to)), fmin(found.high, fmax(from, to))};
    }
    return found;
}

/// Narrows the steps [*begin, *end) from `first` to those that may be in `wanted`.
static void keep_within(interval wanted, double first, int64_t *begin, int64_t *end) {
    const double count = (double)*end;
    *begin = (int64_t)fmin(fmax(wanted.low - first - 1, 0), count);
    *end = (int64_t)fmax(fmin(wanted.high - first + 2, count), 0);
}

/// Returns whether the bin has any samples. However large it is, it takes no more time than the
/// part of the map that it covers, so a box that has diverged in training doesn't stall the call.
V4D_INLINE bool
queue_bin(sampler *s, const v4d_roi_grid *grid, double first_row,
          // NOLINTNEXTLINE(readability-non-const-parameter): the segment writes to it.
          double first_column, bool is_large, real *bin) {
    bool continues = false;
    int64_t queued = s->queued;
    int64_t row = 0;
    int64_t rows = grid->bin_rows;
    if (is_large) {
        keep_within(rows_on_map(s, grid), first_row, &row, &rows);
    }
    for (; row < rows; row++) {
        const double down = first_row + (double)row;
        const double middle[] = {grid->center[0] + down * grid->down[0],
                                 grid->center[1] + down * grid->down[1]};
        int64_t column = 0;
        int64_t columns = grid->bin_columns;
        if (is_large) {
            keep_within(columns_on_map(s, grid, middle), first_column, &column, &columns);
        }
        for (; column < columns; column++) {
            const double across = first_column + (double)column;
            s->x[queued] = middle[0] + across * grid->across[0];
            s->y[queued] = middle[1] + across * grid->across[1];
            if (++queued == BLOCK_SAMPLES) {
                s->segments[s->segment_count++] = (segment){bin, queued, continues};
                s->queued = queued;
                empty_queue(s);
                queued = 0;
                continues = true;
            }
        }
    }
    if (queued == s->queued) {
        return continues;
    }
    s->segments[s->segment_count++] = (segment){bin, queued, continues};
    s->queued = queued;
    return true;
}

/// Handles `count` bins from bin `first` on, of an RoI that has `per_row` in a row. `bins` has a
/// row of channels for each.
static void sample_bins(sampler *s, const v4d_roi_grid *grid, int64_t per_row, int64_t first,
                        int64_t count, real *bins) {
    const double samples = (double)grid->bin_rows * (double)grid->bin_columns;
    s->weight = 1 / fmax(samples, 1);
    int64_t row = first / per_row;
    int64_t column = first % per_row;
    for (real *bin = bins; bin < bins + count * s->length; bin += s->length) {
        const double first_row = (double)row * (double)grid->bin_rows - grid->middle_row;
        const double first_column =
            (double)column * (double)grid->bin_columns - grid->middle_column;
        const bool has_samples = samples > FEW_SAMPLES
                                     ? queue_bin(s, grid, first_row, first_column, true, bin)
                                     : queue_bin(s, grid, first_row, first_column, false, bin);
        if (!has_samples) {
            memset(bin, 0, (size_t)s->length * sizeof(real));
        }
        if (++column == per_row) {
            column = 0;
            row++;
        }
    }
    empty_queue(s);
}
