// Bilinear sampling of channels-last maps, in which a "row" is one pixel's channels. A "team" is up
// to a warp of threads that divide the channels of one output among them. In each round, every
// thread locates one of the output's samples, and then the whole team uses all of those samples.
#pragma once

#include "simd/cuda/real.cuh"

#include <type_traits>

namespace {

#include "sampling/bilinear.h"

constexpr int SAMPLING_THREADS = 256;
/// Blocks per multiprocessor: 3 allow 80 registers per thread, and 2 allow 128. Without this bound,
/// ptxas spills registers to fit more blocks. The forward pass needs over 80 on sm_100 to sm_110.
#if defined(V4D_SINGLE_PRECISION) && (__CUDA_ARCH__ < 1000 || __CUDA_ARCH__ >= 1200)
constexpr int FORWARD_BLOCKS = 3;
#else
constexpr int FORWARD_BLOCKS = 2;
#endif
constexpr int BACKWARD_BLOCKS = 2;
/// The DTYPE for rows of any dtype and strides. These are read one channel at a time.
constexpr v4d_dtype ANY_ROWS = V4D_OTHER_DTYPE;

/// One thread's channels of a row: 16 bytes of them, or a single channel for ANY_ROWS.
template <v4d_dtype DTYPE> struct Channels {
    static constexpr int BYTES = DTYPE == V4D_FLOAT64 ? 8 : DTYPE == V4D_FLOAT32 ? 4 : 2;
    static constexpr int COUNT = DTYPE == ANY_ROWS ? 1 : 16 / BYTES;
    using Element =
        std::conditional_t<BYTES == 8, double, std::conditional_t<BYTES == 4, float, uint16_t>>;

    real at[COUNT];

    /// If `wanted` is false, this reads nothing and returns zeros.
    static __device__ __forceinline__ Channels load(const char *from, v4d_dtype dtype,
                                                    bool wanted) {
        Channels result;
        if constexpr (DTYPE == ANY_ROWS) {
            result.at[0] = wanted ? read_real(from, dtype) : 0;
        } else {
            const uint4 bits = wanted ? __ldg(reinterpret_cast<const uint4 *>(from)) : uint4{};
            Element elements[COUNT];
            memcpy(elements, &bits, sizeof bits);
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                result.at[i] = read_real(elements + i, DTYPE);
            }
        }
        return result;
    }

    __device__ __forceinline__ void store(void *to, v4d_dtype dtype) const {
        if constexpr (DTYPE == ANY_ROWS) {
            write_real(to, dtype, at[0]);
        } else {
            Element elements[COUNT];
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                write_real(elements + i, DTYPE, at[i]);
            }
            uint4 bits;
            memcpy(&bits, elements, sizeof bits);
            // nvcc would split a plain assignment into smaller stores.
            __stwb(static_cast<uint4 *>(to), bits);
        }
    }

    /// As `load`, from as many channels in the working precision.
    static __device__ __forceinline__ Channels load_reals(const real *from, bool wanted) {
        using Piece = Channels<DTYPE == ANY_ROWS ? ANY_ROWS : REAL_DTYPE>;
        Channels result;
#pragma unroll
        for (int i = 0; i < COUNT; i += Piece::COUNT) {
            const Piece piece =
                Piece::load(reinterpret_cast<const char *>(from + i), REAL_DTYPE, wanted);
            memcpy(result.at + i, piece.at, sizeof piece.at);
        }
        return result;
    }
};

/// Calls `function` with `dtype` as a compile-time constant, or with ANY_ROWS if this precision has
/// no 16-byte loads for it.
template <typename Function> void with_row_dtype(v4d_dtype dtype, Function function) {
#ifdef V4D_SINGLE_PRECISION
    if (dtype == V4D_FLOAT16) {
        function(std::integral_constant<v4d_dtype, V4D_FLOAT16>{});
        return;
    }
    if (dtype == V4D_BFLOAT16) {
        function(std::integral_constant<v4d_dtype, V4D_BFLOAT16>{});
        return;
    }
#endif
    if (dtype == REAL_DTYPE) {
        function(std::integral_constant<v4d_dtype, REAL_DTYPE>{});
    } else {
        function(std::integral_constant<v4d_dtype, ANY_ROWS>{});
    }
}

/// The smallest power of two of threads that covers the channels, but at most a warp.
inline int team_size_for(int64_t channels, int per_thread) {
    int size = 1;
    while (size < WARP && int64_t{size} * per_thread < channels) {
        size *= 2;
    }
    return size;
}

struct alignas(16) Taps {
    real weights[V4D_TAPS];
    lane_int pixels[V4D_TAPS]; ///< negative for a tap that is off the map
};

struct Sample {
    Taps taps;
    real x, y; ///< the fractional part of the position
    real scale;
    bool inside;

    static __device__ Sample none() {
        return {{{}, {-1, -1, -1, -1}}, 0, 0, 0, false};
    }

    static __device__ __forceinline__ Sample at(v4d_position x, v4d_position y, real width,
                                                real height, lane_int start, real scale) {
        Sample sample = none();
        if (v_any(x.inside & y.inside)) {
            vmask on_map[V4D_TAPS];
            v4d_taps_on_map(x, y, width, height, on_map);
            sample = {{}, x.fraction, y.fraction, scale, false};
            v4d_tap_weights(sample.x, sample.y, scale, sample.taps.weights);
            const auto row = static_cast<lane_int>(width);
            const lane_int corner =
                start + static_cast<lane_int>(y.pixel) * row + static_cast<lane_int>(x.pixel);
#pragma unroll
            for (int tap = 0; tap < V4D_TAPS; tap++) {
                sample.taps.pixels[tap] =
                    v_any(on_map[tap]) ? corner + tap / 2 * row + tap % 2 : -1;
                sample.inside = sample.inside || v_any(on_map[tap]);
            }
        }
        return sample;
    }

    /// The gradients of the scale, x and y, from the taps' dot products with the sample's gradient.
    [[nodiscard]] __device__ v4d_interpolation gradients(const real dots[V4D_TAPS]) const {
        const v4d_interpolation found = v4d_interpolate(dots, x, y);
        return inside ? v4d_interpolation{found.value, scale * found.d_dx, scale * found.d_dy}
                      : v4d_interpolation{};
    }
};

/// `lane` is the thread's index in its team, and `number` is the team's index in its block.
struct Team {
    int size, lane, number;

    explicit __device__ Team(int threads)
        : size(threads), lane(thread_in_block() & (threads - 1)),
          number(thread_in_block() / threads) {}

    /// Returns the taps that each of the team's threads passed in. They stay valid until the next
    /// call. Every thread of the warp must call this.
    [[nodiscard]] __device__ const Taps *exchange(const Taps &own) const {
        __shared__ Taps slots[SAMPLING_THREADS];
        __syncwarp();
        slots[thread_in_block()] = own;
        __syncwarp();
        return slots + (thread_in_block() - lane);
    }

    /// How many of the `remaining` channels the team covers, if each thread takes `per_thread`.
    [[nodiscard]] __device__ int channels_covered(int per_thread, lane_int remaining) const {
        const int all = size * per_thread;
        return remaining < all ? static_cast<int>(remaining) : all;
    }

    /// How many of `count` samples the round that starts at sample `first` handles.
    [[nodiscard]] __device__ int round_size(lane_int first, lane_int count) const {
        return count - first < size ? static_cast<int>(count - first) : size;
    }
};

/// One thread's channels of every row of a map. A thread that is not `active` reads zeros.
template <v4d_dtype DTYPE> struct Rows {
    const char *data;
    int64_t stride;
    v4d_dtype dtype;
    bool active;

    /// A tap that is off the map is not read, because a weight of 0 times a NaN would be NaN.
    [[nodiscard]] __device__ __forceinline__ Channels<DTYPE> at(lane_int pixel) const {
        const bool wanted = active && pixel >= 0;
        return Channels<DTYPE>::load(data + wide_product(pixel, stride), dtype, wanted);
    }

    __device__ __forceinline__ void gather(const Taps &taps, Channels<DTYPE> &sum) const {
#pragma unroll
        for (int tap = 0; tap < V4D_TAPS; tap++) {
            const Channels<DTYPE> row = at(taps.pixels[tap]);
#pragma unroll
            for (int i = 0; i < Channels<DTYPE>::COUNT; i++) {
                sum.at[i] += taps.weights[tap] * row.at[i];
            }
        }
    }
};

} // namespace
