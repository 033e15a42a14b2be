// Bilinear sampling of a map that is zero outside its bounds, and the sample's derivatives.
#pragma once

#include "simd/lanes.h"

/// A sample's taps are the four pixels around it: top left, top right, bottom left, bottom right.
enum { V4D_TAPS = 4 };

/// A sample's position along one axis.
typedef struct v4d_position {
    vreal pixel;    ///< the position, rounded down
    vreal fraction; ///< the position minus `pixel`
    vmask inside;   ///< -1 < position < size, so false for NaN
} v4d_position;

/// Finds the position location * size - 0.5 as double arithmetic would. In float, the fraction
/// comes from the unrounded product. Otherwise it would lose as many digits as `size` has, and a
/// sample just before a grid line would get the derivative from the other side of that line.
V4D_INLINE v4d_position v4d_locate(vreal location, vreal size) {
    const vreal zero = v_splat(0);
    const bool single = sizeof(real) == 4;
    vreal position = v_fma(location, size, zero) - (real)0.5;
    vreal nearest = v_round(position);
    vreal offset = single ? v_fma(location, size, (real)-0.5 - nearest) : position - nearest;
    vreal back = v_select(offset < 0, v_splat(1), zero);
    vreal pixel = nearest - back;
    vmask past_start = single ? v_fma(location, size, v_splat((real)0.5)) > 0 : position > -1;
    return (v4d_position){pixel, offset + back, past_start & (pixel < size)};
}

/// Finds the position pixel + offset. The sum is never rounded, so the fraction loses no digits.
V4D_INLINE v4d_position v4d_locate_offset(vreal pixel, vreal offset, vreal size) {
    vreal nearest = v_round(offset);
    vreal whole = nearest - v_select(offset < nearest, v_splat(1), v_splat(0));
    return (v4d_position){pixel + whole, offset - whole,
                          (offset > -1 - pixel) & (pixel + whole < size)};
}

V4D_INLINE void v4d_taps_on_map(v4d_position x, v4d_position y, vreal width, vreal height,
                                vmask on_map[V4D_TAPS]) {
    vmask inside = x.inside & y.inside;
    vmask top = inside & (y.pixel >= 0);
    vmask bottom = inside & (y.pixel + 1 < height);
    vmask left = x.pixel >= 0;
    vmask right = x.pixel + 1 < width;
    on_map[0] = top & left;
    on_map[1] = top & right;
    on_map[2] = bottom & left;
    on_map[3] = bottom & right;
}

V4D_INLINE void v4d_tap_weights(vreal x, vreal y, vreal scale, vreal weights[V4D_TAPS]) {
    vreal top = scale * (1 - y);
    vreal bottom = scale * y;
    weights[0] = top * (1 - x);
    weights[1] = top * x;
    weights[2] = bottom * (1 - x);
    weights[3] = bottom * x;
}

typedef struct v4d_interpolation {
    vreal value, d_dx, d_dy;
} v4d_interpolation;

/// The sample at fractions x and y, and its derivatives with respect to x and y, in pixels.
V4D_INLINE v4d_interpolation v4d_interpolate(const vreal taps[V4D_TAPS], vreal x, vreal y) {
    vreal top = (1 - x) * taps[0] + x * taps[1];
    vreal bottom = (1 - x) * taps[2] + x * taps[3];
    return (v4d_interpolation){
        .value = (1 - y) * top + y * bottom,
        .d_dx = (1 - y) * (taps[1] - taps[0]) + y * (taps[3] - taps[2]),
        .d_dy = bottom - top,
    };
}
