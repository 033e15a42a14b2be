// SIMD vectors of V4D_VECTOR_BYTES. Arithmetic comes from the compiler's vector extensions, and
// this file adds what those lack. Every function has a portable fallback.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define V4D_INLINE static inline __attribute__((always_inline, unused))

#if V4D_VECTOR_BYTES == 64 && defined(__AVX512F__)
#define V4D_X86(name) _mm512_##name
#define V4D_AVX512
#elif V4D_VECTOR_BYTES == 32 && defined(__AVX2__)
#define V4D_X86(name) _mm256_##name
#define V4D_AVX2
#elif V4D_VECTOR_BYTES == 16 && defined(__SSE2__)
#define V4D_X86(name) _mm_##name
#elif V4D_VECTOR_BYTES == 16 && defined(__aarch64__)
#define V4D_NEON
#elif V4D_VECTOR_BYTES == 16 && defined(__wasm_simd128__)
#define V4D_WASM
#endif

#ifdef V4D_X86
#include <immintrin.h>
#elif defined(V4D_NEON)
#include <arm_neon.h>
#elif defined(V4D_WASM)
#include <wasm_simd128.h>
#endif

typedef float vfloat __attribute__((vector_size(V4D_VECTOR_BYTES)));
typedef float vfloat_half __attribute__((vector_size(V4D_VECTOR_BYTES / 2)));
typedef double vdouble __attribute__((vector_size(V4D_VECTOR_BYTES)));
typedef int32_t vint32 __attribute__((vector_size(V4D_VECTOR_BYTES)));
typedef int64_t vint64 __attribute__((vector_size(V4D_VECTOR_BYTES)));

enum { FLOAT_LANES = V4D_VECTOR_BYTES / 4, DOUBLE_LANES = V4D_VECTOR_BYTES / 8 };

V4D_INLINE vfloat v_load_floats(const float *from) {
    vfloat result;
    memcpy(&result, from, sizeof result);
    return result;
}

/// Packs the result of comparing floats into an integer, in which bit i is lane i.
V4D_INLINE unsigned v_lane_bits(vint32 mask) {
#ifdef V4D_AVX512
    return _mm512_movepi32_mask((__m512i)mask);
#elif defined(V4D_X86)
    return (unsigned)V4D_X86(movemask_ps)((vfloat)mask);
#elif defined(V4D_NEON)
    return (unsigned)vaddvq_s32((int32x4_t)(mask & (vint32){1, 2, 4, 8}));
#elif defined(V4D_WASM)
    return wasm_i32x4_bitmask((v128_t)mask);
#else
    unsigned bits = 0;
    for (int lane = 0; lane < FLOAT_LANES; lane++) {
        bits |= (unsigned)(mask[lane] & 1) << lane;
    }
    return bits;
#endif
}

/// The same for a comparison of doubles.
V4D_INLINE unsigned v_double_bits(vint64 mask) {
#ifdef V4D_AVX512
    return _mm512_movepi64_mask((__m512i)mask);
#elif defined(V4D_X86)
    return (unsigned)V4D_X86(movemask_pd)((vdouble)mask);
#elif defined(V4D_WASM)
    return wasm_i64x2_bitmask((v128_t)mask);
#else
    unsigned bits = 0;
    for (int lane = 0; lane < DOUBLE_LANES; lane++) {
        bits |= (unsigned)(mask[lane] & 1) << lane;
    }
    return bits;
#endif
}

/// The lanes, as bits, that are negative.
V4D_INLINE unsigned v_sign_bits(vint64 x) {
#if defined(V4D_X86) || defined(V4D_WASM)
    return v_double_bits(x); // These read only the sign of each lane of a mask.
#else
    return v_double_bits(x < 0);
#endif
}

/// The lanes, as bits, that are from `low` to `high`.
V4D_INLINE unsigned v_lanes_between(vfloat x, float low, float high) {
#ifdef V4D_AVX512
    const __mmask16 above = _mm512_cmp_ps_mask(x, _mm512_set1_ps(low), _CMP_GE_OQ);
    return _mm512_mask_cmp_ps_mask(above, x, _mm512_set1_ps(high), _CMP_LE_OQ);
#else
    return v_lane_bits((x >= low) & (x <= high));
#endif
}

/// Stores the lanes whose bits are set, one after another, and returns their number. It may write a
/// whole vector.
V4D_INLINE int v_store_selected(int32_t *to, vint32 x, unsigned lanes) {
#ifdef V4D_AVX512
    _mm512_storeu_si512(to, _mm512_maskz_compress_epi32((__mmask16)lanes, (__m512i)x));
    return __builtin_popcount(lanes);
#elif defined(V4D_AVX2)
    // For four lanes, the numbers of those that are selected, as the digits of a word.
    static const uint16_t digits[16] = {0x0, 0x0,  0x1,  0x10,  0x2,  0x20,  0x21,  0x210,
                                        0x3, 0x30, 0x31, 0x310, 0x32, 0x320, 0x321, 0x3210};
    const uint32_t high = (digits[lanes >> 4] + 0x4444U) << 4 * __builtin_popcount(lanes & 15);
    const __m256i order = _mm256_srlv_epi32(_mm256_set1_epi32((int)(digits[lanes & 15] | high)),
                                            _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
    _mm256_storeu_si256((__m256i *)to, _mm256_permutevar8x32_epi32((__m256i)x, order));
    return __builtin_popcount(lanes);
#else
    int count = 0;
    for (; lanes; lanes &= lanes - 1) {
        to[count++] = x[__builtin_ctz(lanes)];
    }
    return count;
#endif
}

/// Sign-extends the lower (0) or upper (1) half of the lanes to 64 bits.
V4D_INLINE vint64 v_widen_half(vint32 x, int half) {
#ifdef V4D_AVX2
    return (vint64)_mm256_cvtepi32_epi64(half ? _mm256_extracti128_si256((__m256i)x, 1)
                                              : _mm256_castsi256_si128((__m256i)x));
#elif defined(V4D_AVX512)
    return (vint64)_mm512_cvtepi32_epi64(half ? _mm512_extracti64x4_epi64((__m512i)x, 1)
                                              : _mm512_castsi512_si256((__m512i)x));
#else
    int32_t narrow __attribute__((vector_size(V4D_VECTOR_BYTES / 2)));
    memcpy(&narrow, (const char *)&x + half * sizeof narrow, sizeof narrow);
    return __builtin_convertvector(narrow, vint64);
#endif
}

/// Sets fields[f][lane] = records[lane][f] for `count` fields, which must be a multiple of 4.
V4D_INLINE void v_load_records(const double *const records[DOUBLE_LANES], int count,
                               vdouble fields[]) {
#ifdef V4D_AVX2
    V4D_UNROLL(12)
    for (int f = 0; f < count; f += 2) {
        __m256d even = _mm256_insertf128_pd(_mm256_castpd128_pd256(_mm_loadu_pd(records[0] + f)),
                                            _mm_loadu_pd(records[2] + f), 1);
        __m256d odd = _mm256_insertf128_pd(_mm256_castpd128_pd256(_mm_loadu_pd(records[1] + f)),
                                           _mm_loadu_pd(records[3] + f), 1);
        fields[f] = _mm256_unpacklo_pd(even, odd);
        fields[f + 1] = _mm256_unpackhi_pd(even, odd);
    }
#elif defined(V4D_AVX512)
    const __m512i front = _mm512_setr_epi64(0, 1, 8, 9, 4, 5, 12, 13);
    const __m512i back = _mm512_setr_epi64(2, 3, 10, 11, 6, 7, 14, 15);
    V4D_UNROLL(6)
    for (int f = 0; f < count; f += 4) {
        __m512d rows[4];
        V4D_UNROLL(4)
        for (int r = 0; r < 4; r++) {
            rows[r] = _mm512_insertf64x4(_mm512_castpd256_pd512(_mm256_loadu_pd(records[r] + f)),
                                         _mm256_loadu_pd(records[r + 4] + f), 1);
        }
        __m512d even[2] = {_mm512_unpacklo_pd(rows[0], rows[1]),
                           _mm512_unpacklo_pd(rows[2], rows[3])};
        __m512d odd[2] = {_mm512_unpackhi_pd(rows[0], rows[1]),
                          _mm512_unpackhi_pd(rows[2], rows[3])};
        fields[f] = _mm512_permutex2var_pd(even[0], front, even[1]);
        fields[f + 1] = _mm512_permutex2var_pd(odd[0], front, odd[1]);
        fields[f + 2] = _mm512_permutex2var_pd(even[0], back, even[1]);
        fields[f + 3] = _mm512_permutex2var_pd(odd[0], back, odd[1]);
    }
#else
    V4D_UNROLL(24)
    for (int f = 0; f < count; f++) {
        vdouble field = {0};
        V4D_UNROLL(8)
        for (int lane = 0; lane < DOUBLE_LANES; lane++) {
            field[lane] = records[lane][f];
        }
        fields[f] = field;
    }
#endif
}

/// Sets fields[f][lane] = records[lane][first + f] for four fields, converted to double.
V4D_INLINE void v_load_four_floats(const float *const records[DOUBLE_LANES], int first,
                                   vdouble fields[4]) {
#if defined(V4D_AVX2) || defined(V4D_AVX512)
#ifdef V4D_AVX512
#define HALF_WIDTH(name) _mm256_##name
#define ROW(r) _mm256_loadu2_m128(records[(r) + 4] + first, records[r] + first)
#else
#define HALF_WIDTH(name) _mm_##name
#define ROW(r) _mm_loadu_ps(records[r] + first)
#endif
    const vfloat_half rows[4] = {ROW(0), ROW(1), ROW(2), ROW(3)};
    const vfloat_half pairs[4] = {
        HALF_WIDTH(unpacklo_ps)(rows[0], rows[1]), HALF_WIDTH(unpacklo_ps)(rows[2], rows[3]),
        HALF_WIDTH(unpackhi_ps)(rows[0], rows[1]), HALF_WIDTH(unpackhi_ps)(rows[2], rows[3])};
    for (int f = 0; f < 4; f += 2) {
        fields[f] = V4D_X86(cvtps_pd)(HALF_WIDTH(shuffle_ps)(pairs[f], pairs[f + 1], 0x44));
        fields[f + 1] = V4D_X86(cvtps_pd)(HALF_WIDTH(shuffle_ps)(pairs[f], pairs[f + 1], 0xEE));
    }
#undef HALF_WIDTH
#undef ROW
#else
    for (int f = 0; f < 4; f++) {
        vdouble field = {0};
        for (int lane = 0; lane < DOUBLE_LANES; lane++) {
            field[lane] = records[lane][first + f];
        }
        fields[f] = field;
    }
#endif
}

/// Sets rows[lane][f] = fields[f][lane] for DOUBLE_LANES fields.
V4D_INLINE void v_transpose_doubles(const vdouble *fields, vdouble rows[DOUBLE_LANES]) {
#ifdef V4D_AVX2
    __m256d low[2] = {_mm256_unpacklo_pd(fields[0], fields[1]),
                      _mm256_unpacklo_pd(fields[2], fields[3])};
    __m256d high[2] = {_mm256_unpackhi_pd(fields[0], fields[1]),
                       _mm256_unpackhi_pd(fields[2], fields[3])};
    rows[0] = _mm256_permute2f128_pd(low[0], low[1], 0x20);
    rows[1] = _mm256_permute2f128_pd(high[0], high[1], 0x20);
    rows[2] = _mm256_permute2f128_pd(low[0], low[1], 0x31);
    rows[3] = _mm256_permute2f128_pd(high[0], high[1], 0x31);
#else
    const double *as_records[DOUBLE_LANES];
    for (int f = 0; f < DOUBLE_LANES; f++) {
        as_records[f] = (const double *)&fields[f];
    }
    v_load_records(as_records, DOUBLE_LANES, rows);
#endif
}
