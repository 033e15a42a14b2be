// The sparse operators have no v4d_check_* functions.
#include "draws.h"
#include "operators.h"
#include "tensors.h"
#include "trial.h"

static const v4d_status unchecked = {.code = V4D_OK};
static const DLDataType int32 = {kDLInt, 32, 1};

enum { MOST_SITES = 700 };

typedef struct site_call {
    v4d_site_inputs inputs;
    int64_t columns, taps;
    DLTensor *out_indices, *results[2];
    bool finds_pairs;
} site_call;

static bool reserve(void *context, int64_t rows, DLTensor **outputs) {
    site_call *c = context;
    if (!c->results[0]) {
        c->results[0] =
            draw_output(SIZES(rows, c->finds_pairs ? 2 : c->columns), int32, OVERWRITTEN);
        c->results[1] = c->finds_pairs ? draw_output(SIZES(c->taps), int64, OVERWRITTEN) : NULL;
    }
    outputs[0] = c->results[0];
    outputs[1] = c->results[1];
    return true;
}

static v4d_status find_sites(const v4d_host *host, void *arguments) {
    site_call *c = arguments;
    return c->finds_pairs ? v4d_sparse_pairs(host, &c->inputs, c->out_indices, reserve, c)
                          : v4d_sparse_output_sites(host, &c->inputs, reserve, c);
}

/// Distinct sites, ascending or descending, of which one may then be spoilt.
static DLTensor *draw_sites(const site_call *c) {
    static int64_t values[4 * MOST_SITES];
    const int64_t *size = c->inputs.size;
    const int64_t cells = 2 * size[0] * size[1] * size[2];
    const int gap = 1 + draw(9);
    const bool descends = one_in(2);
    int64_t count = 0;
    for (int64_t at = any_below(gap); at < cells && count < MOST_SITES; at += 1 + any_below(gap)) {
        int64_t rest = descends ? cells - 1 - at : at;
        for (int64_t column = c->columns - 1; column > 0; column--) {
            values[count * c->columns + column] = rest % size[column + 3 - c->columns];
            rest /= size[column + 3 - c->columns];
        }
        values[count++ * c->columns] = rest;
    }
    if (count > 0 && one_in(8)) {
        static const int64_t wrong[] = {-1, 0, 40, INT32_MAX - 1, INT32_MIN};
        values[any_below((int)(count * c->columns))] = DRAW_FROM(wrong);
        tensors.mistaken = true;
    }
    return integers_of(SIZES(count, c->columns), one_in(2) ? int64 : int32, values,
                       count ? count * c->columns : 1);
}

void fuzz_sites(void) {
    site_call c = {.inputs.batch_size = 2, .columns = 2 + draw(3), .taps = 1};
    c.finds_pairs = one_in(2);
    v4d_site_inputs *in = &c.inputs;
    for (int axis = 0; axis < 3; axis++) {
        const bool exists = axis >= 4 - c.columns;
        in->size[axis] = exists ? 1 + draw(14) : 1;
        in->kernel[axis] = exists ? 1 + draw(4) : 1;
        in->padding[axis] = exists ? draw(3) : 0;
        in->stride[axis] = one_in(32) ? INT32_MAX : 1 + draw(3);
        in->dilation[axis] = one_in(32) ? INT32_MAX : 1 + draw(2);
        c.taps *= in->kernel[axis];
        tensors.mistaken |= in->stride[axis] == INT32_MAX ||
                            in->dilation[axis] * (in->kernel[axis] - 1) >= in->size[axis];
    }
    in->indices = draw_sites(&c);
    c.out_indices = c.finds_pairs ? draw_sites(&c) : NULL;
    tensors.mistaken |= is_expanded(in->indices) || is_expanded(c.out_indices);
    if (passes_trial(find_sites, &c, unchecked) && c.finds_pairs && !tensors.mistaken) {
        for (int64_t i = 0; i < count_of(c.results[0]); i++) {
            const int64_t rows = (i % 2 ? c.out_indices : in->indices)->shape[0];
            REQUIRE(integer_at(c.results[0], i) >= 0 && integer_at(c.results[0], i) < rows);
        }
    }
}

typedef struct conv_call {
    v4d_sparse_conv_inputs inputs;
    bool backward;
    DLTensor *output, *gradients[3];
} conv_call;

static v4d_status convolve(const v4d_host *host, void *arguments) {
    const conv_call *c = arguments;
    return c->backward ? v4d_sparse_conv_backward(host, &c->inputs, c->output, c->gradients[0],
                                                  c->gradients[1], c->gradients[2])
                       : v4d_sparse_conv_forward(host, &c->inputs, c->output);
}

/// Any pairs, with repeats and in any order.
static void draw_pairs(v4d_sparse_conv_inputs *in, int64_t taps, int64_t inputs, int64_t outputs) {
    enum { VALUES = 2 * 61 };
    int64_t counts[8] = {0};
    int64_t total = 0;
    for (int64_t tap = 0; tap < taps && inputs && outputs; tap++) {
        counts[tap] = one_in(16) ? 1100 : draw(20);
        total += counts[tap];
    }
    int64_t values[VALUES] = {0};
    for (int i = 0; i < VALUES && total; i++) {
        values[i] = any_below((int)(i % 2 ? outputs : inputs));
    }
    if (one_in(16)) {
        *(one_in(2) ? counts : values + any_below(VALUES)) = one_in(2) ? -1 : INT32_MAX;
        tensors.mistaken = true;
    }
    in->pairs = integers_of(SIZES(total, 2), one_in(2) ? int64 : int32, values, VALUES);
    in->counts = integers_of(SIZES(taps), one_in(2) ? int64 : int32, counts, 8);
    tensors.mistaken |= is_expanded(in->pairs) || is_expanded(in->counts);
    in->out_indices = integers_of(SIZES(outputs, draw(2)), int32, values, 1);
}

void fuzz_sparse_conv(void) {
    int64_t budget = 1500;
    const int64_t channels = draw_size(&budget) % 140, outs = draw_size(&budget) % 140;
    const int64_t inputs = draw(100), outputs = draw(100), taps = draw(5);
    const sizes shapes[] = {SIZES(inputs, channels), SIZES(outs, taps, channels), SIZES(outs)};
    const int count = 2 + draw(2);
    conv_call c = {.backward = one_in(2)};
    const DLTensor **floats[] = {&c.inputs.features, &c.inputs.weight, &c.inputs.bias};
    DLDataType dtypes[3] = {0};
    for (int i = 0; i < count; i++) {
        dtypes[i] = draw_float_dtype();
        *floats[i] = draw_floats(shapes[i], dtypes[i], -1, 1);
        if (c.backward && !one_in(4)) {
            c.gradients[i] = draw_output(shapes[i], dtypes[i], OVERWRITTEN);
        }
    }
    draw_pairs(&c.inputs, taps, inputs, outputs);
    c.output = c.backward ? draw_floats(SIZES(outputs, outs), draw_float_dtype(), -1, 1)
                          : draw_output(SIZES(outputs, outs), dtypes[0], OVERWRITTEN);
    passes_trial(convolve, &c, unchecked);
}
