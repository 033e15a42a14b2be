// The types and functions that the formulas in geometry and sampling use. A formula's main path
// never branches on one lane, so the same code handles a SIMD vector on a CPU and one scalar per
// thread on a GPU. cpu/real.h and cuda/real.cuh each define:
//   real, vreal      a number, and one number per lane
//   vmask            the result of comparing two vreal, which supports &, |, ^ and ~
//   LANES, V_LANE    their number, and one lane, for the rare inputs that need scalar code
//   V4D_INLINE       the functions' storage class
//   v_splat, v_min, v_max, v_abs, v_sqrt, v_select, v_any
//   v_fma(a, b, c)   a * b + c, with a single rounding if real is float
#pragma once

#ifdef __cplusplus
#include "simd/cuda/real.cuh"
#else
#include "simd/cpu/real.h"
#endif

/// Formulas add this to a length to avoid 0 / 0. It is far below any length that they are given.
#define V4D_TINY 1e-150

V4D_INLINE vreal v_clamp(vreal x, vreal limit) {
    return v_min(v_max(x, -limit), limit);
}

#ifndef V4D_SINGLE_PRECISION
/// a / b, or a large finite number if b is nearly 0.
V4D_INLINE vreal v_safe_quotient(vreal a, vreal b) {
    const vreal tiny = v_splat(1e-100);
    return a / v_select(v_abs(b) < tiny, tiny, b);
}

V4D_INLINE vreal v_safe_reciprocal(vreal x) {
    return v_safe_quotient(v_splat(1), x);
}
#endif

/// Adding this constant shifts a number's fraction out of the mantissa, which leaves the nearest
/// integer in the low bits. It works up to 2^22 in float and 2^51 in double.
#define V4D_ROUNDER (sizeof(real) == 8 ? (real)0x1.8p52 : (real)0x1.8p23)

V4D_INLINE vreal v_round(vreal x) {
    return (x + V4D_ROUNDER) - V4D_ROUNDER;
}
