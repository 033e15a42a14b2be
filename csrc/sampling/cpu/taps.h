// Bilinear samples of channels-last maps, for attention and convolution. A block of samples goes
// through three steps: each tap's pixel and weight, in vectors; the address of each tap's row of
// channels; and then whole rows, with FMA.
#pragma once

#include "runtime/integers.h"
#include "runtime/scratch.h"
#include "simd/cpu/real.h"

#include "sampling/bilinear.h"

// A block's arrays take a quarter of L1, and leave the rest to the pixels.
enum { BLOCK_SAMPLES = 64 };

/// The loops over rows hold so many vectors of channels in registers.
enum { ROW_VECTORS = 4, ROW_STEP = ROW_VECTORS * LANES };

typedef struct tap_block {
    _Alignas(V4D_CACHE_LINE) real weights[V4D_TAPS][BLOCK_SAMPLES];
    vmask on_map[BLOCK_SAMPLES / LANES][V4D_TAPS];
    vint pixels[BLOCK_SAMPLES / LANES][2]; ///< of the top left and the bottom left tap
    vreal fractions[BLOCK_SAMPLES / LANES][2];
} tap_block;

/// Whole numbers below 2^22 in float or 2^51 in double, as integers.
V4D_INLINE vint to_integers(vreal x) {
    return (vint)(x + V4D_ROUNDER) - (vint)v_splat(V4D_ROUNDER);
}

V4D_INLINE vreal only_where(vmask mask, vreal x) {
    return (vreal)(mask & (vmask)x);
}

/// Each lane's map: its size, and the index of its first pixel.
typedef struct lane_maps {
    vreal width, height;
    vint start;
} lane_maps;

/// Fills vector `v` of a block. The samples are multiplied by `scale`.
V4D_INLINE void set_taps(tap_block *block, int64_t v, lane_maps maps, v4d_placement x,
                         v4d_placement y, vreal scale) {
    v4d_taps_on_map(x, y, maps.width, maps.height, block->on_map[v]);
    vmask inside = x.inside & y.inside;
    vint row = to_integers(maps.width);
    vint top_left = maps.start + to_integers(only_where(inside, y.pixel)) * row +
                    to_integers(only_where(inside, x.pixel));
    block->pixels[v][0] = top_left;
    block->pixels[v][1] = top_left + row;

    vreal weights[V4D_TAPS];
    block->fractions[v][0] = only_where(inside, x.fraction);
    block->fractions[v][1] = only_where(inside, y.fraction);
    v4d_tap_weights(block->fractions[v][0], block->fractions[v][1], only_where(inside, scale),
                    weights);
    for (int tap = 0; tap < V4D_TAPS; tap++) {
        v_store(block->weights[tap] + v * LANES, weights[tap]);
    }
}

/// Rows at equal steps, and the stand-ins for taps that are off the map.
typedef struct row_table {
    const char *first;
    int64_t stride;
    const real *off_map[V4D_TAPS];
} row_table;

/// Addresses are computed in vectors, so they are kept as integers.
typedef struct tap_rows {
    _Alignas(V4D_CACHE_LINE) uint64_t at[V4D_TAPS][BLOCK_SAMPLES];
} tap_rows;

V4D_INLINE real *row_of(const tap_rows *rows, int tap, int64_t sample) {
    return (real *)(uintptr_t)rows->at[tap][sample]; // NOLINT(performance-no-int-to-ptr)
}

typedef uint64_t vaddress __attribute__((vector_size(V4D_VECTOR_BYTES)));

V4D_INLINE vint64 widen(vint x, int part) {
#ifdef V4D_SINGLE_PRECISION
    return v_widen_half(x, part);
#else
    (void)part;
    return x;
#endif
}

/// A tap that is off the map gets a stand-in row and not a weight of 0, which would not stop a
/// NaN or an infinity in whatever row it pointed at.
V4D_INLINE void address_taps(const tap_block *block, int64_t vectors, row_table table,
                             tap_rows *rows) {
    const uint64_t stride = (uint64_t)table.stride;
    for (int64_t v = 0; v < vectors; v++) {
#pragma GCC unroll 2
        for (int part = 0; part < LANES / DOUBLE_LANES; part++) {
            vaddress left[2];
            for (int side = 0; side < 2; side++) {
                left[side] = (vaddress)widen(block->pixels[v][side], part) * stride +
                             (uint64_t)(uintptr_t)table.first;
            }
#pragma GCC unroll 4
            for (int tap = 0; tap < V4D_TAPS; tap++) {
                vaddress on_map = (vaddress)widen(block->on_map[v][tap], part);
                vaddress row = left[tap / 2] + tap % 2 * stride;
                row = (on_map & row) | (~on_map & (uint64_t)(uintptr_t)table.off_map[tap]);
                memcpy(rows->at[tap] + v * LANES + (int64_t)part * DOUBLE_LANES, &row, sizeof row);
            }
        }
    }
}

/// The sum of samples [begin, end), for some vectors of channels. There are two sets of sums:
/// 8 chains keep two FMA units of latency 4 busy, and with 4 weights fill 12 of AVX2's registers.
V4D_INLINE void sum_vectors(const tap_block *block, const tap_rows *rows, int64_t begin,
                            int64_t end, int64_t channel, int vectors, bool add, real *output) {
    vreal sums[2][ROW_VECTORS];
    for (int64_t v = 0; v < vectors; v++) {
        sums[0][v] = add ? v_load(output + channel + v * LANES) : v_splat(0);
        sums[1][v] = v_splat(0);
    }
    for (int64_t sample = begin; sample < end; sample++) {
#pragma GCC unroll 4
        for (int tap = 0; tap < V4D_TAPS; tap++) {
            const real *row = row_of(rows, tap, sample) + channel;
            vreal weight = v_splat(block->weights[tap][sample]);
#pragma GCC unroll 4
            for (int64_t v = 0; v < vectors; v++) {
                sums[tap % 2][v] = v_add_product(sums[tap % 2][v], weight, v_load(row + v * LANES));
            }
        }
    }
    for (int64_t v = 0; v < vectors; v++) {
        v_store(output + channel + v * LANES, sums[0][v] + sums[1][v]);
    }
}

/// The same for `length` channels, a whole number of vectors.
V4D_INLINE void sum_rows(const tap_block *block, const tap_rows *rows, int64_t begin, int64_t end,
                         int64_t length, bool add, real *output) {
    int64_t channel = 0;
    if (length >= ROW_STEP) {
        // On its own, because loads without an index register are cheaper.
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
