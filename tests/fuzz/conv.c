#include "draws.h"
#include "operators.h"
#include "tensors.h"
#include "trial.h"

enum { INPUT, OFFSET, WEIGHT, BIAS, MASK, ARGUMENTS };

typedef struct conv_call {
    v4d_conv_inputs *inputs;
    bool backward;
    DLTensor *output;
    v4d_conv_gradients *gradients;
} conv_call;

static v4d_status call(const v4d_host *host, void *arguments) {
    const conv_call *c = arguments;
    return c->backward ? v4d_deform_conv2d_backward(host, c->inputs, c->output, c->gradients)
                       : v4d_deform_conv2d_forward(host, c->inputs, c->output);
}

static int64_t draw_step(void) {
    static const int64_t huge[] = {1 << 12, 1 << 22, (1 << 24) + 1, 1 << 28, 1 << 30, INT32_MAX};
    return one_in(8) ? DRAW_FROM(huge) : one_in(3) ? 2 + draw(3) : 1;
}

/// Draws the geometry for so many outputs, and gives the input's size. Padding takes up what it can
/// of huge steps; beyond that the input is giant, and so expanded.
static int64_t draw_axis(v4d_conv_inputs *in, int axis, int64_t kernel, int64_t outputs) {
    in->stride[axis] = draw_step();
    in->dilation[axis] = draw_step();
    const int64_t padded = (outputs - 1) * in->stride[axis] + in->dilation[axis] * (kernel - 1) + 1;
    const int64_t wanted = padded > 2000 ? padded / 2 - draw(6) : draw(3);
    const int64_t most = padded / 2 < INT32_MAX ? padded / 2 : INT32_MAX;
    in->padding[axis] = wanted < most ? wanted : most;
    const int64_t size = padded - 2 * in->padding[axis];
    tensors.mistaken |= size > INT32_MAX / 2;
    return size + draw(4) % in->stride[axis];
}

static void spoil_geometry(v4d_conv_inputs *in) {
    static const int64_t wrong[] = {0, -1, 3, INT32_MAX, (int64_t)1 << 31, INT64_MAX, INT64_MIN};
    int64_t *const fields[] = {
        &in->stride[0],   &in->stride[1], &in->padding[0], &in->padding[1], &in->dilation[0],
        &in->dilation[1], &in->kernel[0], &in->kernel[1],  &in->groups,     &in->offset_groups};
    int64_t *field = DRAW_FROM(fields);
    *field = DRAW_FROM(wrong);
    tensors.mistaken = true;
}

/// Gives the output's shape.
static sizes draw_shapes(v4d_conv_inputs *in, sizes shapes[ARGUMENTS]) {
    const int64_t groups = one_in(2) ? 1 + draw(6) : 1, offset_groups = one_in(2) ? 1 + draw(4) : 1;
    int64_t kernel[2], grid[2], size[2], depth = 70 / (groups * offset_groups), width = 20;
    const int64_t unit = groups % offset_groups ? groups * offset_groups : groups;
    const int64_t channels = unit * (draw_size(&depth) + !draw(8));
    const int64_t outputs = groups * draw_size(&width);
    int64_t pixels = (one_in(8) ? 20000 : 1500) / (channels + outputs + 4) + 1;
    // Enough work for more workers than there are blocks of channels.
    const bool heavy = one_in(32);
    pixels = heavy ? 40 : pixels;
    for (int axis = 0; axis < 2; axis++) {
        kernel[axis] = heavy ? 4 + draw(4) : 1 + draw(3);
        grid[axis] = draw_size(&pixels);
        grid[axis] += heavy ? 11 : grid[axis] == 0;
        size[axis] = draw_axis(in, axis, kernel[axis], grid[axis]);
        in->kernel[axis] = one_in(2) ? kernel[axis] : 0;
    }
    const int64_t batch = draw_size(&pixels), points = offset_groups * kernel[0] * kernel[1];
    in->groups = one_in(2) ? groups : 0;
    in->offset_groups = one_in(2) ? offset_groups : 0;
    tensors.mistaken |= channels == 0;
    shapes[INPUT] = SIZES(batch, channels, size[0], size[1]);
    shapes[OFFSET] = SIZES(batch, 2 * points, grid[0], grid[1]);
    shapes[WEIGHT] = SIZES(outputs, channels / groups, kernel[0], kernel[1]);
    shapes[BIAS] = SIZES(outputs);
    shapes[MASK] = SIZES(batch, points, grid[0], grid[1]);
    return SIZES(batch, outputs, grid[0], grid[1]);
}

void fuzz_conv(void) {
    v4d_conv_inputs in = {0};
    sizes shapes[ARGUMENTS];
    const sizes output = draw_shapes(&in, shapes);
    if (one_in(32)) {
        spoil_geometry(&in);
    }
    v4d_conv_gradients grad = {.accumulate = one_in(2)};
    grad.weight_scale = one_in(4) ? draw_extreme() : 1;
    conv_call c = {.inputs = mostly(&in)};
    c.backward = one_in(2);
    c.gradients = c.backward ? mostly(&grad) : NULL;
    const DLTensor **inputs[] = {&in.input, &in.offset, &in.weight, &in.bias, &in.mask};
    DLTensor **gradients[] = {&grad.input, &grad.offset, &grad.weight, &grad.bias, &grad.mask};
    const DLDataType usual = draw_float_dtype();
    for (int i = 0; i < ARGUMENTS; i++) {
        if (i >= BIAS && one_in(3)) {
            continue;
        }
        const DLDataType dtype = i != INPUT && one_in(8) ? draw_float_dtype() : usual;
        *inputs[i] = draw_floats(shapes[i], dtype, -3, 3);
        if (c.backward && !one_in(4)) {
            const bool added = grad.accumulate && i != OFFSET && i != MASK;
            *gradients[i] = draw_output(shapes[i], dtype, added ? ADDED_TO : OVERWRITTEN_STRIDED);
        }
    }
    c.output = c.backward ? draw_floats(output, draw_float_dtype(), -1, 1)
                          : draw_output(output, usual, OVERWRITTEN_STRIDED);
    passes_trial(call, &c, v4d_check_deform_conv2d(c.inputs, c.output, c.gradients));
}
