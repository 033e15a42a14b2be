// Copies between strided matrices of any float dtype, and transposes in registers where needed.
#pragma once

#include "runtime/integers.h"
#include "simd/cpu/convert.h"

#include <stdlib.h>

typedef struct matrix {
    char *data;
    v4d_dtype dtype;
    int64_t row_stride, column_stride; ///< in bytes
} matrix;

/// A matrix in scratch memory, with strides in elements.
V4D_INLINE matrix matrix_of_reals(real *data, int64_t row_stride, int64_t column_stride) {
    const int64_t bytes = sizeof(real);
    return (matrix){(char *)data, REAL_DTYPE, row_stride * bytes, column_stride * bytes};
}

V4D_INLINE matrix matrix_from(matrix m, int64_t row, int64_t column) {
    m.data += row * m.row_stride + column * m.column_stride;
    return m;
}

V4D_INLINE matrix transposed(matrix m) {
    return (matrix){m.data, m.dtype, m.column_stride, m.row_stride};
}

/// Transposes LANES x LANES numbers. The strides are in elements.
V4D_INLINE void transpose_square(real *to, int64_t to_stride, const real *from,
                                 int64_t from_stride) {
#if defined(V4D_AVX2) && defined(V4D_SINGLE_PRECISION)
    // The loads move data across the 128-bit halves, so only cheap shuffles within a half remain.
    V4D_UNROLL(2)
    for (int64_t half = 0; half < 8; half += 4) {
        __m256 rows[4];
        for (int64_t r = 0; r < 4; r++) {
            const real *low = from + r * from_stride + half;
            rows[r] = _mm256_insertf128_ps(_mm256_castps128_ps256(_mm_loadu_ps(low)),
                                           _mm_loadu_ps(low + 4 * from_stride), 1);
        }
        __m256 pairs[4] = {
            _mm256_unpacklo_ps(rows[0], rows[1]), _mm256_unpacklo_ps(rows[2], rows[3]),
            _mm256_unpackhi_ps(rows[0], rows[1]), _mm256_unpackhi_ps(rows[2], rows[3])};
        for (int64_t r = 0; r < 4; r += 2) {
            v_store(to + (half + r) * to_stride, _mm256_shuffle_ps(pairs[r], pairs[r + 1], 0x44));
            v_store(to + (half + r + 1) * to_stride,
                    _mm256_shuffle_ps(pairs[r], pairs[r + 1], 0xEE));
        }
    }
#else
    vreal rows[LANES];
    for (int64_t r = 0; r < LANES; r++) {
        rows[r] = v_load(from + r * from_stride);
    }
    V4D_UNROLL(4)
    for (int round = 1; round < LANES; round *= 2) {
        vreal next[LANES];
        V4D_UNROLL(8)
        for (int64_t r = 0; r < LANES / 2; r++) {
            v_unzip(rows[2 * r], rows[2 * r + 1], &next[r], &next[r + LANES / 2]);
        }
        memcpy(rows, next, sizeof rows);
    }
    for (int64_t r = 0; r < LANES; r++) {
        v_store(to + r * to_stride, rows[r]);
    }
#endif
}

/// Transposes `rows` x `columns` of `from`, with both rounded up to a multiple of LANES.
static void transpose_squares(real *to, int64_t to_stride, const real *from, int64_t from_stride,
                              int64_t rows, int64_t columns) {
    for (int64_t row = 0; row < rows; row += LANES) {
        for (int64_t column = 0; column < columns; column += LANES) {
            transpose_square(to + column * to_stride + row, to_stride,
                             from + row * from_stride + column, from_stride);
        }
    }
}

enum { COPY_ROWS = 32, COPY_COLUMNS = 64 };

/// Writes or adds `run` to the first row of `to`. It may modify `run`. count <= COPY_COLUMNS.
V4D_INLINE void write_run(matrix to, real *run, int64_t count, bool add) {
    if (add) {
        real old[COPY_COLUMNS];
        load_reals(old, to.data, to.dtype, to.column_stride, count);
        for (int64_t i = 0; i < count; i++) {
            run[i] += old[i];
        }
    }
    if (to.column_stride == v4d_float_bytes(to.dtype)) {
        store_reals(to.data, to.dtype, run, count);
        return;
    }
    for (int64_t i = 0; i < count; i++) {
        v4d_write_float(to.data + i * to.column_stride, to.dtype, run[i]);
    }
}

static void read_transposed(real tile[COPY_ROWS][COPY_COLUMNS], matrix from, int64_t rows,
                            int64_t columns) {
    if (from.dtype == REAL_DTYPE && from.row_stride == sizeof(real) && rows % LANES == 0 &&
        columns % LANES == 0) {
        transpose_squares(tile[0], COPY_COLUMNS, (const real *)from.data,
                          from.column_stride / (int64_t)sizeof(real), columns, rows);
        return;
    }
    // The transposition also moves uninitialised numbers past the edges, but nothing uses them.
    real staged[COPY_COLUMNS][COPY_ROWS];
    for (int64_t column = 0; column < columns; column++) {
        load_reals(staged[column], matrix_from(from, 0, column).data, from.dtype, from.row_stride,
                   rows);
    }
    transpose_squares(tile[0], COPY_COLUMNS, staged[0], COPY_ROWS, columns, rows);
}

V4D_INLINE bool is_column_major(matrix m, int64_t rows, int64_t columns) {
    return rows > 1 && (columns == 1 || llabs(m.row_stride) < llabs(m.column_stride));
}

static void copy_along_rows(matrix to, matrix from, int64_t rows, int64_t columns, bool add) {
    const bool transposing = is_column_major(from, rows, columns);
    if (!transposing && !add && to.dtype == REAL_DTYPE && to.column_stride == sizeof(real)) {
        for (int64_t row = 0; row < rows; row++) {
            load_reals((real *)matrix_from(to, row, 0).data, matrix_from(from, row, 0).data,
                       from.dtype, from.column_stride, columns);
        }
        return;
    }
    _Alignas(V4D_VECTOR_BYTES) real tile[COPY_ROWS][COPY_COLUMNS];
    for (int64_t row = 0; row < rows; row += COPY_ROWS) {
        for (int64_t column = 0; column < columns; column += COPY_COLUMNS) {
            const int64_t height = v4d_min(rows - row, COPY_ROWS);
            const int64_t width = v4d_min(columns - column, COPY_COLUMNS);
            if (transposing) {
                read_transposed(tile, matrix_from(from, row, column), height, width);
            }
            for (int64_t r = 0; r < height; r++) {
                if (!transposing) {
                    load_reals(tile[r], matrix_from(from, row + r, column).data, from.dtype,
                               from.column_stride, width);
                }
                write_run(matrix_from(to, row + r, column), tile[r], width, add);
            }
        }
    }
}

/// Copies or adds `from` to `to`, whose dtype must be no wider than the working precision.
static void copy_matrix(matrix to, matrix from, int64_t rows, int64_t columns, bool add) {
    if (is_column_major(to, rows, columns)) {
        copy_along_rows(transposed(to), transposed(from), columns, rows, add);
    } else {
        copy_along_rows(to, from, rows, columns, add);
    }
}
