// The backward pass of bilinear samples: the gradients of the map and of the positions.
#pragma once

#include "sampling/cuda/taps.cuh"

#if defined(V4D_SINGLE_PRECISION) && defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900 &&             \
    CUDART_VERSION >= 12010
#define V4D_VECTOR_ATOMICS
#endif

namespace {

/// Sums each tap's dot product with the gradient over the team, and adds it to `dots` of `owner`.
template <v4d_dtype DTYPE>
__device__ __forceinline__ void add_dots(const Team &team, int owner, const Taps &taps,
                                         const Rows<DTYPE> &rows, const Channels<DTYPE> &gradient,
                                         real dots[V4D_TAPS]) {
    real partial[V4D_TAPS] = {};
#pragma unroll
    for (int tap = 0; tap < V4D_TAPS; tap++) {
        const Channels<DTYPE> row = rows.at(taps.pixels[tap]);
#pragma unroll
        for (int i = 0; i < Channels<DTYPE>::COUNT; i++) {
            partial[tap] += row.at[i] * gradient.at[i];
        }
    }
    for (int step = team.size / 2; step > 0; step /= 2) {
#pragma unroll
        for (int tap = 0; tap < V4D_TAPS; tap++) {
            partial[tap] += __shfl_xor_sync(WHOLE_WARP, partial[tap], step);
        }
    }
#pragma unroll
    for (int tap = 0; tap < V4D_TAPS; tap++) {
        dots[tap] += team.lane == owner ? partial[tap] : 0;
    }
}

/// Adds to the map's gradient with atomics. A thread adds to other channels than it loads, so that
/// the team's simultaneous additions are contiguous in memory, whatever the atomics' WIDTH is.
template <v4d_dtype DTYPE> struct Scatter {
    static constexpr int COUNT = Channels<DTYPE>::COUNT;
#ifdef V4D_VECTOR_ATOMICS
    static constexpr int WIDTH = COUNT % 4 == 0 ? 4 : 1;
#else
    static constexpr int WIDTH = 1;
#endif

    real *sums; ///< the map's gradient, at the team's first channel of pixel 0
    int64_t stride;
    int channels; ///< how many channels the team covers
    const Team &team;

    /// This thread's i-th channel, counted from the team's first channel.
    [[nodiscard]] __device__ int channel(int i) const {
        return (i / WIDTH * team.size + team.lane) * WIDTH + i % WIDTH;
    }

    __device__ __forceinline__ void add_to_taps(const Taps &taps,
                                                const Channels<DTYPE> &gradient) const {
#pragma unroll
        for (int tap = 0; tap < V4D_TAPS; tap++) {
#pragma unroll
            for (int i = 0; i < COUNT; i += WIDTH) {
                if (taps.pixels[tap] >= 0 && channel(i) < channels) {
                    add(sums + channel(i) + wide_product(taps.pixels[tap], stride),
                        taps.weights[tap], gradient.at + i);
                }
            }
        }
    }

  private:
    static __device__ __forceinline__ void add(real *to, real weight, const real *x) {
#ifdef V4D_VECTOR_ATOMICS
        if constexpr (WIDTH == 4) {
            atomicAdd(reinterpret_cast<float4 *>(to),
                      float4{weight * x[0], weight * x[1], weight * x[2], weight * x[3]});
            return;
        }
#endif
        atomicAdd(to, weight * x[0]);
    }
};

} // namespace
