// A buffer in the working precision, in which atomic additions accumulate a contiguous gradient.
#pragma once

#include "simd/cuda/real.cuh"

namespace {

struct Sums {
    real *data;
    int64_t count;

    /// Uses the gradient itself if it has the working precision, and scratch memory otherwise.
    static Sums take(Queue &queue, const v4d_view &gradient, int64_t count) {
        const bool in_place = !gradient.data || gradient.dtype == REAL_DTYPE;
        return {in_place ? reinterpret_cast<real *>(gradient.data) : queue.scratch<real>(count),
                gradient.data ? count : 0};
    }
};

__global__ void convert_sums(Sums sums, v4d_view gradient) {
    for (const int64_t index : grid_items(sums.count)) {
        write_element(gradient, index, sums.data[index]);
    }
}

inline void store_sums(Queue &queue, Sums sums, const v4d_view &gradient) {
    if (gradient.dtype != REAL_DTYPE) {
        queue.launch(convert_sums, v4d_divide_up(sums.count, 1024), 256, sums, gradient);
    }
}

} // namespace
