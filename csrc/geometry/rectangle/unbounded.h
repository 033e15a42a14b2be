// Numbers with double's precision and an exponent of their own, so that nothing overflows or
// underflows before a result is converted back.
#pragma once

#include "runtime/portable.h"

#include <math.h>
#include <stdbool.h>

/// mantissa * 2^exponent, with the mantissa's magnitude in [0.5, 1) unless it is 0.
typedef struct unbounded {
    double mantissa;
    int exponent;
} unbounded;

/// x * 2^exponent
static inline V4D_RARE unbounded u_scaled(double x, int exponent) {
    // Zero gets the lowest exponent, so that a sum with zero takes the other term's exponent.
    enum { ZERO_EXPONENT = -(1 << 20) };
    int own = 0;
    const double mantissa = frexp(x, &own);
    return (unbounded){mantissa, x == 0 || !isfinite(x) ? ZERO_EXPONENT : exponent + own};
}

static inline V4D_RARE double u_to_double(unbounded a) {
    return ldexp(a.mantissa, a.exponent);
}

static inline V4D_SCALAR unbounded u_times(double factor, unbounded a) {
    return u_scaled(factor * a.mantissa, a.exponent);
}

static inline V4D_SCALAR unbounded u_product(unbounded a, unbounded b) {
    return u_scaled(a.mantissa * b.mantissa, a.exponent + b.exponent);
}

static inline V4D_RARE unbounded u_quotient(unbounded a, unbounded b) {
    return u_scaled(a.mantissa / b.mantissa, a.exponent - b.exponent);
}

static inline V4D_RARE unbounded u_sum(unbounded a, unbounded b) {
    const int exponent = a.exponent > b.exponent ? a.exponent : b.exponent;
    return u_scaled(ldexp(a.mantissa, a.exponent - exponent) +
                        ldexp(b.mantissa, b.exponent - exponent),
                    exponent);
}

static inline V4D_SCALAR unbounded u_difference(unbounded a, unbounded b) {
    return u_sum(a, (unbounded){-b.mantissa, b.exponent});
}

static inline V4D_SCALAR unbounded u_abs(unbounded a) {
    return (unbounded){fabs(a.mantissa), a.exponent};
}

/// Whether |a| > |b|.
static inline V4D_SCALAR bool u_exceeds(unbounded a, unbounded b) {
    return a.exponent != b.exponent ? a.exponent > b.exponent : fabs(a.mantissa) > fabs(b.mantissa);
}
