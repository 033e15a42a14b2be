// What the formulas in geometry and sampling are written in. They never branch on a single value,
// so one text serves a vector of pairs on a CPU and one pair per thread on a GPU. Each device's
// real.h defines:
//   real, vreal      a number, and one number per lane
//   vmask            what comparing two vreal gives; combined with &, |, ^ and ~
//   V4D_INLINE       the functions' storage class
//   v_splat, v_min, v_max, v_abs, v_sqrt, v_select, v_any
//   v_fma(a, b, c)   a * b + c; for floats, with a single rounding
#pragma once

#ifdef __cplusplus
#include "simd/cuda/real.cuh"
#else
#include "simd/cpu/real.h"
#endif

/// Added to a length to keep 0 / 0 from happening. Far below any length that a formula is given.
#define V4D_TINY 1e-150

/// x, held within [-limit, limit].
V4D_INLINE vreal v_clamp(vreal x, vreal limit) {
    return v_min(v_max(x, -limit), limit);
}

/// a / b, or something large and finite if b is about 0. For doubles.
V4D_INLINE vreal v_safe_quotient(vreal a, vreal b) {
    const vreal tiny = v_splat((real)1e-100);
    return a / v_select(v_abs(b) < tiny, tiny, b);
}

V4D_INLINE vreal v_safe_reciprocal(vreal x) {
    return v_safe_quotient(v_splat(1), x);
}

/// Adding this pushes a number's fraction out of its mantissa and leaves the nearest whole number
/// in the low bits. It works up to 2^22 in float and 2^51 in double.
#define V4D_ROUNDER (sizeof(real) == 8 ? (real)0x1.8p52 : (real)0x1.8p23)

V4D_INLINE vreal v_round(vreal x) {
    return (x + V4D_ROUNDER) - V4D_ROUNDER;
}
