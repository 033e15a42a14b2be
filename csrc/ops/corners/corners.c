// From a box's parameters to its corners: the description, and the functions of the C API.
#include "ops/corners/corners.h"

#include "ops/list.h"

enum { FORM = 1, CENTERS, SIZES, ROTATION, CORNERS };
enum { GRAD_CORNERS = CORNERS + 1, GRAD_CENTERS, GRAD_SIZES, GRAD_ROTATION };
enum { FORWARD, BACKWARD };

static const v4d_op ops[] = {
    {.name = "box_corners",
     .family = &v4d_corners_family,
     .inputs = {CENTERS, SIZES, ROTATION, FORM},
     .outputs = {CORNERS},
     .backward = &ops[BACKWARD],
     .onnx = {"BoxCorners", {CENTERS, SIZES, ROTATION}, {FORM}}},
    {.name = "box_corners_backward",
     .family = &v4d_corners_family,
     .inputs = {GRAD_CORNERS, CENTERS, SIZES, ROTATION, FORM},
     .outputs = {GRAD_CENTERS, GRAD_SIZES, GRAD_ROTATION}},
    {0},
};

static const char *const forms[] = {
    [V4D_YAW_ABOUT_X] = "yaw_x",     [V4D_YAW_ABOUT_Y] = "yaw_y", [V4D_YAW_ABOUT_Z] = "yaw_z",
    [V4D_QUATERNION] = "quaternion", [V4D_MATRIX] = "matrix",     NULL,
};

static const v4d_shape rotation_shapes[] = {
    [V4D_YAW_ABOUT_X] = {"N", "in radians"},
    [V4D_YAW_ABOUT_Y] = {"N", "in radians"},
    [V4D_YAW_ABOUT_Z] = {"N", "in radians"},
    [V4D_QUATERNION] = {"N, 4", "as (w, x, y, z)"},
    [V4D_MATRIX] = {"N, 3, 3", "with the box's axes as columns"},
};

static void run(v4d_request *request) {
    const v4d_view *views = request->views;
    const v4d_corner_problem problem = {
        .form = (v4d_rotation_form)request->values[FORM].integer,
        .centers = views[CENTERS],
        .sizes = views[SIZES],
        .rotation = views[ROTATION],
        .corners = views[request->op == &ops[BACKWARD] ? GRAD_CORNERS : CORNERS],
        .grad_centers = views[GRAD_CENTERS],
        .grad_sizes = views[GRAD_SIZES],
        .grad_rotation = views[GRAD_ROTATION],
    };
    request->kernel(&request->call, &problem);
}

const v4d_family v4d_corners_family = {
    .name = "corners",
    .arguments =
        {
            [FORM] = {"form", V4D_ENUM, .choices = forms},
            [CENTERS] = {"centers", .shape = {"N, 3", "as (x, y, z)"}},
            [SIZES] = {"sizes", .shape = {.sizes = "N, 3"}},
            [ROTATION] = {"rotation", .shapes = rotation_shapes, .shape_by = FORM},
            [CORNERS] = {"corners", .dtypes = V4D_WIDEST_FLOAT, .shape = {.sizes = "N, 8, 3"},
                         .written = true},
            [GRAD_CORNERS] = {"grad_corners", .like = CORNERS},
            [GRAD_CENTERS] = {"grad_centers", V4D_GRADIENT_OF(CENTERS)},
            [GRAD_SIZES] = {"grad_sizes", V4D_GRADIENT_OF(SIZES)},
            [GRAD_ROTATION] = {"grad_rotation", V4D_GRADIENT_OF(ROTATION)},
        },
    .ops = ops,
    .run = run,
    .cpu = {V4D_EACH_ISA(corners)},
    .cuda = true,
};

static void start(v4d_request *request, int op, const v4d_host *host, const v4d_corner_inputs *in) {
    v4d_start(request, &ops[op], host);
    if (v4d_is_given(request, "inputs", in)) {
        request->values[FORM].integer = in->form;
        request->values[CENTERS].tensor = in->centers;
        request->values[SIZES].tensor = in->sizes;
        request->values[ROTATION].tensor = in->rotation;
    }
}

v4d_status v4d_box_corners_forward(const v4d_host *host, const v4d_corner_inputs *inputs,
                                   DLTensor *corners) {
    v4d_request request;
    start(&request, FORWARD, host, inputs);
    request.values[CORNERS].tensor = corners;
    return v4d_run(&request);
}

v4d_status v4d_box_corners_backward(const v4d_host *host, const v4d_corner_inputs *inputs,
                                    const DLTensor *grad_corners, DLTensor *grad_centers,
                                    DLTensor *grad_sizes, DLTensor *grad_rotation) {
    v4d_request request;
    start(&request, BACKWARD, host, inputs);
    request.values[GRAD_CORNERS].tensor = grad_corners;
    request.values[GRAD_CENTERS].tensor = grad_centers;
    request.values[GRAD_SIZES].tensor = grad_sizes;
    request.values[GRAD_ROTATION].tensor = grad_rotation;
    return v4d_run(&request);
}

v4d_status v4d_check_box_corners(const v4d_corner_inputs *inputs, const DLTensor *grad_corners) {
    v4d_request request;
    start(&request, FORWARD, NULL, inputs);
    request.values[GRAD_CORNERS].tensor = grad_corners;
    return v4d_check(&request);
}
