// Copies between an NCHW tensor of any dtype and strides, and a channels-last matrix in scratch
// memory. The weights are copied as such a tensor too.
#pragma once

#include "ops/conv/conv.h"
#include "simd/cuda/real.cuh"

namespace {

/// Consecutive pixels, numbered across all of a tensor's images.
struct PixelRange {
    int64_t first, count;
};

/// Scratch memory whose elements have the working precision, or 16 bits.
struct Buffer {
    char *data;
    v4d_dtype dtype;

    static Buffer take(Queue &queue, v4d_dtype dtype, int64_t rows, int64_t columns) {
        return {dtype == REAL_DTYPE
                    ? reinterpret_cast<char *>(queue.scratch<real>(rows, columns))
                    : reinterpret_cast<char *>(queue.scratch<uint16_t>(rows, columns)),
                dtype};
    }

    [[nodiscard]] __host__ __device__ int item_bytes() const {
        return dtype == REAL_DTYPE ? sizeof(real) : sizeof(uint16_t);
    }

    [[nodiscard]] __device__ char *at(int64_t index) const {
        return data + index * item_bytes();
    }

    /// Only if the dtype is REAL_DTYPE.
    [[nodiscard]] __host__ __device__ real *reals() const {
        return reinterpret_cast<real *>(data);
    }
};

enum class TransferMode { READ, WRITE, ADD };

struct Transfer {
    TransferMode mode;
    v4d_view tensor;
    PixelRange pixels;
    Buffer rows;        ///< may have 16 bits only for READ
    v4d_view bias = {}; ///< for WRITE
    double scale = 1;   ///< for ADD

    __device__ void store(char *element, int64_t channel, real x) const {
        if (mode == TransferMode::ADD) {
            x = static_cast<real>(read_real(element, tensor.dtype) + scale * x);
        } else if (bias.data) {
            x += read_real(bias.data + channel * bias.strides[0], bias.dtype);
        }
        write_real(element, tensor.dtype, x);
    }
};

constexpr int TILE_SIDE = 32, TRANSFER_THREADS = 256;

/// Calls `visit(pixel, channel)` for this thread's elements of a tile. A warp's threads have
/// consecutive channels if `along_channels`, and consecutive pixels otherwise.
template <typename Visit>
__device__ __forceinline__ void visit_tile(int64_t pixels, int64_t channels, bool along_channels,
                                           Visit visit) {
#pragma unroll
    for (int row = 0; row < TILE_SIDE; row += TRANSFER_THREADS / TILE_SIDE) {
        const int fast = thread_in_block() % TILE_SIDE;
        const int slow = row + thread_in_block() / TILE_SIDE;
        const int pixel = along_channels ? slow : fast;
        const int channel = along_channels ? fast : slow;
        if (pixel < pixels && channel < channels) {
            visit(pixel, channel);
        }
    }
}

/// Tiles pass through shared memory, so that both the reads and the writes are coalesced.
__global__ void __launch_bounds__(TRANSFER_THREADS) transfer_tiles(Transfer job) {
    // The extra column avoids bank conflicts.
    __shared__ real tile[TILE_SIDE][TILE_SIDE + 1];
    __shared__ int64_t pixel_offsets[TILE_SIDE];
    const v4d_view &t = job.tensor;
    const int64_t across = v4d_divide_up(t.shape[1], TILE_SIDE);
    const bool channels_last = t.strides[1] == t.item_bytes;
    for (const int64_t task : block_tasks(across * v4d_divide_up(job.pixels.count, TILE_SIDE))) {
        const int64_t top = task / across * TILE_SIDE;
        const int64_t left = task % across * TILE_SIDE;
        const int64_t pixels = job.pixels.count - top;
        const int64_t channels = t.shape[1] - left;
        for (const int64_t i : block_items(v4d_min(pixels, TILE_SIDE))) {
            const int64_t pixel = job.pixels.first + top + i;
            const int64_t line = pixel / t.shape[3];
            pixel_offsets[i] = line / t.shape[2] * t.strides[0] + left * t.strides[1] +
                               line % t.shape[2] * t.strides[2] + pixel % t.shape[3] * t.strides[3];
        }
        const Buffer rows{job.rows.at(top * t.shape[1] + left), job.rows.dtype};
        const auto index = [&](int p, int c) { return wide_product(p, t.shape[1]) + c; };
        if (job.mode == TransferMode::READ) {
            __syncthreads();
            visit_tile(pixels, channels, channels_last, [&](int p, int c) {
                tile[p][c] = read_real(t.data + pixel_offsets[p] + c * t.strides[1], t.dtype);
            });
            __syncthreads();
            visit_tile(pixels, channels, true, [&](int p, int c) {
                write_real(rows.at(index(p, c)), rows.dtype, tile[p][c]);
            });
        } else {
            visit_tile(pixels, channels, true,
                       [&](int p, int c) { tile[p][c] = rows.reals()[index(p, c)]; });
            __syncthreads();
            visit_tile(pixels, channels, channels_last, [&](int p, int c) {
                job.store(t.data + pixel_offsets[p] + c * t.strides[1], left + c, tile[p][c]);
            });
        }
        __syncthreads();
    }
}

inline void transfer(Queue &queue, const Transfer &job) {
    const int64_t tiles =
        v4d_divide_up(job.tensor.shape[1], TILE_SIDE) * v4d_divide_up(job.pixels.count, TILE_SIDE);
    queue.launch(transfer_tiles, tiles, TRANSFER_THREADS, job);
}

} // namespace
