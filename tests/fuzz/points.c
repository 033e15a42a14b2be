// The operators on points have no v4d_check_* functions.
#include "draws.h"
#include "operators.h"
#include "tensors.h"
#include "trial.h"

static const v4d_status unchecked = {.code = V4D_OK};

/// One call of any of the operators, each of which uses some of these.
typedef struct point_call {
    int variant;
    DLTensor *inputs[5], *outputs[4];
    int64_t counts[2];
    double radii[2];
    v4d_voxel_inputs grid;
    /// For outputs that are reserved: their shapes, with -1 for the rows, and their dtypes.
    sizes shapes[4];
    DLDataType first_dtype;
} point_call;

static bool reserve(void *context, int64_t rows, DLTensor **outputs) {
    point_call *c = context;
    for (int i = 0; i < 4 && c->shapes[i].rank > 0; i++) {
        if (c->shapes[i].at[0] < 0) {
            c->shapes[i].at[0] = rows;
        }
        if (!c->outputs[i]) {
            c->outputs[i] = draw_output(c->shapes[i], i ? int64 : c->first_dtype, OVERWRITTEN);
        }
        outputs[i] = c->outputs[i];
    }
    return true;
}

static DLTensor *draw_indices(sizes shape, int least, int64_t end) {
    enum { VALUES = 97 };
    int64_t values[VALUES];
    tensors.mistaken |= end <= least;
    for (int i = 0; i < VALUES; i++) {
        values[i] = end > least ? least + any_below((int)(end - least)) : 0;
    }
    if (one_in(32)) {
        values[any_below(VALUES)] = one_in(2) ? end : INT32_MIN;
        tensors.mistaken = true;
    }
    return integers_of(shape, one_in(2) ? int64 : (DLDataType){kDLInt, 32, 1}, values, VALUES);
}

static v4d_status search(const v4d_host *host, void *arguments) {
    const point_call *c = arguments;
    DLTensor *const *in = c->inputs;
    switch (c->variant) {
    case 0:
        return v4d_ball_query(host, in[1], in[0], c->radii[0], c->radii[1], c->counts[0],
                              c->outputs[0]);
    case 1:
        return v4d_nearest_neighbors(host, in[1], in[0], c->counts[0], c->outputs[1],
                                     c->outputs[0]);
    case 2:
        return v4d_farthest_points(host, in[0], c->counts[0], c->outputs[0]);
    default:
        return v4d_farthest_points_by_distance(host, in[0], c->counts[0], c->outputs[0]);
    }
}

void fuzz_search(void) {
    point_call c = {.variant = draw(4)};
    int64_t budget = c.variant == 3 ? 100 : 6000;
    const int64_t items = draw(3), points = draw_size(&budget), queries = draw_size(&budget);
    const DLDataType first = draw_float_dtype(), second = draw_float_dtype();
    c.counts[0] = draw(queries > 100 ? 5 : 40);
    for (int i = 0; i < 2; i++) {
        c.radii[i] = one_in(16) ? draw_extreme() : uniform(0, i ? 0.5 : 3);
        tensors.mistaken |= !(c.radii[i] >= 0);
    }
    c.inputs[0] =
        draw_floats(SIZES(items, points, c.variant == 3 ? points : 3 + draw(2)), first, -2, 2);
    c.inputs[1] = draw_floats(SIZES(items, queries, 3), second, -2, 2);
    const sizes shape =
        c.variant < 2 ? SIZES(items, queries, c.counts[0]) : SIZES(items, c.counts[0]);
    c.outputs[0] = draw_output(shape, int64, OVERWRITTEN);
    c.outputs[1] =
        c.variant == 1 ? draw_output(shape, result_dtype(first, second), OVERWRITTEN) : NULL;
    if (passes_trial(search, &c, unchecked) && !tensors.mistaken) {
        for (int64_t i = 0; i < count_of(c.outputs[0]); i++) {
            REQUIRE(integer_at(c.outputs[0], i) >= -1 && integer_at(c.outputs[0], i) < points);
        }
    }
}

static v4d_status in_boxes(const v4d_host *host, void *arguments) {
    const point_call *c = arguments;
    return v4d_points_in_boxes(host, c->inputs[0], (v4d_box_kind)c->variant, c->inputs[1],
                               c->outputs[0]);
}

void fuzz_in_boxes(void) {
    static const int kinds[] = {V4D_3D_BOXES, V4D_QUATERNION_BOXES, V4D_LIDAR_BOXES,
                                V4D_KITTI_BOXES};
    point_call c = {.variant = DRAW_FROM(kinds)};
    int64_t budget = 6000;
    const int64_t items = draw(3), points = draw_size(&budget), boxes = draw_size(&budget) % 150;
    const sizes shape = c.variant == V4D_3D_BOXES
                            ? SIZES(items, boxes, 8, 3)
                            : SIZES(items, boxes, c.variant == V4D_QUATERNION_BOXES ? 10 : 7);
    c.inputs[0] = draw_floats(SIZES(items, points, 3), draw_float_dtype(), -1, 4);
    c.inputs[1] = draw_floats(shape, draw_float_dtype(), -0.2, 3);
    c.outputs[0] = draw_output(SIZES(items, points), int64, OVERWRITTEN);
    passes_trial(in_boxes, &c, unchecked);
}

static v4d_status voxelize(const v4d_host *host, void *arguments) {
    point_call *c = arguments;
    return c->variant ? v4d_voxelize(host, &c->grid, c->counts[0], c->counts[1], reserve, c)
                      : v4d_voxel_coordinates(host, &c->grid, c->outputs[0]);
}

void fuzz_voxelize(void) {
    int64_t budget = 9000;
    const int64_t points = draw_size(&budget), columns = 3 + draw(7);
    point_call c = {.variant = draw(2), .first_dtype = draw_float_dtype()};
    c.grid.points = draw_floats(SIZES(points, columns), c.first_dtype, -1, 5);
    for (int axis = 0; axis < 3; axis++) {
        const bool is_wild = one_in(16);
        tensors.mistaken |= is_wild;
        c.grid.voxel_size[axis] = is_wild && one_in(2) ? draw_extreme() : uniform(0.01, 2);
        c.grid.point_range[3 + axis] = is_wild ? draw_extreme() : 4;
    }
    c.counts[0] = draw(5);
    c.counts[1] = one_in(4) ? INT64_MAX : draw(200);
    c.shapes[0] = SIZES(-1, c.counts[0], columns);
    c.shapes[1] = SIZES(-1, 3);
    c.shapes[2] = SIZES(-1);
    c.outputs[0] = c.variant ? NULL : draw_output(SIZES(points, 3), int64, OVERWRITTEN);
    passes_trial(voxelize, &c, unchecked);
}

static v4d_status scatter(const v4d_host *host, void *arguments) {
    point_call *c = arguments;
    const v4d_reduction reduce = (v4d_reduction)c->variant;
    return c->inputs[2] ? v4d_scatter_to_voxels_backward(host, c->inputs[0], c->inputs[1], reduce,
                                                         c->inputs[2], c->outputs[0])
                        : v4d_scatter_to_voxels_forward(host, c->inputs[0], c->inputs[1], reduce,
                                                        reserve, c);
}

void fuzz_scatter(void) {
    int64_t budget = 9000;
    const int64_t points = draw_size(&budget), channels = draw_size(&budget), other = draw(6);
    point_call c = {.variant = draw_enumerator(3), .first_dtype = draw_float_dtype()};
    c.inputs[0] = draw_floats(SIZES(points, channels), c.first_dtype, -1, 1);
    if (one_in(2)) {
        c.inputs[1] = draw_indices(SIZES(points), -1, other);
        c.inputs[2] = draw_floats(SIZES(other, channels), draw_float_dtype(), -1, 1);
        c.outputs[0] = draw_output(SIZES(points, channels), c.first_dtype, OVERWRITTEN);
    } else {
        c.inputs[1] = draw_indices(SIZES(points, other), -1, one_in(4) ? 1 << 30 : 4);
        c.shapes[0] = SIZES(-1, channels);
        c.shapes[1] = SIZES(-1, other);
        c.shapes[2] = SIZES(points);
        c.shapes[3] = SIZES(-1);
    }
    passes_trial(scatter, &c, unchecked);
}

static v4d_status bev_pool(const v4d_host *host, void *arguments) {
    const point_call *c = arguments;
    DLTensor *const *in = c->inputs;
    const v4d_bev_pool_inputs inputs = {in[0], in[1], c->counts[0], in[2], in[3], in[4]};
    return c->variant
               ? v4d_bev_pool_backward(host, &inputs, c->outputs[0], c->outputs[1], c->outputs[2])
               : v4d_bev_pool_forward(host, &inputs, c->outputs[0]);
}

void fuzz_bev_pool(void) {
    int64_t budget = 9000;
    const int64_t rows = draw_size(&budget), channels = draw_size(&budget), cells = draw(9);
    const bool is_v2 = one_in(2);
    const int64_t members = is_v2 ? draw(60) : rows, depths = draw(9);
    const DLDataType dtype = draw_float_dtype(), depth_dtype = draw_float_dtype();
    point_call c = {.variant = draw(2), .counts = {cells}};
    c.inputs[0] = draw_floats(SIZES(rows, channels), dtype, -1, 1);
    c.inputs[1] = draw_indices(SIZES(members), -1, cells);
    if (is_v2) {
        c.inputs[2] = draw_floats(SIZES(depths), depth_dtype, 0, 1);
        c.inputs[3] = draw_indices(SIZES(members), 0, depths);
        c.inputs[4] = draw_indices(SIZES(members), 0, rows);
    }
    if (c.variant) {
        c.outputs[0] = draw_floats(SIZES(cells, channels), draw_float_dtype(), -1, 1);
        c.outputs[1] = draw_output(SIZES(rows, channels), dtype, OVERWRITTEN);
        c.outputs[2] = is_v2 ? draw_output(SIZES(depths), depth_dtype, OVERWRITTEN) : NULL;
    } else {
        c.outputs[0] = draw_output(SIZES(cells, channels), dtype, OVERWRITTEN);
    }
    passes_trial(bev_pool, &c, unchecked);
}
