// The box type of rotated boxes.
#pragma once

#include "geometry/cuda/box_set.cuh"

#include <stdlib.h>

namespace {

// NOLINTBEGIN(bugprone-suspicious-include)
#include "geometry/rectangle/extreme_overlap.c"
#include "geometry/rectangle/extreme_rectangles.c"
// NOLINTEND(bugprone-suspicious-include)
#include "geometry/rectangle/rectangle_gradients.h"

struct alignas(16) Rectangle {
    double fields[V4D_RECTANGLE_FIELDS];
};

struct Pose {
    double fields[V4D_POSE_FIELDS];
};

struct Gradients {
    double of[2][V4D_RECTANGLE_NUMBERS];
};

__device__ void read_rectangle(Source source, double *box) {
    for (int field = 0; field <= V4D_DEGREES; field++) {
        box[field] = source.at(field);
    }
    if (fabs(box[V4D_DEGREES]) > V4D_LARGEST_ANGLE) {
        box[V4D_DEGREES] = fmod(box[V4D_DEGREES], 360.0);
    }
}

// The code for extreme pairs stays out of line, so that it doesn't slow the others.
__device__ __noinline__ Pose extreme_pose(const Rectangle *a, const Rectangle *b) {
    Pose pose;
    v4d_extreme_rectangle_pose(a->fields, b->fields, pose.fields);
    return pose;
}

__device__ __noinline__ double extreme_overlap(const Rectangle *a, const Rectangle *b,
                                               v4d_overlap_mode mode) {
    return v4d_extreme_rectangle_overlap(a->fields, b->fields, mode);
}

__device__ __noinline__ Gradients extreme_gradients(const Rectangle *a, const Rectangle *b,
                                                    v4d_overlap_mode mode, double grad_result) {
    Gradients gradients;
    v4d_extreme_rectangle_gradients(a->fields, b->fields, mode, grad_result, gradients.of);
    return gradients;
}

__device__ Pose ordinary_pose(const Rectangle &a, const Rectangle &b) {
    Pose pose;
    v4d_rectangle_pose(a.fields, b.fields, pose.fields);
    return pose;
}

__device__ Gradients ordinary_gradients(const Rectangle &a, const Rectangle &b,
                                        v4d_overlap_mode mode, double ios, double grad_result) {
    const bool swap = v4d_is_smaller(b.fields, a.fields);
    const Rectangle smaller = swap ? b : a;
    const Rectangle larger = swap ? a : b;
    v4d_affine_gradient by_affine[2];
    v4d_differentiate_pose(ordinary_pose(smaller, larger).fields,
                           {ios, 0, smaller.fields[V4D_AREA], !swap}, mode, grad_result, by_affine);
    Gradients gradients;
    v4d_rectangle_gradient(a.fields, &by_affine[0], gradients.of[0]);
    v4d_rectangle_gradient(b.fields, &by_affine[1], gradients.of[1]);
    return gradients;
}

struct RotatedBox {
    static constexpr int AXES = 2, NUMBERS = V4D_RECTANGLE_NUMBERS;
    static constexpr bool HAS_HULLS = false;
    using Record = Rectangle;

    static __device__ Bounds<AXES> prepare(Source source, Record *record) {
        Rectangle box;
        read_rectangle(source, box.fields);
        const bool valid = v_any(v4d_normalise_rectangle(box.fields));
        *record = box;
        Bounds<AXES> bounds;
        for (int axis = 0; axis < AXES; axis++) {
            const double radius = v4d_rectangle_radius(box.fields, axis);
            bounds.set(axis, box.fields[V4D_X + axis] - radius, box.fields[V4D_X + axis] + radius,
                       valid);
        }
        return bounds;
    }

    static __device__ Overlap measure(Box<Record> a, Box<Record> b, v4d_overlap_mode mode) {
        const Rectangle first = *a.record;
        const Rectangle second = *b.record;
        const bool ordinary = v_any(v4d_ordinary_for_ios(first.fields, second.fields));
        if (!ordinary && mode != V4D_IOU) {
            return {extreme_overlap(a.record, b.record, mode), 0, V4D_EXTREME_PAIR, false};
        }
        const Pose pose = v_any(v4d_ordinary_for_iou(first.fields, second.fields))
                              ? ordinary_pose(first, second)
                              : extreme_pose(a.record, b.record);
        const double area =
            v4d_parallelogram_overlap(v4d_pose_parallelogram(pose.fields),
                                      {pose.fields[V4D_HALF_X], pose.fields[V4D_HALF_Y]});
        const v4d_ratios ratios = v4d_pose_ratios(pose.fields, area);
        const double value = mode == V4D_IOU ? ratios.iou
                                             : v4d_convert_ios(a.record->fields, b.record->fields,
                                                               ratios.ios, mode == V4D_IOF);
        return {value, 0, ordinary ? ratios.ios : V4D_EXTREME_PAIR, false};
    }

    static __device__ void differentiate(Box<Record> a, Box<Record> b, v4d_overlap_mode mode,
                                         double ios, double grad_result,
                                         double gradients[2][NUMBERS]) {
        Gradients found = ios == V4D_EXTREME_PAIR
                              ? extreme_gradients(a.record, b.record, mode, grad_result)
                              : ordinary_gradients(*a.record, *b.record, mode, ios, grad_result);
        add_gradient(a.source, found.of[0], gradients[0]);
        add_gradient(b.source, found.of[1], gradients[1]);
    }

    static __device__ double add_distance(Box<Record> a, Box<Record> b,
                                          double gradients[2][NUMBERS]) {
        v4d_bounded_rectangle boxes[2];
        for (int i = 0; i < 2; i++) {
            read_rectangle(i ? b.source : a.source, boxes[i].given);
            v4d_bound_rectangle(&boxes[i]);
        }
        const v4d_penalty penalty = v4d_distance_penalty(AXES, boxes[0].extents, boxes[1].extents);
        for (int i = 0; i < 2 && gradients && v_any(penalty.defined); i++) {
            double gradient[NUMBERS] = {};
            v4d_gradient_of_bounds(&boxes[i], penalty.grads[i], penalty.magnification, gradient);
            add_numbers<NUMBERS>(gradients[i], gradient);
        }
        return penalty.value;
    }

  private:
    static __device__ void add_gradient(Source source, double *gradient, double *sum) {
        double given[NUMBERS];
        read_rectangle(source, given);
        v4d_denormalise_gradient(given, gradient);
        add_numbers<NUMBERS>(sum, gradient);
    }
};

} // namespace
