// Points in boxes: the description, and the functions of the C API.
#include "ops/in_boxes/in_boxes.h"

#include "geometry/box_arguments.h"
#include "ops/list.h"

enum { KIND = 1, POINTS, BOXES, FIRST_BOXES, PAIRS };
enum { FIRST, ALL };

static const v4d_op ops[] = {
    {.name = "points_in_boxes",
     .family = &v4d_in_boxes_family,
     .inputs = {POINTS, BOXES, KIND},
     .outputs = {FIRST_BOXES},
     .takes_batches = true,
     .onnx = {"PointsInBoxes", {POINTS, BOXES}, {KIND}}},
    // For the stand-ins: every (item of the batch, box, point in that box), in ascending order.
    {.name = "boxes_and_their_points",
     .family = &v4d_in_boxes_family,
     .inputs = {POINTS, BOXES, KIND},
     .outputs = {PAIRS},
     .takes_batches = true},
    {0},
};

static void check_points(v4d_request *request) {
    const int64_t kind = request->values[KIND].integer;
    if (v4d_axes_of(v4d_box_formats[kind]) != 3) {
        V4D_REFUSE(&request->call, "%s must be that of 3D boxes, got %s", request->names[KIND],
                   v4d_box_format_names[kind]);
    }
    v4d_check_cloud(request, POINTS);
}

static void check_boxes(v4d_request *request) {
    v4d_check_count(request, BOXES, V4D_SIZE(request, 'T'), "boxes");
}

static void run(v4d_request *request) {
    const v4d_in_boxes_problem problem = {
        .format = v4d_box_formats[request->values[KIND].integer],
        .points = v4d_batch_in(request, POINTS),
        .boxes = v4d_batch_in(request, BOXES),
        .lists_pairs = request->op == &ops[ALL],
        .first_boxes = (int64_t *)request->views[FIRST_BOXES].data,
    };
    v4d_view none;
    if (problem.points.items > 0 && V4D_SIZE(request, 'N') > 0) {
        request->kernel(&request->call, &problem);
    } else if (problem.lists_pairs) {
        request->call.reserve(&request->call, 0, &none);
    }
}

const v4d_family v4d_in_boxes_family = {
    .name = "in_boxes",
    .arguments =
        {
            [KIND] = V4D_BOX_KIND_ARGUMENT,
            [POINTS] = {"points", .shape = {"..., N, F", "as x, y, z and any further columns"},
                        .check = check_points},
            [BOXES] = V4D_BOXES_ARGUMENT("boxes", "..., T", KIND),
            [FIRST_BOXES] = {"first_boxes", .dtypes = V4D_INDICES, .shape = {.sizes = "..., N"},
                             .written = true, .check = check_boxes},
            [PAIRS] = {"pairs", .dtypes = V4D_INDICES, .shape = {.sizes = "?, 3"}, .written = true},
        },
    .ops = ops,
    .run = run,
    .cpu = {V4D_EACH_ISA(in_boxes)},
};

v4d_status v4d_points_in_boxes(const v4d_host *host, const DLTensor *points, v4d_box_kind kind,
                               const DLTensor *boxes, DLTensor *first_boxes) {
    v4d_request request;
    v4d_start(&request, &ops[FIRST], host);
    request.values[KIND].integer = kind;
    request.values[POINTS].tensor = points;
    request.values[BOXES].tensor = boxes;
    request.values[FIRST_BOXES].tensor = first_boxes;
    return v4d_run(&request);
}
