// Defines `real`, the working precision, and the functions that simd/lanes.h lists, on scalars.
// `real` is double, unless the including file defines V4D_SINGLE_PRECISION first.
#pragma once

#include "runtime/cuda/queue.cuh"

#include <cuda_fp16.h>

#include <float.h>
#include <math.h>
#include <string.h>

#define V4D_INLINE static __device__ __forceinline__

// Files differ in precision, so all that depends on it, even a type, needs internal linkage.
namespace {

using namespace v4d::cuda;

#ifdef V4D_SINGLE_PRECISION
using real = float;
using lane_int = int32_t;
constexpr v4d_dtype REAL_DTYPE = V4D_FLOAT32;
#else
using real = double;
using lane_int = int64_t;
constexpr v4d_dtype REAL_DTYPE = V4D_FLOAT64;
#endif

/// Whether a size or a stride is small enough for kernels that count in 32 bits, with room for one
/// more step of a loop. A problem with a larger one goes to the kernels in double, which use 64.
inline bool fits_32_bits(int64_t count) {
    return count > -(1 << 30) && count < (1 << 30);
}

/// A number that is known to fit.
V4D_PORTABLE lane_int narrow(int64_t count) {
    return static_cast<lane_int>(count);
}

/// index * stride, where both fit a lane_int but the product may not. In single precision this is
/// one instruction, and a product of two 64-bit numbers takes four.
V4D_INLINE int64_t wide_product(lane_int index, int64_t stride) {
#if defined(__CUDACC__) && defined(V4D_SINGLE_PRECISION)
    // Given the line of C++ below, nvcc often widens both numbers first.
    int64_t product;
    asm("mul.wide.s32 %0, %1, %2;" : "=l"(product) : "r"(index), "r"(narrow(stride)));
    return product;
#else
    return int64_t{index} * narrow(stride);
#endif
}

using vreal = real;
/// Only the lowest bit is significant, so that ~ negates the result of a comparison.
using vmask = int;

constexpr int LANES = 1;
#define V_LANE(vector, lane) (&(vector))[lane]

V4D_INLINE real v_splat(real x) {
    return x;
}

V4D_INLINE bool v_any(vmask mask) {
    return mask & 1;
}

V4D_INLINE real v_select(vmask first, real a, real b) {
    return v_any(first) ? a : b;
}

V4D_INLINE real v_min(real a, real b) {
    return a < b ? a : b;
}

V4D_INLINE real v_max(real a, real b) {
    return a > b ? a : b;
}

V4D_INLINE real v_abs(real x) {
    return fabs(x);
}

V4D_INLINE real v_sqrt(real x) {
    return sqrt(x);
}

V4D_INLINE real v_fma(real a, real b, real c) {
    return fma(a, b, c);
}

/// Unlike v4d_read_float, this doesn't convert through double, which is slow on most GPUs.
V4D_INLINE real read_real(const void *element, v4d_dtype dtype) {
    switch (dtype) {
    case V4D_FLOAT32:
        return *static_cast<const float *>(element);
    case V4D_FLOAT16:
        return __half2float(__ushort_as_half(*static_cast<const uint16_t *>(element)));
    case V4D_BFLOAT16:
        return v4d_from_bfloat16(*static_cast<const uint16_t *>(element));
    default:
        return static_cast<real>(*static_cast<const double *>(element));
    }
}

V4D_INLINE void write_real(void *element, v4d_dtype dtype, real x) {
    switch (dtype) {
    case V4D_FLOAT32:
        *static_cast<float *>(element) = static_cast<float>(x);
        return;
    case V4D_FLOAT16:
        *static_cast<uint16_t *>(element) =
            __half_as_ushort(__float2half_rn(static_cast<float>(x)));
        return;
    case V4D_BFLOAT16:
        *static_cast<uint16_t *>(element) = v4d_to_bfloat16(static_cast<float>(x));
        return;
    default:
        *static_cast<double *>(element) = x;
    }
}

/// Writes an element of a contiguous tensor.
V4D_INLINE void write_element(const v4d_view &view, int64_t index, real x) {
    write_real(view.data + index * view.item_bytes, view.dtype, x);
}

} // namespace
