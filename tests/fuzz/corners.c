#include "draws.h"
#include "operators.h"
#include "tensors.h"
#include "trial.h"

typedef struct corners_call {
    v4d_corner_inputs *inputs;
    bool backward;
    DLTensor *corners, *gradients[3];
} corners_call;

static v4d_status call(const v4d_host *host, void *arguments) {
    const corners_call *c = arguments;
    return c->backward ? v4d_box_corners_backward(host, c->inputs, c->corners, c->gradients[0],
                                                  c->gradients[1], c->gradients[2])
                       : v4d_box_corners_forward(host, c->inputs, c->corners);
}

void fuzz_corners(void) {
    int64_t budget = 1100;
    const int64_t count = draw_size(&budget);
    v4d_corner_inputs in = {.form = (v4d_rotation_form)draw_enumerator(5)};
    const sizes rotation = in.form == V4D_MATRIX       ? SIZES(count, 3, 3)
                           : in.form == V4D_QUATERNION ? SIZES(count, 4)
                                                       : SIZES(count);
    const sizes shapes[] = {SIZES(count, 3), SIZES(count, 3), rotation};
    const DLTensor **inputs[] = {&in.centers, &in.sizes, &in.rotation};
    corners_call c = {.inputs = mostly(&in)};
    c.backward = one_in(2);
    DLDataType widest = float32;
    for (int i = 0; i < 3; i++) {
        const DLDataType dtype = draw_float_dtype();
        widest = result_dtype(widest, dtype);
        *inputs[i] = draw_floats(shapes[i], dtype, -7, 7);
        c.gradients[i] = c.backward ? draw_output(shapes[i], dtype, OVERWRITTEN) : NULL;
    }
    c.corners = c.backward ? draw_floats(SIZES(count, 8, 3), draw_float_dtype(), -1, 1)
                           : draw_output(SIZES(count, 8, 3), widest, OVERWRITTEN);
    passes_trial(call, &c, v4d_check_box_corners(c.inputs, c.backward ? c.corners : NULL));
}
