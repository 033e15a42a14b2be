// Ball query, nearest neighbours and farthest point sampling: the description, and the functions of
// the C API.
#include "ops/search/search.h"

#include "ops/list.h"

#include <inttypes.h>

enum { POINTS = 1, CENTERS, QUERIES, MATRIX, RADIUS, MIN_RADIUS, COUNT, K };
enum { IN_BALL = K + 1, DISTANCES, NEAREST, SAMPLES };

/// Keeping each query's neighbours in order takes time as the square of their number.
enum { MOST_NEIGHBORS = 1024 };

static const v4d_op ops[] = {
    [V4D_BALL_QUERY] = {.name = "ball_query",
                        .family = &v4d_search_family,
                        .inputs = {CENTERS, POINTS, RADIUS, MIN_RADIUS, COUNT},
                        .outputs = {IN_BALL},
                        .takes_batches = true,
                        .onnx = {"BallQuery", {CENTERS, POINTS, RADIUS, MIN_RADIUS}, {COUNT}}},
    [V4D_NEAREST] = {.name = "nearest_neighbors",
                     .family = &v4d_search_family,
                     .inputs = {QUERIES, POINTS, K},
                     .outputs = {DISTANCES, NEAREST},
                     .takes_batches = true,
                     .onnx = {"NearestNeighbors", {QUERIES, POINTS}, {K}}},
    [V4D_FARTHEST] = {.name = "farthest_points",
                      .family = &v4d_search_family,
                      .inputs = {POINTS, COUNT},
                      .outputs = {SAMPLES},
                      .takes_batches = true,
                      .onnx = {"FarthestPoints", {POINTS}, {COUNT}}},
    [V4D_FARTHEST_BY_DISTANCE] = {.name = "farthest_points_by_distance",
                                  .family = &v4d_search_family,
                                  .inputs = {MATRIX, COUNT},
                                  .outputs = {SAMPLES},
                                  .takes_batches = true,
                                  .onnx = {"FarthestPointsByDistance", {MATRIX}, {COUNT}}},
    {0},
};

static void check_tensors(v4d_request *request) {
    for (int slot = POINTS; slot <= QUERIES; slot++) {
        v4d_check_cloud(request, slot);
    }
    if (request->values[MATRIX].tensor && V4D_SIZE(request, 'N') != V4D_SIZE(request, 'D')) {
        V4D_REFUSE(&request->call, "%s must be square, got %" PRId64 " x %" PRId64,
                   request->names[MATRIX], V4D_SIZE(request, 'N'), V4D_SIZE(request, 'D'));
    }
}

static void check_radii(v4d_request *request) {
    for (int slot = RADIUS; slot <= MIN_RADIUS; slot++) {
        if (!(request->values[slot].number >= 0)) {
            V4D_REFUSE(&request->call, "%s must be 0 or more, got %g", request->names[slot],
                       request->values[slot].number);
        }
    }
}

static void run(v4d_request *request) {
    const v4d_search search = (v4d_search)(request->op - ops);
    const bool nearest = search == V4D_NEAREST;
    const int indices = nearest ? NEAREST : search == V4D_BALL_QUERY ? IN_BALL : SAMPLES;
    v4d_search_problem problem = {
        .search = search,
        .points = v4d_batch_in(request, search == V4D_FARTHEST_BY_DISTANCE ? MATRIX : POINTS),
        .queries = v4d_batch_in(request, nearest ? QUERIES : CENTERS),
        .radius = request->values[RADIUS].number,
        .min_radius = request->values[MIN_RADIUS].number,
        .count = V4D_SIZE(request, nearest ? 'K' : 'S'),
        .indices = (int64_t *)request->views[indices].data,
        .distances = request->views[DISTANCES].data,
    };
    problem.needs_double =
        problem.points.first.dtype == V4D_FLOAT64 || problem.queries.first.dtype == V4D_FLOAT64;
    if (problem.points.items > 0 && problem.count > 0 && V4D_SIZE(request, 'M') != 0) {
        request->kernel(&request->call, &problem);
    }
}

#define INDICES(shape_) .dtypes = V4D_INDICES, .shape = {.sizes = (shape_)}, .written = true

const v4d_family v4d_search_family = {
    .name = "search",
    .arguments =
        {
            [POINTS] = {"points", .shape = {"..., N, F", "as x, y, z and any further columns"}},
            [CENTERS] = {"centers", .shape = {"..., M, G", "with the batch of points"}},
            [QUERIES] = {"queries", .shape = {"..., M, G", "with the batch of points"}},
            [MATRIX] = {"distances", .shape = {.sizes = "..., N, D"}, .check = check_tensors},
            [RADIUS] = {"radius", .kind = V4D_FLOAT},
            [MIN_RADIUS] = {"min_radius", V4D_FLOAT, .check = check_radii},
            [COUNT] = {"count", V4D_INT, .symbols = "S", .most = INT32_MAX},
            [K] = {"k", V4D_INT, .symbols = "K", .most = MOST_NEIGHBORS},
            [IN_BALL] = {"indices", INDICES("..., M, S")},
            [DISTANCES] = {"squared_distances", .dtypes = V4D_WIDEST_FLOAT,
                           .shape = {.sizes = "..., M, K"}, .written = true},
            [NEAREST] = {"indices", INDICES("..., M, K")},
            [SAMPLES] = {"indices", INDICES("..., S")},
        },
    .ops = ops,
    .run = run,
    .cpu = {V4D_EACH_ISA(search)},
};

v4d_status v4d_ball_query(const v4d_host *host, const DLTensor *centers, const DLTensor *points,
                          double radius, double min_radius, int64_t count, DLTensor *indices) {
    v4d_request request;
    v4d_start(&request, &ops[V4D_BALL_QUERY], host);
    request.values[CENTERS].tensor = centers;
    request.values[POINTS].tensor = points;
    request.values[RADIUS].number = radius;
    request.values[MIN_RADIUS].number = min_radius;
    request.values[COUNT].integer = count;
    request.values[IN_BALL].tensor = indices;
    return v4d_run(&request);
}

v4d_status v4d_nearest_neighbors(const v4d_host *host, const DLTensor *queries,
                                 const DLTensor *points, int64_t k, DLTensor *squared_distances,
                                 DLTensor *indices) {
    v4d_request request;
    v4d_start(&request, &ops[V4D_NEAREST], host);
    request.values[QUERIES].tensor = queries;
    request.values[POINTS].tensor = points;
    request.values[K].integer = k;
    request.values[DISTANCES].tensor = squared_distances;
    request.values[NEAREST].tensor = indices;
    return v4d_run(&request);
}

static v4d_status sample(const v4d_host *host, const v4d_op *op, const DLTensor *input,
                         int64_t count, const DLTensor *indices) {
    v4d_request request;
    v4d_start(&request, op, host);
    request.values[op->inputs[0]].tensor = input;
    request.values[COUNT].integer = count;
    request.values[SAMPLES].tensor = indices;
    return v4d_run(&request);
}

v4d_status v4d_farthest_points(const v4d_host *host, const DLTensor *points, int64_t count,
                               DLTensor *indices) {
    return sample(host, &ops[V4D_FARTHEST], points, count, indices);
}

v4d_status v4d_farthest_points_by_distance(const v4d_host *host, const DLTensor *distances,
                                           int64_t count, DLTensor *indices) {
    return sample(host, &ops[V4D_FARTHEST_BY_DISTANCE], distances, count, indices);
}
