// The family of rotated boxes.
#include "cpu/box_set.h"
#include "cpu/real.h"

#include "math/rectangle.h"

V4D_INLINE void read_boxes(const box_set *set, int64_t first, v4d_dtype dtype, vreal box[]) {
#pragma GCC unroll 5
    for (int field = 0; field <= V4D_DEGREES; field++) {
        vreal lanes = {0};
#pragma GCC unroll 8
        for (int lane = 0; lane < LANES; lane++) {
            const char *item = source_of(set, first + lane) + field * set->source->strides[1];
            lanes[lane] = v4d_read_float(item, dtype);
        }
        box[field] = lanes;
    }
}

static void prepare(const box_set *set, int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += LANES) {
        vreal box[V4D_RECTANGLE_FIELDS];
        if (set->source->dtype == V4D_FLOAT32) {
            read_boxes(set, first, V4D_FLOAT32, box);
        } else {
            read_boxes(set, first, set->source->dtype, box);
        }
        if (v_any(v_abs(box[V4D_DEGREES]) > V4D_LARGEST_ANGLE)) {
            for (int lane = 0; lane < LANES; lane++) {
                box[V4D_DEGREES][lane] = fmod(box[V4D_DEGREES][lane], 360);
            }
        }
        vmask valid = v4d_normalise_rectangle(box);
        store_records(set, first, V4D_RECTANGLE_FIELDS, box);
        for (int axis = 0; axis < 2; axis++) {
            vreal centre = box[V4D_X + axis];
            vreal reach = 0.5 * box[V4D_COSINE] * box[V4D_WIDTH + axis] +
                          0.5 * v_abs(box[V4D_SINE]) * box[V4D_HEIGHT - axis];
            // Allows for rounding, which could swallow a small box far from the origin.
            reach += (reach + v_abs(centre)) * 1e-15 + DBL_MIN;
            store_bounds(set, first, axis, centre - reach, centre + reach, valid);
        }
    }
}

/// The IoU of a vector of pairs of which some aren't ordinary.
static __attribute__((noinline, cold)) void
measure_extremes(const double *const first[], const double *const second[], double *iou) {
    vreal a[V4D_RECTANGLE_FIELDS];
    vreal b[V4D_RECTANGLE_FIELDS];
    v_load_records(first, V4D_RECTANGLE_FIELDS, a);
    v_load_records(second, V4D_RECTANGLE_FIELDS, b);
    vmask ordinary = v4d_rectangles_ordinary(a, b);
    vreal poses[V4D_POSE_FIELDS] = {0};
    for (int lane = 0; lane < LANES; lane++) {
        if (!ordinary[lane]) {
            double pose[V4D_POSE_FIELDS];
            v4d_extreme_rectangle_pose(first[lane], second[lane], pose);
            for (int field = 0; field < V4D_POSE_FIELDS; field++) {
                poses[field][lane] = pose[field];
            }
        }
    }
    v_store(iou, v_select(ordinary, v_load(iou), v4d_pose_iou(poses)));
}

static void measure(const box_set *first, const box_set *second, pair_batch *batch) {
    for (int pair = 0; pair < batch->count; pair += LANES) {
        const double *firsts[LANES];
        const double *seconds[LANES];
        find_records(first, V4D_RECTANGLE_FIELDS, batch->first + pair, batch->count - pair, firsts);
        find_records(second, V4D_RECTANGLE_FIELDS, batch->second + pair, batch->count - pair,
                     seconds);
        vreal a[V4D_RECTANGLE_FIELDS];
        vreal b[V4D_RECTANGLE_FIELDS];
        v_load_records(firsts, V4D_RECTANGLE_FIELDS, a);
        v_load_records(seconds, V4D_RECTANGLE_FIELDS, b);
        bool ordinary = v_all(v4d_rectangles_ordinary(a, b));
        vreal pose[V4D_POSE_FIELDS];
        v4d_rectangle_pose(a, b, pose);
        v_store(batch->iou + pair, v4d_pose_iou(pose));
        if (!ordinary) {
            measure_extremes(firsts, seconds, batch->iou + pair);
        }
    }
}

const box_family V4D_CPU(rotated_boxes) = {
    .axes = 2,
    .record_doubles = V4D_RECTANGLE_FIELDS,
    .task_pairs = 4096,
    .task_boxes = 1024,
    .prepare = prepare,
    .measure = measure,
};
