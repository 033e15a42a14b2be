// Bilinear samples of rows of channels. A team of threads has the channels of one item. Each member
// places one of the item's samples, and all then use that, through shared memory.
#pragma once

#include "simd/cuda/real.cuh"

#include <type_traits>

namespace {

#include "sampling/bilinear.h"

constexpr int SAMPLING_THREADS = 256;
/// Blocks to a multiprocessor: 80 registers a thread for three, and 128 for two. Left to itself,
/// the assembler spills a few to fit in more. For sm_100 to sm_110 it needs just over 80.
#if defined(V4D_SINGLE_PRECISION) && (__CUDA_ARCH__ < 1000 || __CUDA_ARCH__ >= 1200)
constexpr int FORWARD_BLOCKS = 3;
#else
constexpr int FORWARD_BLOCKS = 2;
#endif
constexpr int BACKWARD_BLOCKS = 2;
/// Stands for rows of any dtype and strides, which are read a channel at a time.
constexpr v4d_dtype ANY_ROWS = V4D_OTHER_DTYPE;

/// The channels that a thread has: 16 bytes of them, if the rows' dtype is known.
template <v4d_dtype DTYPE> struct Channels {
    static constexpr int BYTES = DTYPE == V4D_FLOAT64 ? 8 : DTYPE == V4D_FLOAT32 ? 4 : 2;
    static constexpr int COUNT = DTYPE == ANY_ROWS ? 1 : 16 / BYTES;
    using Item =
        std::conditional_t<BYTES == 8, double, std::conditional_t<BYTES == 4, float, uint16_t>>;

    real at[COUNT];

    /// Zeros, and no read, unless `wanted`.
    static __device__ __forceinline__ Channels load(const char *from, v4d_dtype dtype,
                                                    bool wanted) {
        Channels result;
        if constexpr (DTYPE == ANY_ROWS) {
            result.at[0] = wanted ? read_real(from, dtype) : 0;
        } else {
            const uint4 bits = wanted ? __ldg(reinterpret_cast<const uint4 *>(from)) : uint4{};
            Item items[COUNT];
            memcpy(items, &bits, sizeof bits);
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                result.at[i] = read_real(items + i, DTYPE);
            }
        }
        return result;
    }

    __device__ __forceinline__ void store(void *to, v4d_dtype dtype) const {
        if constexpr (DTYPE == ANY_ROWS) {
            write_real(to, dtype, at[0]);
        } else {
            Item items[COUNT];
#pragma unroll
            for (int i = 0; i < COUNT; i++) {
                write_real(items + i, DTYPE, at[i]);
            }
            uint4 bits;
            memcpy(&bits, items, sizeof bits);
            *static_cast<uint4 *>(to) = bits;
        }
    }
};

/// Enough threads for so many channels, up to a warp.
inline int team_size_for(int64_t channels, int each) {
    int size = 1;
    while (size < WARP && int64_t{size} * each < channels) {
        size *= 2;
    }
    return size;
}

struct alignas(16) Taps {
    real weights[V4D_TAPS];
    lane_int pixels[V4D_TAPS]; ///< negative off the map
};

struct Sample {
    Taps taps;
    real x, y; ///< its fractions of a pixel
    real scale;
    bool inside;

    static __device__ Sample none() {
        return {{{}, {-1, -1, -1, -1}}, 0, 0, 0, false};
    }

    static __device__ __forceinline__ Sample at(v4d_placement x, v4d_placement y, real width,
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

    /// From its taps' dot products with its gradient: the gradients of its scale, x and y.
    [[nodiscard]] __device__ v4d_interpolation slopes(const real dots[V4D_TAPS]) const {
        const v4d_interpolation found = v4d_interpolate(dots, x, y);
        return inside ? v4d_interpolation{found.value, scale * found.along_x, scale * found.along_y}
                      : v4d_interpolation{};
    }
};

struct Team {
    int size, lane, number;

    explicit __device__ Team(int members)
        : size(members), lane(thread_in_block() & (members - 1)),
          number(thread_in_block() / members) {}

    /// The taps of each member's sample, good until the next call. The whole warp takes part.
    [[nodiscard]] __device__ const Taps *share(const Taps &own) const {
        __shared__ Taps placed[SAMPLING_THREADS];
        __syncwarp();
        placed[thread_in_block()] = own;
        __syncwarp();
        return placed + (thread_in_block() - lane);
    }

    /// How many of so many samples the team places at once, from `first` on.
    [[nodiscard]] __device__ int batch(int64_t first, int64_t count) const {
        return static_cast<int>(v4d_min(size, count - first));
    }
};

/// One thread's channels in each pixel of a map. It has none if it is not `active`.
template <v4d_dtype DTYPE> struct Rows {
    const char *data;
    int64_t stride;
    v4d_dtype dtype;
    bool active;

    /// A tap that is off the map is not read: a weight of 0 would not stop a NaN.
    [[nodiscard]] __device__ __forceinline__ Channels<DTYPE> at(lane_int pixel) const {
        const bool wanted = active && pixel >= 0;
        return Channels<DTYPE>::load(wanted ? data + pixel * stride : data, dtype, wanted);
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
