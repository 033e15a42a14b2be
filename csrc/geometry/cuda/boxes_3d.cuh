// The box type of solids. Its large functions stay out of line, so that each is compiled once and
// every kernel gets the same answer on whether a pair needs hulls.
#pragma once

#include "geometry/cuda/box_set.cuh"

namespace {

#include "geometry/parallelepiped/box_gradients.h"
#include "geometry/parallelepiped/quaternion_box.h"
// NOLINTBEGIN(bugprone-suspicious-include)
#include "geometry/hull/corner_order.c"
#include "geometry/hull/hull.c"
#include "geometry/hull/hull_cut.c"
#include "geometry/hull/hull_gradients.c"
#include "geometry/hull/hull_overlap.c"
// NOLINTEND(bugprone-suspicious-include)

struct alignas(16) Fit : v4d_fitted_box {};

__device__ __noinline__ void read_numbers(Source source, double numbers[V4D_CORNER_NUMBERS]) {
#pragma unroll 1
    for (int i = 0; i < source.format.numbers; i++) {
        numbers[i] = v4d_has_quaternion(source.format) ? source.at(i) : source.at(i / 3, i % 3);
    }
}

__device__ __noinline__ void read_corners(Source source, v4d_corners *corners) {
#pragma unroll 1
    for (int i = 0; i < V4D_CORNERS; i++) {
        corners->at[i] = {source.at(i, 0), source.at(i, 1), source.at(i, 2)};
    }
}

/// A pair's corners, for the hull code. Returns false if they are not finite.
__device__ __noinline__ bool read_pair_corners(Source a, Source b, v4d_corners corners[2]) {
    if (!v4d_has_quaternion(a.format)) {
        read_corners(a, &corners[0]);
        read_corners(b, &corners[1]);
        return true;
    }
    double rows[2][V4D_CORNER_NUMBERS];
    read_numbers(a, rows[0]);
    read_numbers(b, rows[1]);
    v4d_oriented_box oriented[2];
    double numbers[2][V4D_CORNER_NUMBERS];
    const bool finite = v_any(v4d_corners_of_pair(rows, oriented, numbers));
    memcpy(corners, numbers, sizeof numbers);
    return finite;
}

__device__ __noinline__ bool are_identical(Source a, Source b) {
    v4d_corners corners[2];
    return read_pair_corners(a, b, corners) && v4d_same_corners(&corners[0], &corners[1]);
}

/// Sets `numbers` to a box's corners. Those of a box with a quaternion lie around its centre.
__device__ __noinline__ void read_own_corners(Source source, v4d_oriented_box *oriented,
                                              double numbers[V4D_CORNER_NUMBERS]) {
    read_numbers(source, numbers);
    if (v4d_has_quaternion(source.format)) {
        v4d_read_quaternion_box(numbers, oriented);
        v4d_centred_corners(oriented, numbers);
    }
}

/// Adds the gradient of a box's corners to that of its numbers. `by_corner` is overwritten.
__device__ __noinline__ void add_corner_gradient(Source source, v4d_oriented_box *oriented,
                                                 double by_corner[V4D_CORNER_NUMBERS],
                                                 double *sums) {
    if (v4d_has_quaternion(source.format)) {
        v4d_gradient_of_quaternion_box(oriented, by_corner);
    }
    for (int i = 0; i < source.format.numbers; i++) {
        sums[i] += by_corner[i];
    }
}

__device__ double value_in(v4d_overlap_mode mode, double iou, double iof, double volume) {
    return mode == V4D_IOU ? iou : mode == V4D_IOF ? iof : volume;
}

struct Box3d {
    static constexpr int AXES = 3, NUMBERS = V4D_CORNER_NUMBERS;
    static constexpr bool HAS_HULLS = true;
    using Record = Fit;

    static __device__ Bounds<AXES> prepare(Source source, Record *record) {
        return v4d_has_quaternion(source.format) ? prepare_quaternion(source, record)
                                                 : prepare_corners(source, record);
    }

    static __device__ __noinline__ Bounds<AXES> prepare_quaternion(Source source, Record *record) {
        double row[NUMBERS];
        read_numbers(source, row);
        v4d_bounded_fit found;
        v4d_fit_quaternion_box(row, &found);
        *record = {found.box};
        Bounds<AXES> bounds;
        for (int axis = 0; axis < AXES; axis++) {
            bounds.set(axis, found.lower[axis], found.upper[axis], v_any(found.has_volume));
        }
        return bounds;
    }

    static __device__ Bounds<AXES> prepare_corners(Source source, Record *record) {
        v4d_corners corners;
        read_corners(source, &corners);
        v4d_point3 lower = {HUGE_VAL, HUGE_VAL, HUGE_VAL};
        v4d_point3 upper = {-HUGE_VAL, -HUGE_VAL, -HUGE_VAL};
        bool has_volume = true;
        for (const v4d_xyz &c : corners.at) {
            lower = {v_min(lower.x, c.x), v_min(lower.y, c.y), v_min(lower.z, c.z)};
            upper = {v_max(upper.x, c.x), v_max(upper.y, c.y), v_max(upper.z, c.z)};
            has_volume = has_volume && isfinite(c.x) && isfinite(c.y) && isfinite(c.z);
        }
        has_volume = has_volume && lower.x < upper.x && lower.y < upper.y && lower.z < upper.z;
        const v4d_point3 ulps = {ulp_within(lower.x, upper.x, source.dtype),
                                 ulp_within(lower.y, upper.y, source.dtype),
                                 ulp_within(lower.z, upper.z, source.dtype)};
        const bool valid = has_volume && fit(corners, ulps, record);
        Bounds<AXES> bounds;
        bounds.set(0, lower.x, upper.x, valid);
        bounds.set(1, lower.y, upper.y, valid);
        bounds.set(2, lower.z, upper.z, valid);
        return bounds;
    }

    static __device__ Overlap measure(Box<Record> a, Box<Record> b, v4d_overlap_mode mode) {
        const v4d_fitted_overlap found = overlap_of_fits(a.record, b.record);
        if (v_any(found.needs_hulls)) {
            return {0, 0, 0, true};
        }
        const double value = value_in(mode, found.iou, found.iof, found.volume);
        const bool same = v_any(found.concentric) && value != 1 && mode != V4D_INTERSECTION &&
                          are_identical(a.source, b.source);
        return {same ? 1 : value, found.volume, found.ios, false};
    }

    static __device__ __noinline__ Overlap measure_hulls(Box<Record> a, Box<Record> b,
                                                         v4d_overlap_mode mode) {
        V4D_BULKY v4d_corners corners[2];
        if (!read_pair_corners(a.source, b.source, corners)) {
            return {};
        }
        const v4d_overlap found = v4d_hull_overlap(&corners[0], &corners[1]);
        return {value_in(mode, found.iou, found.iof, found.volume), found.volume, 0, false};
    }

    static __device__ __noinline__ void differentiate(Box<Record> a, Box<Record> b,
                                                      v4d_overlap_mode mode, double ios,
                                                      double grad_result,
                                                      double gradients[2][NUMBERS]) {
        v4d_affine_gradient by_affine[2];
        v4d_differentiate_fits(a.record, b.record, ios, mode, grad_result, by_affine);
#pragma unroll 1
        for (int i = 0; i < 2; i++) {
            double numbers[NUMBERS];
            const Box<Record> &box = i ? b : a;
            v4d_oriented_box oriented;
            read_own_corners(box.source, &oriented, numbers);
            Fit fitted = *box.record;
            fitted.anchor = v4d_has_quaternion(box.source.format) ? v4d_point3{} : fitted.anchor;
            v4d_gradient_of_fit(&fitted, &by_affine[i], numbers);
            add_corner_gradient(box.source, &oriented, numbers, gradients[i]);
        }
    }

    static __device__ __noinline__ void differentiate_hulls(Box<Record> a, Box<Record> b,
                                                            v4d_overlap_mode mode,
                                                            double grad_result,
                                                            double gradients[2][NUMBERS]) {
        V4D_BULKY v4d_corners corners[2];
        V4D_BULKY v4d_hull_gradients hulls;
        if (read_pair_corners(a.source, b.source, corners) &&
            v4d_differentiate_hulls(&corners[0], &corners[1], mode, &hulls)) {
            const v4d_mode_derivatives by = v4d_differentiate_mode(
                mode, {hulls.ios, hulls.ratio, hulls.smaller_volume, hulls.smaller == 0},
                grad_result);
#pragma unroll 1
            for (int i = 0; i < 2; i++) {
                const Source &source = (i ? b : a).source;
                double numbers[NUMBERS];
                v4d_oriented_box oriented;
                read_own_corners(source, &oriented, numbers);
                memset(numbers, 0, sizeof numbers);
                v4d_add_hull_gradient(&hulls, i, by.intersection,
                                      i == hulls.smaller ? by.smaller : by.larger, numbers);
                add_corner_gradient(source, &oriented, numbers, gradients[i]);
            }
        }
    }

  private:
    static __device__ __noinline__ v4d_fitted_overlap overlap_of_fits(const Fit *a, const Fit *b) {
        return v4d_overlap_fitted_boxes(a, b);
    }

    static __device__ double ulp_within(double lower, double upper, v4d_dtype dtype) {
        const long long exponent = __double_as_longlong(v_max(-lower, upper)) & 0x7FF0000000000000;
        return __longlong_as_double(exponent) * v4d_corner_epsilon(dtype == V4D_FLOAT64);
    }

    /// Fits with PyTorch3D's corner order, or else with the detected one. False if the box is flat.
    static __device__ bool fit(const v4d_corners &corners, v4d_point3 ulps, v4d_fitted_box *box) {
        int order[V4D_CORNERS] = {0, 1, 3, 2, 4, 5, 7, 6};
#pragma unroll 1
        for (bool again = false;; again = true) {
            v4d_point3 ordered[V4D_CORNERS];
            for (int i = 0; i < V4D_CORNERS; i++) {
                const v4d_xyz corner = corners.at[order[i]];
                ordered[i] = {corner.x, corner.y, corner.z};
            }
            const v4d_fit found = v4d_fit_box(ordered, ulps);
            if (again || found.box.distortion != V4D_NO_FIT) {
                *box = found.box;
                return !v_any(found.flat);
            }
            v4d_find_corner_order(&corners, order);
        }
    }
};

} // namespace
