// The family of rotated boxes.
#include "cpu/box_set.h"
#include "cpu/real.h"

#include "core/integers.h"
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
        for (int field = 0; field < V4D_RECTANGLE_FIELDS; field++) {
            // A run also measures the empty boxes in it, so they get harmless records.
            box[field] = v_select(valid, box[field], v_splat(1));
        }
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

static __attribute__((noinline, cold)) void repose_extremes(const double *const first[],
                                                            const double *const second[],
                                                            vmask ordinary, vreal poses[]) {
    for (int lane = 0; lane < LANES; lane++) {
        if (!ordinary[lane]) {
            double pose[V4D_POSE_FIELDS];
            v4d_extreme_rectangle_pose(first[lane], second[lane], pose);
            for (int field = 0; field < V4D_POSE_FIELDS; field++) {
                poses[field][lane] = pose[field];
            }
        }
    }
}

/// `a` holds the boxes of `firsts`.
V4D_INLINE void pose_pairs(const vreal a[], const double *const firsts[],
                           const double *const seconds[], vreal poses[V4D_POSE_FIELDS]) {
    vreal b[V4D_RECTANGLE_FIELDS];
    v_load_records(seconds, V4D_RECTANGLE_FIELDS, b);
    v4d_rectangle_pose(a, b, poses);
    vmask ordinary = v4d_rectangles_ordinary(a, b);
    if (!v_all(ordinary)) {
        // Copies, so that the lanes' addresses stay in registers otherwise.
        const double *records[2][LANES];
        for (int lane = 0; lane < LANES; lane++) {
            records[0][lane] = firsts[lane];
            records[1][lane] = seconds[lane];
        }
        repose_extremes(records[0], records[1], ordinary, poses);
    }
}

enum { STEP_VECTORS = RUN_PAIRS / LANES };

/// In short loops: a processor overlaps the rounds of those, but not the rounds of one long one.
static __attribute__((noinline)) void measure_poses(vreal poses[][V4D_POSE_FIELDS], int64_t vectors,
                                                    double *iou) {
    v4d_span spans[STEP_VECTORS][4];
    vreal areas[STEP_VECTORS];
    for (int64_t v = 0; v < vectors; v++) {
        v4d_parallelogram_spans(v4d_pose_parallelogram(poses[v]), poses[v][V4D_HALF_Y], spans[v]);
    }
    for (int64_t v = 0; v < vectors; v++) {
        areas[v] = v4d_area_within_spans(spans[v], poses[v][V4D_HALF_X]);
    }
    for (int64_t v = 0; v < vectors; v++) {
        v_store(iou + v * LANES, v4d_pose_iou(poses[v], areas[v]));
    }
}

static void measure(const box_set *first, const box_set *second, pair_batch *batch) {
    vreal poses[STEP_VECTORS][V4D_POSE_FIELDS];
    fill_last_vector(batch);
    for (int64_t step = 0; step < batch->count; step += RUN_PAIRS) {
        int64_t vectors = v4d_min(v4d_divide_up(batch->count - step, LANES), STEP_VECTORS);
        for (int64_t v = 0, pair = step; v < vectors; v++, pair += LANES) {
            const double *firsts[LANES];
            const double *seconds[LANES];
            find_records(first->records, V4D_RECTANGLE_FIELDS, batch->first + pair, firsts);
            find_records(second->records, V4D_RECTANGLE_FIELDS, batch->second + pair, seconds);
            vreal a[V4D_RECTANGLE_FIELDS];
            v_load_records(firsts, V4D_RECTANGLE_FIELDS, a);
            pose_pairs(a, firsts, seconds, poses[v]);
        }
        measure_poses(poses, vectors, batch->iou + step);
    }
}

static void measure_run(const double *first, const double *second, int64_t count, double *iou) {
    const double *firsts[LANES];
    for (int lane = 0; lane < LANES; lane++) {
        firsts[lane] = first;
    }
    vreal a[V4D_RECTANGLE_FIELDS];
    v_load_records(firsts, V4D_RECTANGLE_FIELDS, a);
    vreal poses[STEP_VECTORS][V4D_POSE_FIELDS];
    int64_t vectors = v4d_divide_up(count, LANES);
    for (int64_t v = 0; v < vectors; v++) {
        const double *seconds[LANES];
        for (int lane = 0; lane < LANES; lane++) {
            seconds[lane] = second + (v * LANES + lane) * V4D_RECTANGLE_FIELDS;
        }
        pose_pairs(a, firsts, seconds, poses[v]);
    }
    measure_poses(poses, vectors, iou);
}

const box_family V4D_CPU(rotated_boxes) = {
    .axes = 2,
    .record_doubles = V4D_RECTANGLE_FIELDS,
    .task_pairs = 4096,
    .task_boxes = 1024,
    .prepare = prepare,
    .measure = measure,
    .measure_run = measure_run,
};
