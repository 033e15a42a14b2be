// Moves a tensor of (n, channels, height, width), of any dtype and strides, to and from a matrix of
// reals with a row of channels for each pixel. Weights have that form too.
#pragma once

#include "ops/conv/conv.h"
#include "simd/cuda/real.cuh"

namespace {

/// A run of pixels, counted through all of a tensor's images.
struct Span {
    int64_t first, count;
};

enum class Direction { READ, WRITE, ADD };

struct Transfer {
    Direction direction;
    v4d_view tensor;
    Span pixels;
    real *rows;
    v4d_view bias = {}; ///< for WRITE
    double scale = 1;   ///< for ADD

    __device__ void store(char *item, int64_t channel, real x) const {
        if (direction == Direction::ADD) {
            x = static_cast<real>(read_real(item, tensor.dtype) + scale * x);
        } else if (bias.data) {
            x += read_real(bias.data + channel * bias.strides[0], bias.dtype);
        }
        write_real(item, tensor.dtype, x);
    }
};

constexpr int SIDE = 32, TRANSFER_THREADS = 256;

/// Calls `visit(pixel, channel)` for this thread's part of a tile, with a warp along either axis.
template <typename Visit>
__device__ __forceinline__ void visit_tile(int64_t pixels, int64_t channels, bool along_channels,
                                           Visit visit) {
#pragma unroll
    for (int row = 0; row < SIDE; row += TRANSFER_THREADS / SIDE) {
        const int fast = thread_in_block() % SIDE;
        const int slow = row + thread_in_block() / SIDE;
        const int pixel = along_channels ? slow : fast;
        const int channel = along_channels ? fast : slow;
        if (pixel < pixels && channel < channels) {
            visit(pixel, channel);
        }
    }
}

/// Through shared memory, so that both sides are read or written in runs.
__global__ void __launch_bounds__(TRANSFER_THREADS) transfer_tiles(Transfer job) {
    // The odd width spreads a column over the banks.
    __shared__ real tile[SIDE][SIDE + 1];
    __shared__ int64_t places[SIDE];
    const v4d_view &t = job.tensor;
    const int64_t across = v4d_divide_up(t.shape[1], SIDE);
    const bool channels_last = t.strides[1] == t.item_bytes;
    for (const int64_t task : block_tasks(across * v4d_divide_up(job.pixels.count, SIDE))) {
        const int64_t top = task / across * SIDE;
        const int64_t left = task % across * SIDE;
        const int64_t pixels = job.pixels.count - top;
        const int64_t channels = t.shape[1] - left;
        for (const int64_t i : block_items(v4d_min(pixels, SIDE))) {
            const int64_t pixel = job.pixels.first + top + i;
            const int64_t line = pixel / t.shape[3];
            places[i] = line / t.shape[2] * t.strides[0] + left * t.strides[1] +
                        line % t.shape[2] * t.strides[2] + pixel % t.shape[3] * t.strides[3];
        }
        real *rows = job.rows + top * t.shape[1] + left;
        if (job.direction == Direction::READ) {
            __syncthreads();
            visit_tile(pixels, channels, channels_last, [&](int p, int c) {
                tile[p][c] = read_real(t.data + places[p] + c * t.strides[1], t.dtype);
            });
            __syncthreads();
            visit_tile(pixels, channels, true,
                       [&](int p, int c) { rows[p * t.shape[1] + c] = tile[p][c]; });
        } else {
            visit_tile(pixels, channels, true,
                       [&](int p, int c) { tile[p][c] = rows[p * t.shape[1] + c]; });
            __syncthreads();
            visit_tile(pixels, channels, channels_last, [&](int p, int c) {
                job.store(t.data + places[p] + c * t.strides[1], left + c, tile[p][c]);
            });
        }
        __syncthreads();
    }
}

inline void transfer(Queue &queue, const Transfer &job) {
    const int64_t tiles =
        v4d_divide_up(job.tensor.shape[1], SIDE) * v4d_divide_up(job.pixels.count, SIDE);
    queue.launch(transfer_tiles, tiles, TRANSFER_THREADS, job);
}

} // namespace
