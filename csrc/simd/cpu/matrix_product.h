// The matrix product for convolution's output and for the gradients of its samples and weights.
#pragma once

#include "simd/cpu/outer_product.h"

enum { PANEL_VECTORS = 2, PANEL = PANEL_VECTORS * LANES };

/// c = a b, or c += a b. Strides are in elements. `a` and `c` are row-major, and `b` is stored in
/// panels of PANEL columns. Reads and writes round the number of columns up to whole vectors.
typedef struct product {
    const real *a, *b;
    real *c;
    int64_t a_stride, b_stride, b_panel_stride, c_stride;
    int64_t rows, depth, columns;
    bool add;
} product;

V4D_INLINE void multiply_tile(const product *p, const real *a, const real *b, real *c, int rows,
                              int vectors) {
    const int64_t a_stride = p->a_stride;
    const int64_t b_stride = p->b_stride;
    const int64_t panel_stride = p->b_panel_stride;
    const int64_t c_stride = p->c_stride;
    const int64_t depth = p->depth;
    const bool add = p->add;
    const real *a_rows[PRODUCT_ROWS];
    V4D_UNROLL(6)
    for (int64_t r = 0; r < rows; r++) {
        __builtin_prefetch(c + r * c_stride);
        a_rows[r] = a + r * a_stride;
    }
    tile_sums sums;
    clear_tile(sums, rows, vectors);
    V4D_UNROLL(2)
    for (int64_t k = 0; k < depth; k++) {
        add_outer_product(sums, rows, vectors, a_rows, k, b + k * b_stride, panel_stride);
    }
    V4D_UNROLL(6)
    for (int64_t r = 0; r < rows; r++) {
        store_tile_row(c + r * c_stride, sums[r], vectors, add);
    }
}

/// Multiplies a few rows of `a`, which stay in L1, by each panel of `b` in turn.
V4D_INLINE void multiply_rows(const product *p, int64_t row, int rows) {
    const real *a = p->a + row * p->a_stride;
    const real *b = p->b;
    real *c = p->c + row * p->c_stride;
    int64_t left = p->columns;
    for (; MOST_VECTORS == 2 * PANEL_VECTORS && left > PANEL + LANES; left -= (int64_t)2 * PANEL) {
        multiply_tile(p, a, b, c, rows, MOST_VECTORS);
        b += 2 * p->b_panel_stride;
        c += (int64_t)2 * PANEL;
    }
    for (; left > LANES; left -= PANEL, b += p->b_panel_stride, c += PANEL) {
        multiply_tile(p, a, b, c, rows, PANEL_VECTORS);
    }
    if (left > 0) {
        multiply_tile(p, a, b, c, rows, 1);
    }
}

static __attribute__((noinline)) void multiply(const product *p) {
    int64_t row = 0;
    // The last 8 rows are split as 4 + 4, not 6 + 2, because 2 rows can't hide the FMA's latency.
    for (; p->rows - row >= PRODUCT_ROWS && p->rows - row != 8; row += PRODUCT_ROWS) {
        multiply_rows(p, row, PRODUCT_ROWS);
    }
    for (; p->rows - row >= 4; row += 4) {
        multiply_rows(p, row, 4);
    }
    if (p->rows - row == 3) {
        multiply_rows(p, row, 3);
    } else if (p->rows - row == 2) {
        multiply_rows(p, row, 2);
    } else if (p->rows - row == 1) {
        multiply_rows(p, row, 1);
    }
}
