// The backward pass of a block of bilinear samples: the gradients of the map and of the positions.
#pragma once

#include "sampling/cpu/taps.h"

typedef struct tap_gradients {
    tap_rows map_rows;  ///< each tap's row in the map
    tap_rows grad_rows; ///< each tap's row in the map's gradient
    /// For each sample and tap, the dot product of its row with the sample's gradient.
    real dots[V4D_TAPS * BLOCK_SAMPLES];
} tap_gradients;

/// TAP_SCATTER adds to the map's gradient. TAP_DOTS computes `dots`, for gradients_from_dots.
typedef enum tap_outputs { TAP_SCATTER = 1, TAP_DOTS = 2, TAP_SCATTER_AND_DOTS = 3 } tap_outputs;

/// A table of the rows of the map's gradient. Off-map taps add to `discard`, which has one row of
/// `length` per tap. If all four used one row, each addition would wait for the previous one.
V4D_INLINE row_table gradient_table(const void *first, int64_t stride, real *discard,
                                    int64_t length) {
    memset(discard, 0, V4D_TAPS * (size_t)length * sizeof(real));
    return (row_table){
        first, stride, {discard, discard + length, discard + 2 * length, discard + 3 * length}};
}

/// ROW_VECTORS gradients, 4 dot products, a weight and a sum fill 10 of AVX2's 16 registers.
V4D_INLINE void backprop_vectors(const tap_block *block, tap_gradients *to, tap_outputs wanted,
                                 int64_t begin, int64_t end, int64_t channel, int vectors,
                                 const real *gradient) {
    vreal grad[ROW_VECTORS];
    for (int64_t v = 0; v < vectors; v++) {
        grad[v] = v_load(gradient + channel + v * LANES);
    }
    for (int64_t sample = begin; sample < end; sample++) {
        vreal products[V4D_TAPS];
        V4D_UNROLL(4)
        for (int tap = 0; tap < V4D_TAPS; tap++) {
            if (wanted & TAP_DOTS) {
                const real *row = row_of(&to->map_rows, tap, sample) + channel;
                products[tap] = grad[0] * v_load(row);
                V4D_UNROLL(4)
                for (int64_t v = 1; v < vectors; v++) {
                    products[tap] = v_add_product(products[tap], grad[v], v_load(row + v * LANES));
                }
            }
            if (wanted & TAP_SCATTER) {
                real *sums = row_of(&to->grad_rows, tap, sample) + channel;
                vreal weight = v_splat(block->weights[tap][sample]);
                V4D_UNROLL(4)
                for (int64_t v = 0; v < vectors; v++) {
                    v_store(sums + v * LANES,
                            v_add_product(v_load(sums + v * LANES), weight, grad[v]));
                }
            }
        }
        if (wanted & TAP_DOTS) {
            real dots[V4D_TAPS];
            v_store_four_sums(dots, products);
            for (int tap = 0; tap < V4D_TAPS; tap++) {
                real *total = &to->dots[V4D_TAPS * sample + tap];
                *total = channel == 0 ? dots[tap] : *total + dots[tap];
            }
        }
    }
}

/// Backpropagates one gradient of `length` channels through samples [begin, end).
V4D_INLINE void backprop_rows(const tap_block *block, tap_gradients *to, tap_outputs wanted,
                              int64_t begin, int64_t end, int64_t length, const real *gradient) {
    int64_t channel = 0;
    if (length >= ROW_STEP) {
        backprop_vectors(block, to, wanted, begin, end, 0, ROW_VECTORS, gradient);
        for (channel = ROW_STEP; channel + ROW_STEP <= length; channel += ROW_STEP) {
            backprop_vectors(block, to, wanted, begin, end, channel, ROW_VECTORS, gradient);
        }
    }
    if (channel + ROW_STEP / 2 <= length) {
        backprop_vectors(block, to, wanted, begin, end, channel, ROW_VECTORS / 2, gradient);
        channel += ROW_STEP / 2;
    }
    if (channel < length) {
        backprop_vectors(block, to, wanted, begin, end, channel, 1, gradient);
    }
}

/// The gradients of the scale (in `value`) and of x and y, for vector `v` of the block's samples.
V4D_INLINE v4d_interpolation gradients_from_dots(const tap_block *block, const tap_gradients *from,
                                                 int64_t v, vreal scale) {
    const real *dots = from->dots + v * LANES * V4D_TAPS;
    vreal left[2];
    vreal right[2];
    vreal taps[V4D_TAPS];
    for (int64_t half = 0; half < 2; half++) {
        v_unzip(v_load(dots + 2 * half * LANES), v_load(dots + (2 * half + 1) * LANES), &left[half],
                &right[half]);
    }
    v_unzip(left[0], left[1], &taps[0], &taps[2]);
    v_unzip(right[0], right[1], &taps[1], &taps[3]);
    v4d_interpolation sample =
        v4d_interpolate(taps, block->fractions[v][0], block->fractions[v][1]);
    const vmask *on_map = block->on_map[v];
    vmask inside = on_map[0] | on_map[1] | on_map[2] | on_map[3];
    return (v4d_interpolation){zero_unless(inside, sample.value),
                               zero_unless(inside, scale * sample.d_dx),
                               zero_unless(inside, scale * sample.d_dy)};
}
