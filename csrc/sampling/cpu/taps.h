// Bilinear sampling of channels-last maps. A "row" is one pixel's channels, and a "tap" is one of a
// sample's four pixels. For a block of samples, set_taps finds each tap's pixel and weight,
// address_taps finds the address of its row, and sum_rows adds up the weighted rows.
#pragma once

#include "runtime/integers.h"
#include "runtime/scratch.h"
#include "simd/cpu/real.h"

#include "sampling/bilinear.h"

// With this size, a block's arrays take a quarter of L1 and leave the rest to the map's rows.
enum { BLOCK_SAMPLES = 64 };

/// The loops over rows keep this many vectors of channels in registers.
enum { ROW_VECTORS = 4, ROW_STEP = ROW_VECTORS * LANES };

typedef struct tap_block {
    _Alignas(V4D_CACHE_LINE) real weights[V4D_TAPS][BLOCK_SAMPLES];
    vmask on_map[BLOCK_SAMPLES / LANES][V4D_TAPS];
    vint pixels[BLOCK_SAMPLES / LANES][2]; ///< of the top left and the bottom left tap
    vreal fractions[BLOCK_SAMPLES / LANES][2];
} tap_block;

/// Converts whole numbers to integers. They must be below 2^22 in float, or 2^51 in double.
V4D_INLINE vint to_integers(vreal x) {
    return (vint)(x + V4D_ROUNDER) - (vint)v_splat(V4D_ROUNDER);
}

V4D_INLINE vreal zero_unless(vmask mask, vreal x) {
    return (vreal)(mask & (vmask)x);
}

/// The map that each lane samples: its size, and the index of its first pixel.
typedef struct lane_maps {
    vreal width, height;
    vint start;
} lane_maps;

/// Fills vector `v` of a block. The samples are multiplied by `scale`.
V4D_INLINE void set_taps(tap_block *block, int64_t v, lane_maps maps, v4d_position x,
                         v4d_position y, vreal scale) {
    v4d_taps_on_map(x, y, maps.width, maps.height, block->on_map[v]);
    vmask inside = x.inside & y.inside;
    vint row = to_integers(maps.width);
    vint top_left = maps.start + to_integers(zero_unless(inside, y.pixel)) * row +
                    to_integers(zero_unless(inside, x.pixel));
    block->pixels[v][0] = top_left;
    block->pixels[v][1] = top_left + row;

    vreal weights[V4D_TAPS];
    block->fractions[v][0] = zero_unless(inside, x.fraction);
    block->fractions[v][1] = zero_unless(inside, y.fraction);
    v4d_tap_weights(block->fractions[v][0], block->fractions[v][1], zero_unless(inside, scale),
                    weights);
    for (int tap = 0; tap < V4D_TAPS; tap++) {
        v_store(block->weights[tap] + v * LANES, weights[tap]);
    }
}

/// The row of pixel i is at first + i * stride. A tap that is off the map uses its `off_map` row.
typedef struct row_table {
    const char *first;
    int64_t stride;
    const real *off_map[V4D_TAPS];
} row_table;

/// The address of each tap's row. They are integers because they are computed in vectors.
typedef struct tap_rows {
    _Alignas(V4D_CACHE_LINE) uint64_t at[V4D_TAPS][BLOCK_SAMPLES];
} tap_rows;

V4D_INLINE real *row_of(const tap_rows *rows, int tap, int64_t sample) {
    return (real *)(uintptr_t)rows->at[tap][sample]; // NOLINT(performance-no-int-to-ptr)
}

typedef uint64_t vaddress __attribute__((vector_size(V4D_VECTOR_BYTES)));

V4D_INLINE vint64 widen(vint x, int half) {
    return sizeof(real) == 4 ? v_widen_half((vint32)x, half) : (vint64)x;
}

/// A tap that is off the map gets a substitute row. A weight of 0 would not be enough, because 0
/// times a NaN or an infinity in the row that it pointed at is NaN.
V4D_INLINE void address_taps(const tap_block *block, int64_t vectors, row_table table,
                             tap_rows *rows) {
    const uint64_t stride = (uint64_t)table.stride;
    for (int64_t v = 0; v < vectors; v++) {
        V4D_UNROLL(2)
        for (int half = 0; half < LANES / DOUBLE_LANES; half++) {
            vaddress left[2];
            for (int side = 0; side < 2; side++) {
                left[side] = (vaddress)widen(block->pixels[v][side], half) * stride +
                             (uint64_t)(uintptr_t)table.first;
            }
            V4D_UNROLL(4)
            for (int tap = 0; tap < V4D_TAPS; tap++) {
                vaddress on_map = (vaddress)widen(block->on_map[v][tap], half);
                vaddress row = left[tap / 2] + tap % 2 * stride;
                row = (on_map & row) | (~on_map & (uint64_t)(uintptr_t)table.off_map[tap]);
                memcpy(rows->at[tap] + v * LANES + (int64_t)half * DOUBLE_LANES, &row, sizeof row);
            }
        }
    }
}

/// Sums samples [begin, end) for some vectors of channels. Two sets of sums make 8 independent
/// chains, which keep two FMA units of latency 4 busy. With 4 weights, they fill 12 AVX2 registers.
V4D_INLINE void sum_vectors(const tap_block *block, const tap_rows *rows, int64_t begin,
                            int64_t end, int64_t channel, int vectors, bool add, real *output) {
    vreal sums[2][ROW_VECTORS];
    for (int64_t v = 0; v < vectors; v++) {
        sums[0][v] = add ? v_load(output + channel + v * LANES) : v_splat(0);
        sums[1][v] = v_splat(0);
    }
    for (int64_t sample = begin; sample < end; sample++) {
        V4D_UNROLL(4)
        for (int tap = 0; tap < V4D_TAPS; tap++) {
            const real *row = row_of(rows, tap, sample) + channel;
            vreal weight = v_splat(block->weights[tap][sample]);
            V4D_UNROLL(4)
            for (int64_t v = 0; v < vectors; v++) {
                sums[tap % 2][v] = v_add_product(sums[tap % 2][v], weight, v_load(row + v * LANES));
            }
        }
    }
    for (int64_t v = 0; v < vectors; v++) {
        v_store(output + channel + v * LANES, sums[0][v] + sums[1][v]);
    }
}

/// Sums samples [begin, end) for `length` channels, which must be a multiple of LANES.
V4D_INLINE void sum_rows(const tap_block *block, const tap_rows *rows, int64_t begin, int64_t end,
                         int64_t length, bool add, real *output) {
    int64_t channel = 0;
    if (length >= ROW_STEP) {
        // The first iteration is peeled off, because loads without an index register are cheaper.
        sum_vectors(block, rows, begin, end, 0, ROW_VECTORS, add, output);
        for (channel = ROW_STEP; channel + ROW_STEP <= length; channel += ROW_STEP) {
            sum_vectors(block, rows, begin, end, channel, ROW_VECTORS, add, output);
        }
    }
    if (channel + ROW_STEP / 2 <= length) {
        sum_vectors(block, rows, begin, end, channel, ROW_VECTORS / 2, add, output);
        channel += ROW_STEP / 2;
    }
    if (channel < length) {
        sum_vectors(block, rows, begin, end, channel, 1, add, output);
    }
}
