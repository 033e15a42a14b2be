// Where a needle lies across another depends on the last bits of a sine, times its length. So the
// offset between their centres is turned in twice double's precision, and each axis is then scaled
// by a power of two that makes one box about square.
#include "math/rectangle_fields.h"

#include <math.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

/// The unevaluated sum of two doubles: about 32 digits.
typedef struct twofold {
    double high, low;
} twofold;

static V4D_SCALAR twofold exact_sum(double a, double b) {
    double high = a + b;
    double part_of_b = high - a;
    return (twofold){high, (a - (high - part_of_b)) + (b - part_of_b)};
}

static V4D_SCALAR twofold add(twofold a, twofold b) {
    twofold sum = exact_sum(a.high, b.high);
    return exact_sum(sum.high, sum.low + (a.low + b.low));
}

static V4D_SCALAR twofold negate(twofold a) {
    return (twofold){-a.high, -a.low};
}

static V4D_SCALAR twofold multiply(twofold a, twofold b) {
    // The compiler must not fuse the product into the sums that rely on its rounding.
#ifdef __CUDACC__
    double high = __dmul_rn(a.high, b.high);
#else
    volatile double high = a.high * b.high;
#endif
    return exact_sum(high, fma(a.high, b.high, -high) + (a.high * b.low + a.low * b.high));
}

static V4D_SCALAR twofold divide(twofold a, double b) {
    double high = a.high / b;
    return exact_sum(high, (fma(-high, b, a.high) + a.low) / b);
}

#define RADIANS_PER_DEGREE ((twofold){0x1.1df46a2529d39p-6, 0x1.5c1d8becdd291p-62})

/// Taylor series, for up to 45 degrees.
static V4D_SCALAR void twofold_sincos(double degrees, twofold *sine, twofold *cosine) {
    const twofold one = {1, 0};
    twofold x = multiply((twofold){degrees, 0}, RADIANS_PER_DEGREE);
    twofold minus_square = negate(multiply(x, x));
    twofold odd = one;
    twofold even = one;
    for (int n = 26; n > 0; n -= 2) {
        odd = add(one, divide(multiply(odd, minus_square), n * (n + 1)));
        even = add(one, divide(multiply(even, minus_square), n * (n - 1)));
    }
    *sine = multiply(x, odd);
    // On the diagonal, needles of any aspect ratio can lie exactly along one another.
    *cosine = degrees == 45 ? *sine : even;
}

/// The sine and cosine of the angle from a to b, each accurate relative to its own size.
static V4D_SCALAR void relative_turn(double a, double b, double *sine, double *cosine) {
    twofold turn = exact_sum(b, -a);
    *sine = sin(turn.high * RADIANS_PER_DEGREE.high);
    double to_quarter = (90 - fabs(turn.high)) - (turn.high < 0 ? -turn.low : turn.low);
    *cosine = turn.high == 0 ? 1 : sin(to_quarter * RADIANS_PER_DEGREE.high);
}

/// side * factor * 2^exponent, with no overflow or underflow on the way.
static V4D_SCALAR double scaled_product(double side, double factor, int exponent) {
    int side_exponent = 0;
    double mantissa = frexp(side, &side_exponent);
    return ldexp(mantissa * factor, side_exponent + exponent);
}

/// b - a, times 2^exponent.
static V4D_SCALAR twofold scaled_difference(double a, double b, int exponent) {
    // Shrinking comes first and growing last, so neither overflows unless the result does.
    int before = exponent < 0 ? -1 : 0;
    twofold difference = exact_sum(ldexp(b, before), -ldexp(a, before));
    return (twofold){ldexp(difference.high, exponent - before),
                     ldexp(difference.low, exponent - before)};
}

static V4D_SCALAR void pose_in_first(const double a[], const double b[],
                                     double pose[V4D_POSE_FIELDS]) {
    int shift_x = -ilogb(a[V4D_WIDTH]);
    int shift_y = -ilogb(a[V4D_HEIGHT]);
    pose[V4D_HALF_X] = ldexp(a[V4D_WIDTH], shift_x);
    pose[V4D_HALF_Y] = ldexp(a[V4D_HEIGHT], shift_y);
    pose[V4D_FIRST_AREA] = pose[V4D_HALF_X] * pose[V4D_HALF_Y];
    int height_exponent = 0;
    double height = frexp(b[V4D_HEIGHT], &height_exponent);
    pose[V4D_SECOND_AREA] =
        scaled_product(b[V4D_WIDTH], height, height_exponent + shift_x + shift_y);

    twofold sine;
    twofold cosine;
    twofold_sincos(a[V4D_DEGREES], &sine, &cosine);
    // The offset is turned at a scale where the longest side is about 2^1000: room for its digits.
    int shift =
        1000 - ilogb(fmax(fmax(a[V4D_WIDTH], a[V4D_HEIGHT]), fmax(b[V4D_WIDTH], b[V4D_HEIGHT])));
    twofold dx = scaled_difference(a[V4D_X], b[V4D_X], shift);
    twofold dy = scaled_difference(a[V4D_Y], b[V4D_Y], shift);
    double along = add(multiply(dx, cosine), negate(multiply(dy, sine))).high;
    double across = add(multiply(dx, sine), multiply(dy, cosine)).high;
    pose[V4D_CENTRE_X] = ldexp(along, shift_x - shift + 1);
    pose[V4D_CENTRE_Y] = ldexp(across, shift_y - shift + 1);

    double turn_sine = 0;
    double turn_cosine = 0;
    relative_turn(a[V4D_DEGREES], b[V4D_DEGREES], &turn_sine, &turn_cosine);
    pose[V4D_U_X] = scaled_product(b[V4D_WIDTH], turn_cosine, shift_x);
    pose[V4D_U_Y] = scaled_product(b[V4D_WIDTH], -turn_sine, shift_y);
    pose[V4D_V_X] = scaled_product(b[V4D_HEIGHT], turn_sine, shift_x);
    pose[V4D_V_Y] = scaled_product(b[V4D_HEIGHT], turn_cosine, shift_y);
}

/// Cuts the rectangle down to where the other box is, so that a shared area is accurate relative to
/// that box too. The areas stay those of the whole boxes.
static V4D_SCALAR void crop(double pose[V4D_POSE_FIELDS], int axis) {
    const double reach = 2 * (fabs(pose[V4D_U_X + axis]) + fabs(pose[V4D_V_X + axis]));
    const double low = fmax(-pose[V4D_HALF_X + axis] - pose[V4D_CENTRE_X + axis], -reach);
    const double high = fmin(pose[V4D_HALF_X + axis] - pose[V4D_CENTRE_X + axis], reach);
    if (reach < 0.5 && low < high) {
        pose[V4D_HALF_X + axis] = 0.5 * (high - low);
        pose[V4D_CENTRE_X + axis] = -0.5 * (high + low);
        const int scaled[] = {V4D_HALF_X + axis, V4D_CENTRE_X + axis, V4D_U_X + axis,
                              V4D_V_X + axis,    V4D_FIRST_AREA,      V4D_SECOND_AREA};
        for (int i = 0; i < 6; i++) {
            pose[scaled[i]] = ldexp(pose[scaled[i]], -ilogb(reach));
        }
    }
}

static V4D_SCALAR double longer_side(const double box[]) {
    return fmax(box[V4D_WIDTH], box[V4D_HEIGHT]);
}

static V4D_SCALAR int aspect_bits(const double box[]) {
    return abs(ilogb(box[V4D_WIDTH]) - ilogb(box[V4D_HEIGHT]));
}

V4D_SCALAR void v4d_extreme_rectangle_pose(const double a[V4D_RECTANGLE_FIELDS],
                                           const double b[V4D_RECTANGLE_FIELDS], v4d_pose_use use,
                                           double pose[V4D_POSE_FIELDS]) {
    bool swap = use != V4D_POSE_IN_FIRST && longer_side(b) > longer_side(a);
    // A needle keeps its width only in its own frame.
    if (use == V4D_POSE_FOR_SHARE && abs(aspect_bits(a) - aspect_bits(b)) > 8) {
        swap = aspect_bits(b) > aspect_bits(a);
    }
    pose_in_first(swap ? b : a, swap ? a : b, pose);
    // A box that reaches this far from the other shares next to nothing of its area with it.
    for (int field = 0; field < V4D_POSE_FIELDS; field++) {
        if (!(fabs(pose[field]) < 1e60)) {
            memset(pose, 0, V4D_POSE_FIELDS * sizeof(double));
            pose[V4D_HALF_X] = pose[V4D_HALF_Y] = pose[V4D_FIRST_AREA] = 1;
            pose[V4D_CENTRE_X] = 2;
        }
    }
    for (int axis = 0; use == V4D_POSE_FOR_SHARE && axis < 2; axis++) {
        crop(pose, axis);
    }
}
