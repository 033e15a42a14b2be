// Defines `real`, the working precision, and the vector functions that simd/lanes.h lists. `real`
// is double, unless the including file defines V4D_SINGLE_PRECISION first.
#pragma once

#include "runtime/view.h"
#include "simd/cpu/vectors.h"

#include <math.h>

#ifdef V4D_SINGLE_PRECISION
typedef float real;
typedef vfloat vreal;
typedef vint32 vmask;
typedef int32_t lane_int;
#define REAL_DTYPE V4D_FLOAT32
#define X86_REAL(name) V4D_X86(name##_ps)
#define NEON_REAL(name) name##_f32
#define WASM_REAL(name) wasm_f32x4_##name
#else
typedef double real;
typedef vdouble vreal;
typedef vint64 vmask;
typedef int64_t lane_int;
#define REAL_DTYPE V4D_FLOAT64
#define X86_REAL(name) V4D_X86(name##_pd)
#define NEON_REAL(name) name##_f64
#define WASM_REAL(name) wasm_f64x2_##name
#endif

/// A vector of integers with as many lanes as a vreal.
typedef vmask vint;

enum { LANES = V4D_VECTOR_BYTES / sizeof(real) };

#define V_LANE(vector, lane) (vector)[lane]

V4D_INLINE vreal v_splat(real x) {
    return x - (vreal){0};
}

V4D_INLINE vreal v_load(const real *from) {
    vreal result;
    memcpy(&result, from, sizeof result);
    return result;
}

V4D_INLINE void v_store(real *to, vreal x) {
    memcpy(to, &x, sizeof x);
}

V4D_INLINE vreal v_select(vmask first, vreal a, vreal b) {
#ifdef V4D_AVX2
    return X86_REAL(blendv)(b, a, (vreal)first);
#elif defined(V4D_X86) && V4D_VECTOR_BYTES == 16
    // SSE2 can't compare 64-bit integers, so GCC would compile the portable form to branches.
    return X86_REAL(or)(X86_REAL (and)((vreal)first, a), X86_REAL(andnot)((vreal)first, b));
#else
    return (vreal)((first & (vmask)a) | (~first & (vmask)b));
#endif
}

V4D_INLINE bool v_any(vmask mask) {
    return v_lane_bits((vint32)mask) != 0;
}

V4D_INLINE bool v_all(vmask mask) {
    return !v_any(~mask);
}

V4D_INLINE vreal v_abs(vreal x) {
    return (vreal)((vmask)x & ~(vmask)v_splat(-(real)0));
}

/// If one argument is NaN, v_min and v_max may return either argument.
V4D_INLINE vreal v_min(vreal a, vreal b) {
#ifdef V4D_X86
    return X86_REAL(min)(a, b);
#elif defined(V4D_NEON)
    return NEON_REAL(vminq)(a, b);
#elif defined(V4D_WASM)
    return (vreal)WASM_REAL(pmin)((v128_t)b, (v128_t)a);
#else
    return v_select(a < b, a, b);
#endif
}

V4D_INLINE vreal v_max(vreal a, vreal b) {
#ifdef V4D_X86
    return X86_REAL(max)(a, b);
#elif defined(V4D_NEON)
    return NEON_REAL(vmaxq)(a, b);
#elif defined(V4D_WASM)
    return (vreal)WASM_REAL(pmax)((v128_t)b, (v128_t)a);
#else
    return v_select(a > b, a, b);
#endif
}

V4D_INLINE vreal v_sqrt(vreal x) {
#ifdef V4D_X86
    return X86_REAL(sqrt)(x);
#elif defined(V4D_NEON)
    return NEON_REAL(vsqrtq)(x);
#elif defined(V4D_WASM)
    return (vreal)WASM_REAL(sqrt)((v128_t)x);
#else
    for (int lane = 0; lane < LANES; lane++) {
        x[lane] = (real)sqrt(x[lane]);
    }
    return x;
#endif
}

V4D_INLINE vreal v_fma(vreal a, vreal b, vreal c) {
#if defined(V4D_X86) && defined(__FMA__)
    return X86_REAL(fmadd)(a, b, c);
#elif defined(V4D_NEON)
    return NEON_REAL(vfmaq)(c, a, b);
#elif defined(V4D_SINGLE_PRECISION)
    // A double holds the product of two floats exactly.
    for (int lane = 0; lane < LANES; lane++) {
        a[lane] = (real)((double)a[lane] * b[lane] + c[lane]);
    }
    return a;
#else
    return a * b + c;
#endif
}

/// sum + a * b, for loops that are compiled in several variants which must give the same bits.
/// Given the plain expression, a compiler may use an FMA in some variants and not in others.
V4D_INLINE vreal v_add_product(vreal sum, vreal a, vreal b) {
#if (defined(V4D_X86) && defined(__FMA__)) || defined(V4D_NEON)
    return v_fma(a, b, sum);
#else
    return sum + a * b;
#endif
}

/// Splits 2 * LANES numbers into those at even indices and those at odd indices.
V4D_INLINE void v_unzip(vreal low, vreal high, vreal *even, vreal *odd) {
    vint indices;
    for (int lane = 0; lane < LANES; lane++) {
        indices[lane] = (lane_int)2 * lane;
    }
#ifdef __clang__
    // Clang has no __builtin_shuffle, but compiles this loop to a shuffle.
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        vreal from = indices[lane] < LANES ? low : high;
        (*even)[lane] = from[indices[lane] % LANES];
        (*odd)[lane] = from[indices[lane] % LANES + 1];
    }
#else
    *even = __builtin_shuffle(low, high, indices);
    *odd = __builtin_shuffle(low, high, indices + 1);
#endif
}

/// Lane i of the result is lane i ^ `bits` of `x`.
V4D_INLINE vreal v_swap_lanes(vreal x, int bits) {
#ifdef __clang__
    vreal swapped = x;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
        swapped[lane] = x[lane ^ bits];
    }
    return swapped;
#else
    vint indices;
    for (int lane = 0; lane < LANES; lane++) {
        indices[lane] = lane ^ bits;
    }
    return __builtin_shuffle(x, indices);
#endif
}

/// The largest lane, in every lane. No lane may be NaN.
V4D_INLINE vreal v_largest(vreal x) {
    V4D_UNROLL(4)
    for (int bits = LANES / 2; bits > 0; bits /= 2) {
        x = v_max(x, v_swap_lanes(x, bits));
    }
    return x;
}

V4D_INLINE vreal v_smallest(vreal x) {
    return -v_largest(-x);
}

/// Bit i of the result is lane i of the mask.
V4D_INLINE unsigned v_bits(vmask mask) {
    return sizeof(real) == 4 ? v_lane_bits((vint32)mask) : v_double_bits((vint64)mask);
}

/// a * b, rounded before it is used. A compiler can't fuse it with an addition.
V4D_INLINE vreal v_rounded_product(vreal a, vreal b) {
    vreal product = a * b;
#ifdef V4D_X86
    __asm__("" : "+v"(product));
#elif defined(V4D_NEON)
    __asm__("" : "+w"(product));
#elif !defined(V4D_WASM) // which has no fused multiply-add
    __asm__("" : "+m"(product));
#endif
    return product;
}

/// Stores even[0], odd[0], even[1], odd[1] and so on.
V4D_INLINE void v_store_zipped(real *to, vreal even, vreal odd) {
    for (int64_t lane = 0; lane < LANES; lane++) {
        to[2 * lane] = even[lane];
        to[2 * lane + 1] = odd[lane];
    }
}

/// Adds adjacent lanes. The sums of `a` fill the low half of the result, and those of `b` the rest.
V4D_INLINE vreal v_add_pairs(vreal a, vreal b) {
    vreal even;
    vreal odd;
    v_unzip(a, b, &even, &odd);
    return even + odd;
}

/// Stores the sum of each vector's lanes.
V4D_INLINE void v_store_four_sums(real to[4], const vreal x[4]) {
#if defined(V4D_AVX2) && defined(V4D_SINGLE_PRECISION)
    // These shuffles stay within 128 bits, and cost half as much as a horizontal add.
    __m256 low = _mm256_unpacklo_ps(x[0], x[1]) + _mm256_unpackhi_ps(x[0], x[1]);
    __m256 high = _mm256_unpacklo_ps(x[2], x[3]) + _mm256_unpackhi_ps(x[2], x[3]);
    __m256 sums = _mm256_shuffle_ps(low, high, 0x44) + _mm256_shuffle_ps(low, high, 0xEE);
    _mm_storeu_ps(to, _mm256_castps256_ps128(sums) + _mm256_extractf128_ps(sums, 1));
#else
    vreal low = v_add_pairs(x[0], x[1]);
    vreal high = v_add_pairs(x[2], x[3]);
    if (LANES == 2) {
        memcpy(to, &low, 2 * sizeof(real));
        memcpy(to + 2, &high, 2 * sizeof(real));
        return;
    }
    vreal sums = v_add_pairs(low, high);
    for (int lanes_each = LANES / 4; lanes_each > 1; lanes_each /= 2) {
        sums = v_add_pairs(sums, sums);
    }
    memcpy(to, &sums, LANES == 2 ? sizeof sums : 4 * sizeof(real));
#endif
}
