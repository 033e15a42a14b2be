#include "ops/pooling/passes.h"

#include "ops/pooling/row_pass.h"
#include "runtime/scratch.h"

#include <string.h>

static void run_pass(v4d_request *request, v4d_pooling_problem problem) {
    problem.needs_double =
        request->views[FEATURES].dtype == V4D_FLOAT64 || request->views[DEPTH].dtype == V4D_FLOAT64;
    if (!v4d_failed(&request->call)) {
        request->kernel(&request->call, &problem);
    }
}

static int32_t *read_indices(v4d_request *request, int slot, int64_t least, char end) {
    return v4d_read_indices(&request->call, request->names[slot], &request->views[slot], least,
                            V4D_SIZE(request, end));
}

void v4d_run_scatter(v4d_request *request) {
    const v4d_view *given = &request->views[COORDINATES];
    const v4d_groups groups = v4d_group_by_coordinates(&request->call, given);
    v4d_view outputs[4];
    if (!request->call.reserve(&request->call, groups.count, outputs)) {
        return;
    }
    int64_t *coordinates = (int64_t *)outputs[1].data;
    int64_t *voxel_of_point = (int64_t *)outputs[2].data;
    for (int64_t point = 0; point < given->shape[0]; point++) {
        voxel_of_point[point] = -1;
    }
    for (int64_t voxel = 0; voxel < groups.count; voxel++) {
        const int32_t *starts = groups.starts + voxel;
        for (int64_t column = 0; column < given->shape[1]; column++) {
            const int64_t offset =
                groups.members[starts[0]] * given->strides[0] + column * given->strides[1];
            *coordinates++ = v4d_read_integer(given->data + offset, given->dtype);
        }
        for (int64_t place = starts[0]; place < starts[1]; place++) {
            voxel_of_point[groups.members[place]] = voxel;
        }
        ((int64_t *)outputs[3].data)[voxel] = starts[1] - starts[0];
    }
    run_pass(request,
             (v4d_pooling_problem){.pass = V4D_POOL_ROWS,
                                   .reduction = (v4d_reduction)request->values[REDUCE].integer,
                                   .groups = groups,
                                   .from = request->views[FEATURES],
                                   .to = outputs[0]});
}

void v4d_run_scatter_backward(v4d_request *request) {
    const int64_t points = V4D_SIZE(request, 'N');
    const int32_t *voxels = read_indices(request, GIVEN_VOXELS, -1, 'M');
    run_pass(request,
             (v4d_pooling_problem){.pass = V4D_SPREAD_ROWS,
                                   .reduction = (v4d_reduction)request->values[REDUCE].integer,
                                   .groups = v4d_group_by_index(&request->call, voxels, points,
                                                                V4D_SIZE(request, 'M')),
                                   .members = points,
                                   .from = request->views[GRAD_VOXEL_FEATURES],
                                   .to = request->views[GRAD_FEATURES],
                                   .targets = voxels,
                                   .other = request->views[FEATURES]});
}

/// The members of a BEV pooling, with each one's cell, depth and row of features.
typedef struct frustum {
    int64_t count;
    const int32_t *cells, *depths, *features;
} frustum;

static frustum read_frustum(v4d_request *request) {
    if (!request->values[DEPTH].tensor) {
        return (frustum){.count = V4D_SIZE(request, 'N'),
                         .cells = read_indices(request, CELLS, -1, 'V')};
    }
    frustum f = {.count = V4D_SIZE(request, 'K'),
                 .cells = read_indices(request, PAIR_CELLS, -1, 'V')};
    f.depths = read_indices(request, DEPTH_INDICES, 0, 'E');
    f.features = read_indices(request, FEATURE_INDICES, 0, 'N');
    return f;
}

void v4d_run_bev_pool(v4d_request *request) {
    const frustum f = read_frustum(request);
    run_pass(request,
             (v4d_pooling_problem){.pass = V4D_POOL_ROWS,
                                   .reduction = V4D_SUM,
                                   .groups = v4d_group_by_index(&request->call, f.cells, f.count,
                                                                V4D_SIZE(request, 'V')),
                                   .from = request->views[FEATURES],
                                   .to = request->views[POOLED],
                                   .members = f.count,
                                   .targets = f.cells,
                                   .sources = f.features,
                                   .weights = request->views[DEPTH],
                                   .weight_of = f.depths});
}

void v4d_run_bev_pool_backward(v4d_request *request) {
    v4d_call *call = &request->call;
    const v4d_view *views = request->views;
    const frustum f = read_frustum(request);
    v4d_pooling_problem pass = {.pass = V4D_SPREAD_ROWS,
                                .reduction = V4D_SUM,
                                .members = f.count,
                                .from = views[GRAD_POOLED],
                                .to = views[GRAD_FEATURES],
                                .targets = f.cells};
    if (!request->values[DEPTH].tensor) {
        run_pass(request, pass);
        return;
    }
    const int64_t depths = V4D_SIZE(request, 'E');
    double *sums = v4d_scratch(call, depths, sizeof(double));
    pass.products = v4d_scratch(call, f.count, sizeof(double));
    pass.groups = v4d_group_by_index(call, f.features, f.count, V4D_SIZE(request, 'N'));
    if (v4d_failed(call)) {
        return;
    }
    pass.pass = V4D_POOL_ROWS;
    pass.sources = f.cells;
    pass.weights = views[DEPTH];
    pass.weight_of = f.depths;
    run_pass(request, pass);
    pass.pass = V4D_MULTIPLY_ROWS;
    pass.other = views[FEATURES];
    pass.targets = f.features;
    run_pass(request, pass);
    memset(sums, 0, (size_t)depths * sizeof(double));
    for (int64_t member = 0; member < f.count; member++) {
        // NOLINTNEXTLINE(*.NullDereference): with a depth, the frustum has its indices.
        sums[f.depths[member]] += pass.products[member];
    }
    const v4d_view *gradient = &views[GRAD_DEPTH];
    for (int64_t depth = 0; depth < depths; depth++) {
        v4d_write_float(gradient->data + depth * gradient->item_bytes, gradient->dtype,
                        sums[depth]);
    }
}
