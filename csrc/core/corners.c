// The entry points from a box's parameters to its corners.
#include "core/box_checks.h"
#include "core/kernels.h"

static const char *const call_name = "box_corners";

static const char *rotation_name(v4d_rotation_form form) {
    return form == V4D_MATRIX ? "matrix" : form == V4D_QUATERNION ? "quaternion" : "yaw";
}

static bool check_inputs(v4d_call *call, const v4d_corner_inputs *in) {
    if (!v4d_check_given(call, "inputs", in) ||
        !v4d_check_floats(call, "centers", in->centers,
                          (v4d_shape){2, {V4D_ANY, 3}, "N", "as (x, y, z)"})) {
        return false;
    }
    if ((unsigned)in->form > V4D_MATRIX) {
        return v4d_fail(call, V4D_INVALID_ARGUMENT, "form must be a v4d_rotation_form, got %d",
                        (int)in->form);
    }
    const int64_t count = in->centers->shape[0];
    v4d_shape rotation = {1, {count}, NULL, "in radians"};
    if (in->form == V4D_QUATERNION) {
        rotation = (v4d_shape){2, {count, 4}, NULL, "as (w, x, y, z)"};
    } else if (in->form == V4D_MATRIX) {
        rotation = (v4d_shape){3, {count, 3, 3}, NULL, "with the box's axes as columns"};
    }
    return v4d_check_floats(call, "sizes", in->sizes,
                            (v4d_shape){2, {count, 3}, NULL, "to match centers"}) &&
           v4d_check_floats(call, rotation_name(in->form), in->rotation, rotation);
}

static v4d_shape corners_shape(const v4d_corner_inputs *in) {
    return (v4d_shape){.rank = 3, .sizes = {in->centers->shape[0], 8, 3}};
}

static bool view_inputs(v4d_call *call, const v4d_corner_inputs *in, v4d_corner_problem *problem) {
    if (!check_inputs(call, in)) {
        return false;
    }
    *problem = (v4d_corner_problem){.form = in->form};
    return v4d_view_input(call, "centers", in->centers, &problem->centers) &&
           v4d_view_input(call, "sizes", in->sizes, &problem->sizes) &&
           v4d_view_input(call, rotation_name(in->form), in->rotation, &problem->rotation);
}

v4d_status v4d_box_corners_forward(const v4d_host *host, const v4d_corner_inputs *inputs,
                                   DLTensor *corners) {
    v4d_call call = v4d_begin(call_name, host);
    const v4d_kernels *kernels = v4d_select_kernels(&call);
    v4d_corner_problem p;
    if (kernels && view_inputs(&call, inputs, &p)) {
        v4d_dtype dtype = v4d_at_least_float32(v4d_at_least_float32(p.centers.dtype, p.sizes.dtype),
                                               p.rotation.dtype);
        if (v4d_view_output(&call, "corners", corners, corners_shape(inputs), dtype, &p.corners)) {
            kernels->corners(&call, &p);
        }
    }
    return v4d_end(&call);
}

v4d_status v4d_box_corners_backward(const v4d_host *host, const v4d_corner_inputs *inputs,
                                    const DLTensor *grad_corners, DLTensor *grad_centers,
                                    DLTensor *grad_sizes, DLTensor *grad_rotation) {
    v4d_call call = v4d_begin(call_name, host);
    const v4d_kernels *kernels = v4d_select_kernels(&call);
    v4d_corner_problem p;
    if (kernels && view_inputs(&call, inputs, &p) &&
        v4d_check_floats(&call, "grad_corners", grad_corners, corners_shape(inputs)) &&
        v4d_view_input(&call, "grad_corners", grad_corners, &p.corners) &&
        v4d_view_gradient(&call, "grad_centers", grad_centers, inputs->centers, &p.grad_centers) &&
        v4d_view_gradient(&call, "grad_sizes", grad_sizes, inputs->sizes, &p.grad_sizes) &&
        v4d_view_gradient(&call, "grad_rotation", grad_rotation, inputs->rotation,
                          &p.grad_rotation)) {
        kernels->corners(&call, &p);
    }
    return v4d_end(&call);
}

v4d_status v4d_check_box_corners(const v4d_corner_inputs *inputs, const DLTensor *grad_corners) {
    v4d_call call = v4d_begin(call_name, NULL);
    if (check_inputs(&call, inputs) && grad_corners) {
        v4d_check_floats(&call, "grad_corners", grad_corners, corners_shape(inputs));
    }
    return v4d_end(&call);
}
