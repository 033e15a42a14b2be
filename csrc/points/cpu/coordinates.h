// Reads points, and measures the distances between them.
#pragma once

#include "points/clouds.h"
#include "simd/cpu/real.h"

/// Copies x, y and z of `count` rows from row `first` on, each to an array of its own.
// NOLINTBEGIN(*.NullPointerArithm): only an empty cloud has no data.
V4D_INLINE void read_points(const v4d_view *cloud, int64_t first, int64_t count,
                            real *const axes[3]) {
    const int64_t stride = cloud->strides[0];
    const int64_t step = cloud->strides[1];
    for (int64_t i = 0; cloud->dtype == V4D_FLOAT32 && i < count; i++) {
        const char *row = cloud->data + (first + i) * stride;
        const float xyz[] = {*(const float *)row, *(const float *)(row + step),
                             *(const float *)(row + 2 * step)};
        axes[0][i] = xyz[0];
        axes[1][i] = xyz[1];
        axes[2][i] = xyz[2];
    }
    for (int64_t i = 0; cloud->dtype != V4D_FLOAT32 && i < count; i++) {
        for (int axis = 0; axis < 3; axis++) {
            const char *number = cloud->data + (first + i) * stride + axis * step;
            axes[axis][i] = (real)v4d_read_float(number, cloud->dtype);
        }
    }
}
// NOLINTEND(*.NullPointerArithm)

/// (x * x + y * y) + z * z, with every step rounded. It has the same bits on every machine, and
/// never decreases as a difference grows, so the distance to a box is a true bound for its points.
V4D_INLINE vreal squared_length(vreal x, vreal y, vreal z) {
    return v_rounded_product(x, x) + v_rounded_product(y, y) + v_rounded_product(z, z);
}

/// How far the interval [low, high] is from [other_low, other_high], or 0 if they meet.
V4D_INLINE vreal gap_between(vreal low, vreal high, vreal other_low, vreal other_high) {
    return v_max(v_max(low - other_high, other_low - high), v_splat(0));
}

V4D_INLINE vint v_splat_index(int64_t index) {
    return (lane_int)index + (vint){0};
}

V4D_INLINE vint v_select_index(vmask first, vint a, vint b) {
    return (vint)v_select(first, (vreal)a, (vreal)b);
}
