#include "boxes.h"

#include "draws.h"
#include "trial.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_DISTINCT_BOXES = 4100, REPEATED_BOXES = 331, KINDS = V4D_KITTI_FOOTPRINTS + 1 };

static double power_of_two(int widest_exponent) {
    return exp2(round(widest_exponent * (draw(256) / 127.5 - 1)));
}

scene draw_scene(void) {
    scene s = {
        .kind = (v4d_box_kind)draw_enumerator(one_in(2) ? KINDS : 2), .scale = 1, .thinness = 1};
    if (one_in(3)) {
        s.scale = power_of_two(one_in(2) ? 1074 : 140);
    }
    if (one_in(4)) {
        s.origin = power_of_two(56);
    }
    if (one_in(4)) {
        s.thinness = power_of_two(one_in(4) ? 1000 : 56);
    }
    if (one_in(3)) {
        s.warp = exp2(-draw(56));
    }
    s.field = one_in(3) ? draw(64) : 2;
    s.on_grid = one_in(3);
    s.upright = one_in(2);
    s.shuffled = one_in(4);
    return s;
}

bool is_solid(v4d_box_kind kind) {
    return kind == V4D_3D_BOXES || kind == V4D_QUATERNION_BOXES;
}

static int64_t numbers_of(v4d_box_kind kind) {
    if (is_solid(kind)) {
        return kind == V4D_3D_BOXES ? 24 : 10;
    }
    return kind < V4D_LIDAR_BOXES ? 5 : 7;
}

int64_t pair_budget(const scene *s) {
    return (is_solid(s->kind) ? 150 : 2200) * (int64_t)(one_in(16) ? 8 : 1);
}

sizes box_sizes(v4d_box_kind kind, int64_t count) {
    return kind == V4D_3D_BOXES ? SIZES(count, 8, 3) : SIZES(count, numbers_of(kind));
}

static double length(const scene *s, double low, double high) {
    const double value = uniform(low, high);
    return s->on_grid ? round(value) : value;
}

static void make_rectangle(const scene *s, double *box) {
    box[0] = s->scale * (s->origin + length(s, 0, s->field));
    box[1] = s->scale * (s->origin + length(s, 0, s->field));
    box[2] = s->scale * length(s, 0.4, 4);
    box[3] = s->scale * length(s, 0.4, 4) * (any_below(4) ? s->thinness : 1);
    box[4] = s->on_grid ? 45 * any_below(16) : s->upright ? 30 : uniform(-720, 720);
    box[4] += s->warp * uniform(-1, 1);
}

static void make_row(const scene *s, double *box) {
    // For each order of columns: those of x, y, length, width, the angle, z and the height.
    static const int flat[] = {0, 1, 2, 3, 4}, lidar[] = {0, 1, 3, 4, 6, 2, 5};
    static const int camera[] = {0, 2, 3, 5, 6, 1, 4}, kitti[] = {3, 5, 2, 1, 6, 4, 0};
    const v4d_box_kind kind = s->kind;
    const int64_t count = numbers_of(kind);
    const int *columns = count == 5 ? flat : lidar;
    columns = kind == V4D_CAMERA_BOXES || kind == V4D_CAMERA_FOOTPRINTS ? camera : columns;
    columns = kind == V4D_KITTI_BOXES || kind == V4D_KITTI_FOOTPRINTS ? kitti : columns;
    double numbers[7];
    make_rectangle(s, numbers);
    numbers[4] *= kind == V4D_ROTATED_BOXES || kind == V4D_OPENCV_BOXES ? 1 : atan(1) / 45;
    numbers[5] = s->scale * (s->origin + length(s, 0, 2));
    numbers[6] = s->scale * length(s, 0.4, 4) * (any_below(4) ? 1 : s->thinness);
    for (int i = 0; i < count && i < 7; i++) {
        box[columns[i]] = numbers[i];
    }
    for (int i = 6; kind == V4D_QUATERNION_BOXES && i < count; i++) {
        box[i] = s->upright && (i == 7 || i == 8) ? 0 : length(s, -1, 1);
    }
}

static void make_edges(const scene *s, double edges[3][3]) {
    for (int edge = 0; edge < 3; edge++) {
        const double factor = edge == 1 && any_below(4) ? s->thinness : 1;
        for (int axis = 0; axis < 3; axis++) {
            const bool fixed = s->upright && (edge == 2 || axis == 2);
            const double sheared = fixed ? 0 : length(s, -1, 1);
            edges[edge][axis] = factor * (edge == axis ? length(s, 0.4, 4) : sheared);
        }
    }
}

static void make_solid(const scene *s, double *box) {
    double edges[3][3];
    make_edges(s, edges);
    int order[8] = {0, 1, 3, 2, 4, 5, 7, 6};
    for (int last = 7; s->shuffled && last > 0; last--) {
        const int other = any_below(last + 1), corner = order[other];
        order[other] = order[last];
        order[last] = corner;
    }
    // A pyramid, a frustum or an upturned one, in one box of four.
    const double top = s->warp > 0 && !any_below(4) ? any_below(5) / 2.0 : 1;
    for (int axis = 0; axis < 3; axis++) {
        const double start = s->origin + length(s, 0, axis == 2 ? 2 : s->field);
        for (int corner = 0; corner < 8; corner++) {
            const int bits = order[corner];
            const double base = (bits & 1) * edges[0][axis] + (bits >> 1 & 1) * edges[1][axis];
            const double along = bits & 4 ? top * base + edges[2][axis] : base;
            box[3 * corner + axis] = s->scale * (start + along + s->warp * length(s, -1, 1));
        }
    }
}

DLTensor *draw_batch(const scene *s, sizes shape, int64_t count, DLDataType dtype) {
    const int64_t width = numbers_of(s->kind);
    const int64_t most = count > MOST_DISTINCT_BOXES ? REPEATED_BOXES : count;
    const int64_t distinct = count < 1 || one_in(16) ? 1 : most;
    double *values = calloc((size_t)(distinct * width), sizeof(double));
    for (int64_t box = 0; box < distinct; box++) {
        (s->kind == V4D_3D_BOXES ? make_solid : make_row)(s, values + box * width);
    }
    for (int edits = one_in(3) ? draw(8) : 0; edits > 0; edits--) {
        double *value = &values[draw(256) % (distinct * width)];
        const double extreme = draw_extreme();
        *value = one_in(3) ? *value * extreme : extreme;
    }
    DLTensor *boxes = input_of(shape, dtype, values, distinct * width);
    free(values);
    return boxes;
}

DLTensor *draw_boxes(const scene *s, int64_t count, DLDataType dtype) {
    return draw_batch(s, box_sizes(s->kind, count), count, dtype);
}

double *iou_matrix(v4d_box_kind kind, const DLTensor *boxes1, const DLTensor *boxes2) {
    int64_t shape[] = {boxes1->shape[0], boxes2->shape[0]};
    const int64_t most = is_solid(kind) ? 400 : 4400;
    if (shape[0] == 0 || shape[1] == 0 || shape[0] > most / shape[1]) {
        return NULL;
    }
    const int64_t pairs = shape[0] * shape[1];
    DLTensor result = {.data = calloc((size_t)pairs, sizeof(double)),
                       .device = {kDLCPU, 0},
                       .ndim = 2,
                       .dtype = result_dtype(boxes1->dtype, boxes2->dtype),
                       .shape = shape};
    const v4d_overlap_inputs inputs = {kind, boxes1, boxes2, false, V4D_IOU};
    REQUIRE(v4d_box_overlap_forward(NULL, &inputs, &result).code == V4D_OK);
    if (result.dtype.bits == 64) {
        return result.data;
    }
    double *wide = calloc((size_t)pairs, sizeof(double));
    for (int64_t pair = 0; pair < pairs; pair++) {
        wide[pair] = ((const float *)result.data)[pair];
    }
    free(result.data);
    return wide;
}

double draw_threshold(void) {
    const double threshold = one_in(4) ? draw_extreme() : draw(11) / 10.0;
    tensors.mistaken |= isnan(threshold);
    return threshold;
}
