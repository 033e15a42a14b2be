// Points and directions in space, one per lane.
#pragma once

#include "simd/lanes.h"

typedef struct v4d_point3 {
    vreal x, y, z;
} v4d_point3;

V4D_INLINE v4d_point3 v4d_add(v4d_point3 a, v4d_point3 b) {
    return (v4d_point3){a.x + b.x, a.y + b.y, a.z + b.z};
}

V4D_INLINE v4d_point3 v4d_subtract(v4d_point3 a, v4d_point3 b) {
    return (v4d_point3){a.x - b.x, a.y - b.y, a.z - b.z};
}

V4D_INLINE v4d_point3 v4d_scale(v4d_point3 a, vreal factor) {
    return (v4d_point3){a.x * factor, a.y * factor, a.z * factor};
}

V4D_INLINE vreal v4d_dot(v4d_point3 a, v4d_point3 b) {
    return a.x * b.x + a.y * b.y + a.z * b.z;
}

V4D_INLINE v4d_point3 v4d_cross(v4d_point3 a, v4d_point3 b) {
    return (v4d_point3){a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
}

V4D_INLINE v4d_point3 v4d_magnitudes(v4d_point3 a) {
    return (v4d_point3){v_abs(a.x), v_abs(a.y), v_abs(a.z)};
}

V4D_INLINE vreal v4d_largest_magnitude(v4d_point3 a) {
    return v_max(v_max(v_abs(a.x), v_abs(a.y)), v_abs(a.z));
}

V4D_INLINE v4d_point3 v4d_choose(vmask first, v4d_point3 a, v4d_point3 b) {
    return (v4d_point3){v_select(first, a.x, b.x), v_select(first, a.y, b.y),
                        v_select(first, a.z, b.z)};
}
