// The innermost step of every matrix product, on a tile of sums that stays in registers.
#pragma once

#include "simd/cpu/real.h"

/// A tile is as wide as the registers allow. 6 rows of 2 vectors take 12 sums, 2 loads and 1
/// broadcast, of the 16 registers of AVX2. 6 rows of 4 take 29 of the 32 of AVX-512 and NEON.
#if defined(V4D_AVX512) || defined(V4D_NEON)
enum { PRODUCT_ROWS = 6, MOST_VECTORS = 4 };
#else
enum { PRODUCT_ROWS = 6, MOST_VECTORS = 2 };
#endif

enum { ADJACENT_PAIRS = 2 * LANES };

typedef vreal tile_sums[PRODUCT_ROWS][MOST_VECTORS];

V4D_INLINE void clear_tile(tile_sums sums, int rows, int vectors) {
    V4D_UNROLL(6)
    for (int64_t r = 0; r < rows; r++) {
        V4D_UNROLL(4)
        for (int64_t v = 0; v < vectors; v++) {
            sums[r][v] = v_splat(0);
        }
    }
}

/// Adds a[r][at] times the vectors at `b` to each row r. Each pair of those vectors starts
/// `pair_stride` after the one before. `rows` and `vectors` must be constants.
V4D_INLINE void add_outer_product(tile_sums sums, int rows, int vectors, const real *const a[],
                                  int64_t at, const real *b, int64_t pair_stride) {
    vreal columns[MOST_VECTORS];
    V4D_UNROLL(4)
    for (int64_t v = 0; v < vectors; v++) {
        columns[v] = v_load(b + v / 2 * pair_stride + v % 2 * LANES);
    }
    V4D_UNROLL(6)
    for (int64_t r = 0; r < rows; r++) {
        const vreal factor = v_splat(a[r][at]);
        V4D_UNROLL(4)
        for (int64_t v = 0; v < vectors; v++) {
            sums[r][v] = v_add_product(sums[r][v], factor, columns[v]);
        }
    }
}

/// Stores one row of a tile, or adds it to what is there.
V4D_INLINE void store_tile_row(real *to, const vreal *sums, int vectors, bool add) {
    V4D_UNROLL(4)
    for (int64_t v = 0; v < vectors; v++) {
        v_store(to + v * LANES, add ? sums[v] + v_load(to + v * LANES) : sums[v]);
    }
}
