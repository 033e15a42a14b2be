// Voxelization: the description, and the functions of the C API.
#include "ops/voxelize/voxelize.h"

#include "ops/list.h"
#include "points/clouds.h"
#include "runtime/checks.h"
#include "runtime/reservation.h"

#include <inttypes.h>
#include <math.h>

enum { POINTS = 1, SIZE, LOW = SIZE + 3, HIGH = LOW + 3, MAX_POINTS = HIGH + 3, MAX_VOXELS };
enum { VOXELS = MAX_VOXELS + 1, COORDINATES, COUNTS, POINT_COORDINATES };
enum { HARD, DYNAMIC };

#define GRID SIZE, SIZE + 1, SIZE + 2, LOW, LOW + 1, LOW + 2, HIGH, HIGH + 1, HIGH + 2

static const v4d_op ops[] = {
    {.name = "voxelize",
     .family = &v4d_voxelize_family,
     .inputs = {POINTS, GRID, MAX_POINTS, MAX_VOXELS},
     .outputs = {VOXELS, COORDINATES, COUNTS},
     .onnx = {"Voxelize", {POINTS, GRID}, {MAX_POINTS, MAX_VOXELS}}},
    {.name = "voxel_coordinates",
     .family = &v4d_voxelize_family,
     .inputs = {POINTS, GRID},
     .outputs = {POINT_COORDINATES},
     .onnx = {"VoxelCoordinates", .inputs = {POINTS, GRID}}},
    {0},
};

static double as_the_points(const v4d_request *request, double number) {
    return v4d_dtype_of(request->values[POINTS].tensor) == V4D_FLOAT64 ? number : (float)number;
}

static v4d_voxel_grid grid_of(const v4d_request *request) {
    v4d_voxel_grid grid;
    for (int axis = 0; axis < 3; axis++) {
        grid.size[axis] = as_the_points(request, request->values[SIZE + axis].number);
        grid.low[axis] = as_the_points(request, request->values[LOW + axis].number);
        const double high = as_the_points(request, request->values[HIGH + axis].number);
        const double extent = as_the_points(request, high - grid.low[axis]);
        grid.cells[axis] = round(as_the_points(request, extent / grid.size[axis]));
    }
    return grid;
}

static void check_grid(v4d_request *request) {
    v4d_call *call = &request->call;
    const v4d_voxel_grid grid = grid_of(request);
    const double *cells = grid.cells;
    v4d_check_cloud(request, POINTS);
    for (int axis = 0; axis < 3; axis++) {
        if (!(grid.size[axis] > 0 && isfinite(grid.size[axis]))) {
            V4D_REFUSE(call, "voxel_size must be positive and finite, got %g along %c",
                       request->values[SIZE + axis].number, 'x' + axis);
        } else if (!(cells[axis] >= 1)) {
            V4D_REFUSE(call, "point_range must hold a voxel along %c, got %g to %g", 'x' + axis,
                       request->values[LOW + axis].number, request->values[HIGH + axis].number);
        }
    }
    if (fmax(fmax(cells[0], cells[1]), cells[2]) >= 0x1p31 ||
        cells[0] * cells[1] * cells[2] > 0x1p60) {
        V4D_REFUSE(
            call,
            "voxel_size and point_range must give fewer than 2^31 cells along an axis and at "
            "most 2^60 in all, got %g x %g x %g",
            cells[0], cells[1], cells[2]);
    }
}

static void check_max_voxels(v4d_request *request) {
    if (request->values[MAX_VOXELS].integer < 0) {
        V4D_REFUSE(&request->call, "max_voxels must be at least 0, got %" PRId64,
                   request->values[MAX_VOXELS].integer);
    }
}

static void run(v4d_request *request) {
    const v4d_voxelize_problem problem = {
        .points = request->views[POINTS],
        .grid = grid_of(request),
        .fills_voxels = request->op == &ops[HARD],
        .max_points = request->values[MAX_POINTS].integer,
        .max_voxels = request->values[MAX_VOXELS].integer,
        .coordinates = (int64_t *)request->views[POINT_COORDINATES].data,
    };
    request->kernel(&request->call, &problem);
}

#define INDICES(shape_) .dtypes = V4D_INDICES, .shape = {.sizes = (shape_)}, .written = true

const v4d_family v4d_voxelize_family = {
    .name = "voxelize",
    .arguments =
        {
            [POINTS] = {"points", .shape = {"N, F", "as x, y, z and any further columns"}},
            [SIZE] = {"size_x", .kind = V4D_FLOAT},
            [SIZE + 1] = {"size_y", .kind = V4D_FLOAT},
            [SIZE + 2] = {"size_z", .kind = V4D_FLOAT},
            [LOW] = {"low_x", .kind = V4D_FLOAT},
            [LOW + 1] = {"low_y", .kind = V4D_FLOAT},
            [LOW + 2] = {"low_z", .kind = V4D_FLOAT},
            [HIGH] = {"high_x", .kind = V4D_FLOAT},
            [HIGH + 1] = {"high_y", .kind = V4D_FLOAT},
            [HIGH + 2] = {"high_z", V4D_FLOAT, .check = check_grid},
            [MAX_POINTS] = {"max_points", V4D_INT, .symbols = "P"},
            [MAX_VOXELS] = {"max_voxels", V4D_INT, .check = check_max_voxels},
            [VOXELS] = {"voxels", .dtypes = V4D_SAME_DTYPE, .shape = {.sizes = "?, P, F"},
                        .like = POINTS, .written = true},
            [COORDINATES] = {"coordinates", INDICES("?, 3")},
            [COUNTS] = {"counts", INDICES("?")},
            [POINT_COORDINATES] = {"coordinates", INDICES("N, 3")},
        },
    .ops = ops,
    .run = run,
    .cpu = {V4D_EACH_ISA(voxelize)},
};

static void start(v4d_request *request, int op, const v4d_host *host, const v4d_voxel_inputs *in) {
    v4d_start(request, &ops[op], host);
    if (v4d_is_given(request, "inputs", in)) {
        request->values[POINTS].tensor = in->points;
        for (int axis = 0; axis < 3; axis++) {
            request->values[SIZE + axis].number = in->voxel_size[axis];
            request->values[LOW + axis].number = in->point_range[axis];
            request->values[HIGH + axis].number = in->point_range[3 + axis];
        }
    }
}

v4d_status v4d_voxelize(const v4d_host *host, const v4d_voxel_inputs *inputs, int64_t max_points,
                        int64_t max_voxels, v4d_reserve_rows *reserve, void *context) {
    v4d_request request;
    start(&request, HARD, host, inputs);
    request.values[MAX_POINTS].integer = max_points;
    request.values[MAX_VOXELS].integer = max_voxels;
    return v4d_run_reserving(&request, reserve, context);
}

v4d_status v4d_voxel_coordinates(const v4d_host *host, const v4d_voxel_inputs *inputs,
                                 DLTensor *coordinates) {
    v4d_request request;
    start(&request, DYNAMIC, host, inputs);
    request.values[POINT_COORDINATES].tensor = coordinates;
    return v4d_run(&request);
}
