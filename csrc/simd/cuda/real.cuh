// The working precision of a file, and what simd/lanes.h asks for, with one lane to a thread.
// It is double, unless the file defines V4D_SINGLE_PRECISION first.
#pragma once

#include "runtime/cuda/queue.cuh"

#include <cuda_fp16.h>

#include <float.h>
#include <math.h>
#include <string.h>

#define V4D_INLINE static __device__ __forceinline__

// Whatever depends on the precision is local to the file, the formulas' types included.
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

using vreal = real;
/// Only the lowest bit counts, so that ~ works on what a comparison gives.
using vmask = int;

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

/// Unlike v4d_read_float, this keeps floats out of double, which is slow on most cards.
V4D_INLINE real read_real(const void *item, v4d_dtype dtype) {
    switch (dtype) {
    case V4D_FLOAT32:
        return *static_cast<const float *>(item);
    case V4D_FLOAT16:
        return __half2float(__ushort_as_half(*static_cast<const uint16_t *>(item)));
    case V4D_BFLOAT16:
        return v4d_from_bfloat16(*static_cast<const uint16_t *>(item));
    default:
        return static_cast<real>(*static_cast<const double *>(item));
    }
}

V4D_INLINE void write_real(void *item, v4d_dtype dtype, real x) {
    switch (dtype) {
    case V4D_FLOAT32:
        *static_cast<float *>(item) = static_cast<float>(x);
        return;
    case V4D_FLOAT16:
        *static_cast<uint16_t *>(item) = __half_as_ushort(__float2half_rn(static_cast<float>(x)));
        return;
    case V4D_BFLOAT16:
        *static_cast<uint16_t *>(item) = v4d_to_bfloat16(static_cast<float>(x));
        return;
    default:
        *static_cast<double *>(item) = x;
    }
}

/// Writes an element of a contiguous tensor.
V4D_INLINE void write_element(const v4d_view &view, int64_t index, real x) {
    write_real(view.data + index * view.item_bytes, view.dtype, x);
}

} // namespace
