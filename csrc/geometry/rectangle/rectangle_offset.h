// The offset and angle between two rotated boxes, in twice double's precision. An error in the last
// bits of a sine, times a thin box's length, would move the point where it crosses another box.
#pragma once

#include "geometry/rectangle/rectangle_fields.h"

#include <math.h>

/// A double-double number: the unevaluated sum of two doubles, with about 32 digits.
typedef struct ddouble {
    double high, low;
} ddouble;

static inline V4D_SCALAR ddouble exact_sum(double a, double b) {
    double high = a + b;
    double part_of_b = high - a;
    return (ddouble){high, (a - (high - part_of_b)) + (b - part_of_b)};
}

static inline V4D_SCALAR ddouble add(ddouble a, ddouble b) {
    ddouble sum = exact_sum(a.high, b.high);
    return exact_sum(sum.high, sum.low + (a.low + b.low));
}

static inline V4D_SCALAR ddouble negate(ddouble a) {
    return (ddouble){-a.high, -a.low};
}

static inline V4D_SCALAR ddouble multiply(ddouble a, ddouble b) {
    // The compiler must not fuse the product into the sums that rely on its rounding.
#ifdef __CUDACC__
    double high = __dmul_rn(a.high, b.high);
#else
    volatile double high = a.high * b.high;
#endif
    return exact_sum(high, fma(a.high, b.high, -high) + (a.high * b.low + a.low * b.high));
}

static inline V4D_SCALAR ddouble divide(ddouble a, double b) {
    double high = a.high / b;
    return exact_sum(high, (fma(-high, b, a.high) + a.low) / b);
}

#define RADIANS_PER_DEGREE ((ddouble){0x1.1df46a2529d39p-6, 0x1.5c1d8becdd291p-62})

/// Evaluates Taylor series, for angles up to 45 degrees.
static inline V4D_RARE void ddouble_sincos(ddouble degrees, ddouble *sine, ddouble *cosine) {
    const ddouble one = {1, 0};
    ddouble x = multiply(degrees, RADIANS_PER_DEGREE);
    ddouble minus_square = negate(multiply(x, x));
    ddouble odd = one;
    ddouble even = one;
    for (int n = 26; n > 0; n -= 2) {
        odd = add(one, divide(multiply(odd, minus_square), n * (n + 1)));
        even = add(one, divide(multiply(even, minus_square), n * (n - 1)));
    }
    *sine = multiply(x, odd);
    // At 45 degrees the two must be equal, so that thin boxes can lie exactly along one another.
    *cosine = degrees.high == 45 && degrees.low == 0 ? *sine : even;
}

/// The sine and cosine of the angle from a to b, each accurate relative to its own size.
static inline V4D_RARE void relative_turn(const double a[], const double b[], double *sine,
                                          double *cosine) {
    ddouble turn = add(exact_sum(b[V4D_DEGREES], -a[V4D_DEGREES]),
                       exact_sum(b[V4D_DEGREES_LOST], -a[V4D_DEGREES_LOST]));
    *sine = sin(turn.high * RADIANS_PER_DEGREE.high);
    double to_quarter = (90 - fabs(turn.high)) - (turn.high < 0 ? -turn.low : turn.low);
    *cosine = turn.high == 0 ? 1 : sin(to_quarter * RADIANS_PER_DEGREE.high);
}

/// b - a, times 2^exponent.
static inline V4D_SCALAR ddouble scaled_difference(double a, double b, int exponent) {
    // Shrinking comes first and growing last, so neither overflows unless the result does.
    int before = exponent < 0 ? -1 : 0;
    ddouble difference = exact_sum(ldexp(b, before), -ldexp(a, before));
    return (ddouble){ldexp(difference.high, exponent - before),
                     ldexp(difference.low, exponent - before)};
}

static inline V4D_SCALAR double longer_side(const double box[]) {
    return fmax(box[V4D_WIDTH], box[V4D_HEIGHT]);
}

/// Finds the offset from a's centre to b's, along a's width and height. Both components are scaled
/// by a power of two, whose exponent is returned. They overflow only for boxes that are far apart.
static inline V4D_RARE int offset_in_first(const double a[], const double b[], ddouble offset[2]) {
    ddouble sine;
    ddouble cosine;
    ddouble_sincos((ddouble){a[V4D_DEGREES], a[V4D_DEGREES_LOST]}, &sine, &cosine);
    // Scaling the longest side to about 2^1000 keeps the offset's low digits from underflowing.
    const int shift = 1000 - ilogb(fmax(longer_side(a), longer_side(b)));
    const ddouble dx = scaled_difference(a[V4D_X], b[V4D_X], shift);
    const ddouble dy = scaled_difference(a[V4D_Y], b[V4D_Y], shift);
    offset[0] = add(multiply(dx, cosine), negate(multiply(dy, sine)));
    offset[1] = add(multiply(dx, sine), multiply(dy, cosine));
    return shift;
}
