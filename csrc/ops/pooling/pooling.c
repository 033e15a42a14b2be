// Scattering to voxels, and BEV pooling: the description, and the functions of the C API.
#include "ops/pooling/row_pass.h"

#include "ops/list.h"
#include "ops/pooling/passes.h"
#include "points/clouds.h"
#include "runtime/reservation.h"

enum { SCATTER, SCATTER_BACKWARD, BEV, BEV_BACKWARD, BEV_V2, BEV_V2_BACKWARD };

#define V2_TENSORS DEPTH, FEATURES, DEPTH_INDICES, FEATURE_INDICES, PAIR_CELLS

static const v4d_op ops[] = {
    {.name = "scatter_to_voxels",
     .family = &v4d_pooling_family,
     .inputs = {FEATURES, COORDINATES, REDUCE},
     .outputs = {VOXEL_FEATURES, VOXEL_COORDINATES, VOXEL_OF_POINT, COUNTS},
     .backward = &ops[SCATTER_BACKWARD],
     .onnx = {"ScatterToVoxels", {FEATURES, COORDINATES}, {REDUCE}}},
    {.name = "scatter_to_voxels_backward",
     .family = &v4d_pooling_family,
     .inputs = {GRAD_VOXEL_FEATURES, FEATURES, GIVEN_VOXELS, REDUCE},
     .outputs = {GRAD_FEATURES}},
    {.name = "bev_pool",
     .family = &v4d_pooling_family,
     .inputs = {FEATURES, CELLS, CELL_COUNT},
     .outputs = {POOLED},
     .backward = &ops[BEV_BACKWARD],
     .onnx = {"BevPool", {FEATURES, CELLS}, {CELL_COUNT}}},
    {.name = "bev_pool_backward",
     .family = &v4d_pooling_family,
     .inputs = {GRAD_POOLED, FEATURES, CELLS, CELL_COUNT},
     .outputs = {GRAD_FEATURES}},
    {.name = "bev_pool_v2",
     .family = &v4d_pooling_family,
     .inputs = {V2_TENSORS, CELL_COUNT},
     .outputs = {POOLED},
     .backward = &ops[BEV_V2_BACKWARD],
     .onnx = {"BevPoolV2",
              {FEATURES, DEPTH, DEPTH_INDICES, FEATURE_INDICES, PAIR_CELLS},
              {CELL_COUNT}}},
    {.name = "bev_pool_v2_backward",
     .family = &v4d_pooling_family,
     .inputs = {GRAD_POOLED, V2_TENSORS, CELL_COUNT},
     .outputs = {GRAD_DEPTH, GRAD_FEATURES}},
    {0},
};

static void check_sizes(v4d_request *request) {
    v4d_check_count(request, FEATURES, V4D_SIZE(request, 'N'), "rows");
    v4d_check_count(request, DEPTH, V4D_SIZE(request, 'E'), "numbers");
    v4d_check_count(request, PAIR_CELLS, V4D_SIZE(request, 'K'), "entries");
    v4d_check_count(request, GRAD_VOXEL_FEATURES, V4D_SIZE(request, 'M'), "rows");
    // Autograd doesn't keep an empty output for the backward pass.
    if (request->op == &ops[SCATTER_BACKWARD] && V4D_SIZE(request, 'N') > 0) {
        v4d_is_given(request, request->names[GIVEN_VOXELS], request->values[GIVEN_VOXELS].tensor);
    }
}

static void run(v4d_request *request) {
    static void (*const runs[])(v4d_request *) = {
        v4d_run_scatter,           v4d_run_scatter_backward, v4d_run_bev_pool,
        v4d_run_bev_pool_backward, v4d_run_bev_pool,         v4d_run_bev_pool_backward,
    };
    runs[request->op - ops](request);
}

static const char *const reductions[] = {
    [V4D_MAX] = "max", [V4D_MEAN] = "mean", [V4D_SUM] = "sum", NULL};

#define GIVEN(...) .dtypes = V4D_INT32_OR_INT64, .shape = {__VA_ARGS__}
#define INDICES(shape_) .dtypes = V4D_INDICES, .shape = {.sizes = (shape_)}, .written = true
#define ROWS(shape_)                                                                               \
    .dtypes = V4D_SAME_DTYPE, .like = FEATURES, .shape = {.sizes = (shape_)}, .written = true

const v4d_family v4d_pooling_family = {
    .name = "pooling",
    .arguments =
        {
            [FEATURES] = {"features", .shape = {"N, C", "as (rows, channels)"}},
            [COORDINATES] = {"coordinates", GIVEN("N, D", "with a row for each of features")},
            [REDUCE] = {"reduce", V4D_ENUM, .choices = reductions},
            [CELLS] = {"cells", GIVEN("N", "with one for each row of features")},
            [DEPTH] = {"depth", .shape = {.sizes = "E"}},
            [PAIR_CELLS] = {"cells", GIVEN(.sizes = "K")},
            [DEPTH_INDICES] = {"depth_indices", GIVEN(.sizes = "K")},
            [FEATURE_INDICES] = {"feature_indices", GIVEN(.sizes = "K")},
            [CELL_COUNT] = {"cell_count", V4D_INT, .symbols = "V", .most = INT32_MAX - 1},
            [GIVEN_VOXELS] = {"voxel_of_point", GIVEN(.sizes = "N"), .optional = true},
            [VOXEL_FEATURES] = {"voxel_features", ROWS("?, C")},
            [VOXEL_COORDINATES] = {"voxel_coordinates", INDICES("?, D")},
            [VOXEL_OF_POINT] = {"voxel_of_point", INDICES("N")},
            [COUNTS] = {"counts", INDICES("?")},
            [POOLED] = {"pooled", ROWS("V, C")},
            [GRAD_VOXEL_FEATURES] = {"grad_voxel_features", .shape = {.sizes = "M, C"},
                                     .like = VOXEL_FEATURES},
            [GRAD_POOLED] = {"grad_pooled", .like = POOLED, .check = check_sizes},
            [GRAD_FEATURES] = {"grad_features", V4D_GRADIENT_OF(FEATURES)},
            [GRAD_DEPTH] = {"grad_depth", V4D_GRADIENT_OF(DEPTH)},
        },
    .ops = ops,
    .run = run,
    .cpu = {V4D_EACH_ISA(pooling)},
};

v4d_status v4d_scatter_to_voxels_forward(const v4d_host *host, const DLTensor *features,
                                         const DLTensor *coordinates, v4d_reduction reduce,
                                         v4d_reserve_rows *reserve, void *context) {
    v4d_request request;
    v4d_start(&request, &ops[SCATTER], host);
    request.values[FEATURES].tensor = features;
    request.values[COORDINATES].tensor = coordinates;
    request.values[REDUCE].integer = reduce;
    return v4d_run_reserving(&request, reserve, context);
}

v4d_status v4d_scatter_to_voxels_backward(const v4d_host *host, const DLTensor *features,
                                          const DLTensor *voxel_of_point, v4d_reduction reduce,
                                          const DLTensor *grad_voxel_features,
                                          DLTensor *grad_features) {
    v4d_request request;
    v4d_start(&request, &ops[SCATTER_BACKWARD], host);
    request.values[FEATURES].tensor = features;
    request.values[GIVEN_VOXELS].tensor = voxel_of_point;
    request.values[REDUCE].integer = reduce;
    request.values[GRAD_VOXEL_FEATURES].tensor = grad_voxel_features;
    request.values[GRAD_FEATURES].tensor = grad_features;
    return v4d_run(&request);
}

static void start(v4d_request *request, bool backward, const v4d_host *host,
                  const v4d_bev_pool_inputs *in) {
    const bool is_v2 = in && in->depth;
    v4d_start(request, &ops[(is_v2 ? BEV_V2 : BEV) + backward], host);
    if (v4d_is_given(request, "inputs", in)) {
        request->values[FEATURES].tensor = in->features;
        request->values[is_v2 ? PAIR_CELLS : CELLS].tensor = in->cells;
        request->values[CELL_COUNT].integer = in->cell_count;
        request->values[DEPTH].tensor = in->depth;
        request->values[DEPTH_INDICES].tensor = is_v2 ? in->depth_indices : NULL;
        request->values[FEATURE_INDICES].tensor = is_v2 ? in->feature_indices : NULL;
    }
}

v4d_status v4d_bev_pool_forward(const v4d_host *host, const v4d_bev_pool_inputs *inputs,
                                DLTensor *pooled) {
    v4d_request request;
    start(&request, false, host, inputs);
    request.values[POOLED].tensor = pooled;
    return v4d_run(&request);
}

v4d_status v4d_bev_pool_backward(const v4d_host *host, const v4d_bev_pool_inputs *inputs,
                                 const DLTensor *grad_pooled, DLTensor *grad_features,
                                 DLTensor *grad_depth) {
    v4d_request request;
    start(&request, true, host, inputs);
    request.values[GRAD_POOLED].tensor = grad_pooled;
    request.values[GRAD_FEATURES].tensor = grad_features;
    request.values[GRAD_DEPTH].tensor = grad_depth;
    return v4d_run(&request);
}
