// Converts arrays between a tensor's float dtype and the working precision.
#pragma once

#include "runtime/scratch.h"
#include "simd/cpu/real.h"

typedef uint16_t vhalf __attribute__((vector_size(2 * LANES)));
typedef uint32_t vuint32 __attribute__((vector_size(V4D_VECTOR_BYTES)));

#if defined(V4D_SINGLE_PRECISION) && defined(V4D_AVX512)
#define FROM_FLOAT16(x) _mm512_cvtph_ps((__m256i)(x))
#define TO_FLOAT16(x) (vhalf) _mm512_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)
#elif defined(V4D_SINGLE_PRECISION) && defined(V4D_AVX2)
#define FROM_FLOAT16(x) _mm256_cvtph_ps((__m128i)(x))
#define TO_FLOAT16(x) (vhalf) _mm256_cvtps_ph(x, _MM_FROUND_TO_NEAREST_INT)
#elif defined(V4D_SINGLE_PRECISION) && defined(V4D_NEON)
#define FROM_FLOAT16(x) vcvt_f32_f16((float16x4_t)(x))
#define TO_FLOAT16(x) (vhalf) vcvt_f16_f32(x)
#endif

#ifdef V4D_SINGLE_PRECISION
/// Converts contiguous 16-bit floats in whole vectors, if the CPU can. Returns how many it did.
V4D_INLINE int64_t load_half_vectors(real *to, const char *from, v4d_dtype dtype, int64_t count) {
    int64_t done = 0;
    vhalf halves;
    for (; dtype == V4D_BFLOAT16 && done + LANES <= count; done += LANES) {
        memcpy(&halves, from + 2 * done, sizeof halves);
        v_store(to + done, (vreal)(__builtin_convertvector(halves, vuint32) << 16));
    }
#ifdef FROM_FLOAT16
    for (; dtype == V4D_FLOAT16 && done + LANES <= count; done += LANES) {
        memcpy(&halves, from + 2 * done, sizeof halves);
        v_store(to + done, FROM_FLOAT16(halves));
    }
#endif
    return done;
}
#endif

V4D_INLINE void load_reals(real *to, const char *from, v4d_dtype dtype, int64_t stride,
                           int64_t count) {
    int64_t done = 0;
    if (dtype == REAL_DTYPE && stride == sizeof(real)) {
        for (; done + LANES <= count; done += LANES) {
            v_store(to + done, v_load((const real *)from + done));
            // Keeps the compiler from turning this short loop into a slower call to memcpy.
            __asm__ volatile("");
        }
    }
#ifdef V4D_SINGLE_PRECISION
    if (stride == 2) {
        done = load_half_vectors(to, from, dtype, count);
    }
#endif
    for (; done < count; done++) {
        to[done] = (real)v4d_read_float(from + done * stride, dtype);
    }
}

static inline void store_converted(char *restrict to, v4d_dtype dtype, const real *restrict from,
                                   int64_t count) {
    int64_t i = 0;
    switch (dtype) {
    case V4D_FLOAT16:
#ifdef TO_FLOAT16
        for (; i + LANES <= count; i += LANES) {
            vhalf halves = TO_FLOAT16(v_load(from + i));
            memcpy(to + 2 * i, &halves, sizeof halves);
        }
#endif
        for (; i < count; i++) {
            ((uint16_t *)to)[i] = v4d_to_float16((float)from[i]);
        }
        return;
    case V4D_BFLOAT16:
        for (; i < count; i++) {
            ((uint16_t *)to)[i] = v4d_to_bfloat16((float)from[i]);
        }
        return;
    default:
        for (; i < count; i++) {
            ((float *)to)[i] = (float)from[i];
        }
    }
}

/// `to` is contiguous, and its dtype is no wider than the working precision.
V4D_INLINE void store_reals(char *to, v4d_dtype dtype, const real *from, int64_t count) {
    if (dtype == REAL_DTYPE) {
        load_reals((real *)to, (const char *)from, REAL_DTYPE, sizeof(real), count);
    } else {
        store_converted(to, dtype, from, count);
    }
}

/// Prefetches up to 8 cache lines. One head's rows are too far apart for the hardware prefetcher.
/// They go all the way to L1, which on Zen 5 takes a quarter off attention's time.
V4D_INLINE void prefetch_run(const char *start, int64_t bytes) {
    const int64_t line = V4D_CACHE_LINE;
    for (int64_t offset = 0; offset < bytes && offset < 8 * line; offset += line) {
        __builtin_prefetch(start + offset);
    }
}
