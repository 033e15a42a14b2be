// Conversions between float and the 16-bit floats. They round to nearest, with ties to even.
#pragma once

#include "runtime/portable.h"

#include <stdint.h>
#include <string.h>

V4D_PORTABLE uint32_t v4d_float_bits(float x) {
    uint32_t bits;
    memcpy(&bits, &x, sizeof bits);
    return bits;
}

V4D_PORTABLE float v4d_bits_float(uint32_t bits) {
    float x;
    memcpy(&x, &bits, sizeof x);
    return x;
}

V4D_PORTABLE float v4d_from_bfloat16(uint16_t x) {
    return v4d_bits_float((uint32_t)x << 16);
}

V4D_PORTABLE uint16_t v4d_to_bfloat16(float x) {
    const uint32_t bits = v4d_float_bits(x);
    const uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
    // Rounding could carry a NaN's payload into the exponent and the sign.
    return (uint16_t)(((bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FC00000 : rounded) >> 16);
}

// The difference between the exponent biases of float32 and float16, shifted to float32's exponent.
#define V4D_FLOAT16_REBIAS ((uint32_t)(127 - 15) << 23)

V4D_PORTABLE float v4d_from_float16(uint16_t x) {
    const uint32_t size = x & 0x7FFFU;
    const uint32_t normal = (size << 13) + (size >= 0x7C00 ? 2 : 1) * V4D_FLOAT16_REBIAS;
    const uint32_t subnormal = v4d_float_bits((float)size * 0x1p-24F);
    return v4d_bits_float((size < 0x0400 ? subnormal : normal) | (x & 0x8000U) << 16);
}

V4D_PORTABLE uint16_t v4d_to_float16(float x) {
    const uint32_t size = v4d_float_bits(x) & 0x7FFFFFFF;
    uint32_t result = (size - V4D_FLOAT16_REBIAS + 0xFFF + (size >> 13 & 1)) >> 13;
    if (size < v4d_float_bits(0x1p-14F)) {
        // Floats just above 0.5 have the spacing of float16's subnormals, so adding 0.5 rounds.
        result = v4d_float_bits(v4d_bits_float(size) + 0.5F) - v4d_float_bits(0.5F);
    } else if (size >= v4d_float_bits(0x1p16F)) {
        // A NaN keeps its payload, as it does in the vector conversions.
        result = size > 0x7F800000 ? 0x7E00 | (size >> 13 & 0x3FF) : 0x7C00;
    }
    return (uint16_t)(result | (v4d_float_bits(x) >> 16 & 0x8000));
}
