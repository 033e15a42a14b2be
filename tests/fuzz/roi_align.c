#include "draws.h"
#include "operators.h"
#include "tensors.h"
#include "trial.h"

#include <math.h>

enum { MOST_ROIS = 8 };

typedef struct roi_call {
    v4d_roi_align_inputs *inputs;
    bool backward;
    DLTensor *pooled, *grad_input;
} roi_call;

static v4d_status call(const v4d_host *host, void *arguments) {
    const roi_call *c = arguments;
    return c->backward ? v4d_roi_align_rotated_backward(host, c->inputs, c->pooled, c->grad_input)
                       : v4d_roi_align_rotated_forward(host, c->inputs, c->pooled);
}

static DLTensor *draw_rois(int64_t count, int64_t images) {
    double rows[MOST_ROIS][6] = {{0}};
    for (int64_t roi = 0; roi < count; roi++) {
        const bool strays = images == 0 || one_in(128);
        tensors.mistaken |= strays;
        rows[roi][0] = strays ? -1 : any_below((int)images);
        for (int column = 1; column < 6; column++) {
            rows[roi][column] = one_in(16) ? draw_extreme() : uniform(-5, 30);
        }
    }
    DLTensor *rois =
        input_of(SIZES(count, 6), draw_float_dtype(), rows[0], sizeof rows / sizeof(double));
    tensors.mistaken |= is_expanded(rois);
    return rois;
}

void fuzz_roi_align(void) {
    static const v4d_box_kind kinds[] = {V4D_ROTATED_BOXES, V4D_MMCV_BOXES, V4D_OPENCV_BOXES};
    int64_t budget = 6000;
    const int64_t images = draw(4);
    const int64_t channels = draw_size(&budget);
    const int64_t height = draw_size(&budget);
    const sizes maps = SIZES(images, channels, height, draw_size(&budget));
    const int64_t count = draw(MOST_ROIS + 1);
    const DLDataType dtype = draw_float_dtype();
    v4d_roi_align_inputs in = {.kind = DRAW_FROM(kinds)};
    in.input = draw_floats(maps, dtype, -1, 1);
    in.rois = draw_rois(count, images);
    for (int axis = 0; axis < 2; axis++) {
        in.output_size[axis] = 1 + draw(channels > 70 ? 2 : 9);
    }
    in.spatial_scale = one_in(16) ? draw_extreme() : uniform(0, 2);
    tensors.mistaken |= !isfinite(in.spatial_scale);
    in.sampling_ratio = draw(5) - 1;
    in.aligned = one_in(2);
    roi_call c = {.inputs = mostly(&in)};
    c.backward = one_in(2);
    const sizes pooled = SIZES(count, channels, in.output_size[0], in.output_size[1]);
    c.pooled = c.backward ? draw_floats(pooled, draw_float_dtype(), -1, 1)
                          : draw_output(pooled, dtype, OVERWRITTEN);
    c.grad_input = c.backward ? draw_output(maps, dtype, OVERWRITTEN_STRIDED) : NULL;
    passes_trial(call, &c, v4d_check_roi_align_rotated(c.inputs, c.backward ? c.pooled : NULL));
}
