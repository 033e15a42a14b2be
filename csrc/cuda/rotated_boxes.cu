// The family of rotated boxes.
#include "cuda/box_kernels.cuh"

#include <stdlib.h>

namespace {

#include "math/extreme_rectangles.c" // NOLINT(bugprone-suspicious-include)
#include "math/rectangle_gradients.h"

struct alignas(16) Rectangle {
    double fields[V4D_RECTANGLE_FIELDS];
};

struct Pose {
    double fields[V4D_POSE_FIELDS];
};

__device__ void read_rectangle(Source source, double *box) {
    for (int field = 0; field <= V4D_DEGREES; field++) {
        box[field] = source.at(field);
    }
    if (fabs(box[V4D_DEGREES]) > V4D_LARGEST_ANGLE) {
        box[V4D_DEGREES] = fmod(box[V4D_DEGREES], 360.0);
    }
}

__device__ __noinline__ Pose extreme_pose(const Rectangle *a, const Rectangle *b,
                                          v4d_pose_use use) {
    Pose pose;
    v4d_extreme_rectangle_pose(a->fields, b->fields, use, pose.fields);
    return pose;
}

__device__ Pose pose_of(const Rectangle *a, const Rectangle *b, v4d_pose_use use) {
    const Rectangle first = *a;
    const Rectangle second = *b;
    if (!v_any(v4d_rectangles_ordinary(first.fields, second.fields, use))) {
        return extreme_pose(a, b, use);
    }
    Pose pose;
    v4d_rectangle_pose(first.fields, second.fields, pose.fields);
    return pose;
}

struct Rotated {
    static constexpr int AXES = 2, NUMBERS = V4D_DEGREES + 1;
    static constexpr bool HAS_HULLS = false;
    using Record = Rectangle;

    static __device__ Bounds<AXES> prepare(Source source, Record *record) {
        Rectangle box;
        read_rectangle(source, box.fields);
        const bool valid = v_any(v4d_normalise_rectangle(box.fields));
        *record = box;
        Bounds<AXES> bounds;
        for (int axis = 0; axis < AXES; axis++) {
            const double reach = v4d_rectangle_reach(box.fields, axis);
            bounds.set(axis, box.fields[V4D_X + axis] - reach, box.fields[V4D_X + axis] + reach,
                       valid);
        }
        return bounds;
    }

    static __device__ Overlap measure(Box<Record> a, Box<Record> b, v4d_overlap_mode mode) {
        const Pose pose =
            pose_of(a.record, b.record, mode == V4D_IOU ? V4D_POSE_FOR_IOU : V4D_POSE_FOR_SHARE);
        const double area =
            v4d_parallelogram_overlap(v4d_pose_parallelogram(pose.fields),
                                      {pose.fields[V4D_HALF_X], pose.fields[V4D_HALF_Y]});
        const v4d_ratios ratios = v4d_pose_ratios(pose.fields, area);
        const double value = mode == V4D_IOU ? ratios.iou
                                             : v4d_convert_share(a.record->fields, b.record->fields,
                                                                 ratios.share, mode == V4D_IOF);
        return {value, 0, ratios.share, false};
    }

    static __device__ void differentiate(Box<Record> a, Box<Record> b, v4d_overlap_mode mode,
                                         double share, double slope, double gradients[2][NUMBERS]) {
        const bool swap = v4d_is_smaller(b.record->fields, a.record->fields);
        const Rectangle *smaller = swap ? b.record : a.record;
        const Pose pose = pose_of(smaller, swap ? a.record : b.record, V4D_POSE_IN_FIRST);
        v4d_flows flows[2];
        v4d_pose_flows(pose.fields, {share, 0, smaller->fields[V4D_AREA], !swap}, mode, slope,
                       flows);
        add_gradient(a, flows[0], gradients[0]);
        add_gradient(b, flows[1], gradients[1]);
    }

    static __device__ double add_distance(Box<Record> a, Box<Record> b,
                                          double gradients[2][NUMBERS]) {
        v4d_placed_rectangle boxes[2];
        for (int i = 0; i < 2; i++) {
            read_rectangle(i ? b.source : a.source, boxes[i].given);
            v4d_place_rectangle(&boxes[i]);
        }
        const v4d_penalty penalty = v4d_distance_penalty(AXES, boxes[0].extents, boxes[1].extents);
        for (int i = 0; i < 2 && gradients && v_any(penalty.defined); i++) {
            double gradient[NUMBERS] = {};
            v4d_gradient_of_place(&boxes[i], penalty.slopes[i], gradient);
            add_numbers<NUMBERS>(gradients[i], gradient);
        }
        return penalty.value;
    }

  private:
    static __device__ void add_gradient(Box<Record> box, const v4d_flows &flows, double *sum) {
        double given[NUMBERS];
        double gradient[NUMBERS];
        read_rectangle(box.source, given);
        v4d_rectangle_gradient(box.record->fields, &flows, gradient);
        v4d_denormalise_gradient(given, gradient);
        add_numbers<NUMBERS>(sum, gradient);
    }
};

} // namespace

BoxKernels v4d::cuda::rotated_kernels() {
    return kernels_of<Rotated>();
}
