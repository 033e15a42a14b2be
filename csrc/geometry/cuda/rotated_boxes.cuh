// The box types of rotated boxes and of upright ones.
#pragma once

#include "geometry/cuda/box_set.cuh"

#include <stdlib.h>

namespace {

// NOLINTBEGIN(bugprone-suspicious-include)
#include "geometry/rectangle/extreme_overlap.c"
#include "geometry/rectangle/extreme_rectangles.c"
#include "geometry/rectangle/extreme_upright.c"
#include "geometry/rectangle/radians.c"
// NOLINTEND(bugprone-suspicious-include)
#include "geometry/rectangle/footprint.h"
#include "geometry/rectangle/rectangle_gradients.h"

struct alignas(16) Rectangle {
    double fields[V4D_RECTANGLE_FIELDS];
};

struct UprightRecord : Rectangle {
    double z, z_size;
};

struct Pose {
    double fields[V4D_POSE_FIELDS];
};

__device__ v4d_footprint read_footprint(const Source &source) {
    const v4d_box_format &format = source.format;
    v4d_footprint box{};
#pragma unroll
    for (int field = 0; field < V4D_RECTANGLE_NUMBERS; field++) {
        box.rectangle[field] = source.at(format.columns[field]);
    }
    if (v4d_has_vertical(format)) {
        box.z = source.at(format.columns[V4D_COLUMN_Z]);
        box.z_size = source.at(format.columns[V4D_COLUMN_Z_SIZE]);
    }
    v4d_read_footprint(format, &box);
    return box;
}

/// The footprints of a pair, for the code for extreme pairs. That code stays out of line, so that
/// it doesn't slow the others.
__device__ __noinline__ void read_exactly(Box<Rectangle> a, Box<Rectangle> b,
                                          v4d_upright_pair *pair) {
#pragma unroll 1
    for (int i = 0; i < 2; i++) {
        double *exact = pair->footprints[i];
        memcpy(exact, (i ? b : a).record->fields, sizeof(Rectangle));
        exact[V4D_DEGREES_LOST] =
            v4d_degrees_lost(read_footprint((i ? b : a).source).radians, exact[V4D_DEGREES]);
    }
}

__device__ __noinline__ Pose extreme_pose(Box<Rectangle> a, Box<Rectangle> b) {
    v4d_upright_pair pair;
    read_exactly(a, b, &pair);
    Pose pose;
    v4d_extreme_rectangle_pose(pair.footprints[0], pair.footprints[1], pose.fields);
    return pose;
}

/// `vertical` is NULL for rotated boxes, here and below.
__device__ __noinline__ double extreme_overlap(Box<Rectangle> a, Box<Rectangle> b,
                                               const v4d_vertical *vertical,
                                               v4d_overlap_mode mode) {
    v4d_upright_pair pair;
    read_exactly(a, b, &pair);
    if (!vertical) {
        return v4d_extreme_rectangle_overlap(pair.footprints[0], pair.footprints[1], mode);
    }
    memcpy(pair.heights, vertical->sizes, sizeof pair.heights);
    pair.shared_height = v4d_shared_height(vertical);
    return v4d_extreme_upright_overlap(&pair, mode);
}

__device__ __noinline__ v4d_upright_gradients extreme_gradients(Box<Rectangle> a, Box<Rectangle> b,
                                                                const v4d_vertical *vertical,
                                                                v4d_overlap_mode mode,
                                                                double grad_result) {
    v4d_upright_pair pair;
    read_exactly(a, b, &pair);
    v4d_upright_gradients found{};
    if (vertical) {
        memcpy(pair.heights, vertical->sizes, sizeof pair.heights);
        pair.shared_height = v4d_shared_height(vertical);
        v4d_extreme_upright_gradients(&pair, mode, grad_result, &found);
    } else {
        v4d_extreme_rectangle_gradients(pair.footprints[0], pair.footprints[1], mode, grad_result,
                                        found.footprints);
    }
    return found;
}

__device__ Pose ordinary_pose(const Rectangle &a, const Rectangle &b) {
    Pose pose;
    v4d_rectangle_pose(a.fields, b.fields, pose.fields);
    return pose;
}

__device__ v4d_ratios ratios_of(const Pose &pose) {
    const double area = v4d_parallelogram_overlap(
        v4d_pose_parallelogram(pose.fields), {pose.fields[V4D_HALF_X], pose.fields[V4D_HALF_Y]});
    return v4d_pose_ratios(pose.fields, area);
}

__device__ __forceinline__ v4d_upright_gradients
ordinary_gradients(const Rectangle &a, const Rectangle &b, const v4d_vertical *vertical,
                   v4d_overlap_mode mode, double ios, double grad_result) {
    const bool swap = v4d_is_smaller(b.fields, a.fields);
    const Rectangle smaller = swap ? b : a;
    const Rectangle larger = swap ? a : b;
    v4d_affine_gradient by_affine[2];
    v4d_height_derivatives heights{};
    v4d_differentiate_pose(ordinary_pose(smaller, larger).fields,
                           {ios, 0, smaller.fields[V4D_AREA], !swap}, mode, grad_result, vertical,
                           &heights, by_affine);
    v4d_upright_gradients found{{}, heights.shared, {heights.own[0], heights.own[1]}, heights.unit};
    v4d_rectangle_gradient(a.fields, &by_affine[0], found.footprints[0]);
    v4d_rectangle_gradient(b.fields, &by_affine[1], found.footprints[1]);
    return found;
}

__device__ __forceinline__ void differentiate_footprints(Box<Rectangle> a, Box<Rectangle> b,
                                                         const v4d_vertical *vertical,
                                                         v4d_overlap_mode mode, double ios,
                                                         double grad_result,
                                                         double gradients[2][V4D_COLUMNS]) {
    const v4d_upright_gradients found =
        ios == V4D_EXTREME_PAIR
            ? extreme_gradients(a, b, vertical, mode, grad_result)
            : ordinary_gradients(*a.record, *b.record, vertical, mode, ios, grad_result);
#pragma unroll
    for (int i = 0; i < 2; i++) {
        double gradient[V4D_COLUMNS] = {};
        memcpy(gradient, found.footprints[i], sizeof found.footprints[i]);
        if (vertical) {
            const v4d_height_derivatives heights{
                found.shared, {found.own[0], found.own[1]}, found.unit};
            v4d_gradient_of_heights(vertical, &heights, i, &gradient[V4D_COLUMN_Z],
                                    &gradient[V4D_COLUMN_Z_SIZE]);
        }
        const Source &source = (i ? b : a).source;
        const v4d_footprint given = read_footprint(source);
        double row[V4D_COLUMNS] = {};
        v4d_gradient_of_row(source.format, &given, gradient, row);
        add_numbers<V4D_COLUMNS>(gradients[i], row);
    }
}

/// Fills in the record and the first two axes of the bounds. Returns whether the box isn't empty.
template <int AXES>
__device__ bool prepare_footprint(v4d_footprint &box, Rectangle *record, Bounds<AXES> &bounds) {
    double *fields = box.rectangle;
    const bool valid = v_any(v4d_normalise_rectangle(fields) & box.allowed);
    memcpy(record->fields, fields, sizeof(Rectangle));
    for (int axis = 0; axis < 2; axis++) {
        const double radius = v4d_rectangle_radius(fields, axis);
        bounds.set(axis, fields[V4D_X + axis] - radius, fields[V4D_X + axis] + radius, valid);
    }
    return valid;
}

struct RotatedBox {
    static constexpr int AXES = 2, NUMBERS = V4D_COLUMNS;
    static constexpr bool HAS_HULLS = false;
    using Record = Rectangle;

    static __device__ Bounds<AXES> prepare(Source source, Record *record) {
        v4d_footprint box = read_footprint(source);
        Bounds<AXES> bounds;
        prepare_footprint(box, record, bounds);
        return bounds;
    }

    static __device__ Overlap measure(Box<Record> a, Box<Record> b, v4d_overlap_mode mode) {
        const Rectangle first = *a.record;
        const Rectangle second = *b.record;
        const bool ordinary = v_any(v4d_ordinary_for_ios(first.fields, second.fields));
        if (!ordinary && mode != V4D_IOU) {
            return {extreme_overlap(a, b, nullptr, mode), 0, V4D_EXTREME_PAIR, false};
        }
        const v4d_ratios ratios = ratios_of(v_any(v4d_ordinary_for_iou(first.fields, second.fields))
                                                ? ordinary_pose(first, second)
                                                : extreme_pose(a, b));
        const double value = mode == V4D_IOU ? ratios.iou
                                             : v4d_convert_ios(a.record->fields, b.record->fields,
                                                               ratios.ios, mode == V4D_IOF);
        return {value, 0, ordinary ? ratios.ios : V4D_EXTREME_PAIR, false};
    }

    static __device__ void differentiate(Box<Record> a, Box<Record> b, v4d_overlap_mode mode,
                                         double ios, double grad_result,
                                         double gradients[2][NUMBERS]) {
        differentiate_footprints(a, b, nullptr, mode, ios, grad_result, gradients);
    }
};

/// The `ios` of its Overlap is that of the footprints.
struct UprightBox {
    static constexpr int AXES = 3, NUMBERS = V4D_COLUMNS;
    static constexpr bool HAS_HULLS = false;
    using Record = UprightRecord;

    static __device__ Bounds<AXES> prepare(Source source, Record *record) {
        v4d_footprint box = read_footprint(source);
        Bounds<AXES> bounds;
        const bool valid = prepare_footprint(box, record, bounds);
        record->z = box.z;
        record->z_size = box.z_size;
        const double below = v4d_fraction_below(source.format);
        const double margin = v4d_bounds_margin(box.z, box.z_size);
        bounds.set(2, box.z - (below * box.z_size + margin),
                   box.z + ((1 - below) * box.z_size + margin), valid);
        return bounds;
    }

    static __device__ Overlap measure(Box<Record> a, Box<Record> b, v4d_overlap_mode mode) {
        const v4d_vertical vertical = vertical_of(a, b);
        if (v4d_shared_height(&vertical) == 0) {
            return {};
        }
        const Rectangle first = footprint_of(a).record[0];
        const Rectangle second = footprint_of(b).record[0];
        if (!v_any(v4d_ordinary_for_ios(first.fields, second.fields) &
                   v4d_heights_are_ordinary(&vertical))) {
            // With a copy, the original can stay in registers.
            const v4d_vertical copy = vertical;
            return {extreme_overlap(footprint_of(a), footprint_of(b), &copy, mode), 0,
                    V4D_EXTREME_PAIR, false};
        }
        const double ios = ratios_of(ordinary_pose(first, second)).ios;
        const double areas[2] = {first.fields[V4D_AREA], second.fields[V4D_AREA]};
        return {v4d_upright_result(mode, &vertical, areas, ios), 0, ios, false};
    }

    static __device__ void differentiate(Box<Record> a, Box<Record> b, v4d_overlap_mode mode,
                                         double ios, double grad_result,
                                         double gradients[2][NUMBERS]) {
        const v4d_vertical vertical = vertical_of(a, b);
        differentiate_footprints(footprint_of(a), footprint_of(b), &vertical, mode, ios,
                                 grad_result, gradients);
    }

  private:
    static __device__ Box<Rectangle> footprint_of(const Box<Record> &box) {
        return {box.record, box.source};
    }

    static __device__ v4d_vertical vertical_of(const Box<Record> &a, const Box<Record> &b) {
        const double z[2] = {a.record->z, b.record->z};
        const double sizes[2] = {a.record->z_size, b.record->z_size};
        return v4d_vertical_of(z, sizes, v4d_fraction_below(a.source.format));
    }
};

} // namespace
