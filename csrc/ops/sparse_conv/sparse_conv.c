// Sparse convolution: the description, and the functions of the C API.
#include "ops/sparse_conv/sparse_conv.h"

#include "ops/list.h"
#include "points/clouds.h"

enum { FEATURES = 1, WEIGHT, BIAS, PAIRS, COUNTS, OUT_INDICES, OUTPUT };
enum { WANTED = OUTPUT + 1, GRAD_OUTPUT, GRAD_FEATURES, GRAD_WEIGHT, GRAD_BIAS };
enum { FORWARD, BACKWARD };

// Only the number of `out_indices` matters. As a tensor's size it may be symbolic or dynamic, which
// an integer argument can't be.
#define INPUTS FEATURES, WEIGHT, BIAS, PAIRS, COUNTS, OUT_INDICES

static const v4d_op ops[] = {
    {.name = "sparse_conv",
     .family = &v4d_sparse_conv_family,
     .inputs = {INPUTS},
     .outputs = {OUTPUT},
     .backward = &ops[BACKWARD],
     .onnx = {"SparseConv", .inputs = {FEATURES, WEIGHT, PAIRS, COUNTS, OUT_INDICES, BIAS}}},
    {.name = "sparse_conv_backward",
     .family = &v4d_sparse_conv_family,
     .inputs = {GRAD_OUTPUT, WANTED, INPUTS},
     .outputs = {GRAD_FEATURES, GRAD_WEIGHT, GRAD_BIAS}},
    {0},
};

static void check_sizes(v4d_request *request) {
    v4d_check_count(request, FEATURES, V4D_SIZE(request, 'N'), "rows");
    v4d_check_count(request, OUT_INDICES, V4D_SIZE(request, 'M'), "rows");
    v4d_check_count(request, WEIGHT, V4D_SIZE(request, 'K'), "taps");
    v4d_check_count(request, WEIGHT, V4D_SIZE(request, 'C'), "channels");
    v4d_check_count(request, WEIGHT, V4D_SIZE(request, 'O'), "out channels");
    request->unread[OUT_INDICES] = true;
}

static void run(v4d_request *request) {
    const v4d_view *views = request->views;
    const bool backward = request->op == &ops[BACKWARD];
    v4d_sparse_conv_problem problem = {
        .features = views[FEATURES],
        .weight = views[WEIGHT],
        .bias = views[BIAS],
        .pairs = views[PAIRS],
        .counts = views[COUNTS],
        .output = views[backward ? GRAD_OUTPUT : OUTPUT],
        .backward = backward,
        .grad_features = views[GRAD_FEATURES],
        .grad_weight = views[GRAD_WEIGHT],
        .grad_bias = views[GRAD_BIAS],
    };
    for (int slot = FEATURES; slot <= BIAS; slot++) {
        problem.needs_double |= views[slot].dtype == V4D_FLOAT64;
    }
    request->kernel(&request->call, &problem);
}

#define INTEGERS(...) .dtypes = V4D_INT32_OR_INT64, .shape = {__VA_ARGS__}
#define GRADIENT_OF(slot, bit)                                                                     \
    V4D_GRADIENT_OF(slot), .optional = true, .wanted_by = WANTED, .wanted_bit = (bit)

const v4d_family v4d_sparse_conv_family = {
    .name = "sparse_conv",
    .arguments =
        {
            [FEATURES] = {"features", .shape = {"N, C", "as (sites, channels)"}},
            [WEIGHT] = {"weight", .shape = {"O, K, C", "as (out channels, taps, channels)"}},
            [BIAS] = {"bias", .shape = {.sizes = "O"}, .optional = true},
            [PAIRS] = {"pairs", INTEGERS("P, 2", "as the rows of an input and an output")},
            [COUNTS] = {"counts", INTEGERS("K", "with the number of pairs of each tap")},
            [OUT_INDICES] = {"out_indices", INTEGERS(.sizes = "M, D"), .check = check_sizes},
            [OUTPUT] = {"output", .dtypes = V4D_SAME_DTYPE, .like = FEATURES, .written = true,
                        .shape = {"M, O", "as (output sites, out channels)"}},
            [WANTED] = {"wanted", V4D_FLAGS, .length = 3},
            [GRAD_OUTPUT] = {"grad_output", .like = OUTPUT},
            [GRAD_FEATURES] = {"grad_features", GRADIENT_OF(FEATURES, 0)},
            [GRAD_WEIGHT] = {"grad_weight", GRADIENT_OF(WEIGHT, 1)},
            [GRAD_BIAS] = {"grad_bias", GRADIENT_OF(BIAS, 2)},
        },
    .ops = ops,
    .run = run,
    .cpu = {V4D_EACH_ISA(sparse_conv)},
};

static void start(v4d_request *request, int op, const v4d_host *host,
                  const v4d_sparse_conv_inputs *in) {
    v4d_start(request, &ops[op], host);
    if (v4d_is_given(request, "inputs", in)) {
        request->values[FEATURES].tensor = in->features;
        request->values[WEIGHT].tensor = in->weight;
        request->values[BIAS].tensor = in->bias;
        request->values[PAIRS].tensor = in->pairs;
        request->values[COUNTS].tensor = in->counts;
        request->values[OUT_INDICES].tensor = in->out_indices;
    }
}

v4d_status v4d_sparse_conv_forward(const v4d_host *host, const v4d_sparse_conv_inputs *inputs,
                                   DLTensor *output) {
    v4d_request request;
    start(&request, FORWARD, host, inputs);
    request.values[OUTPUT].tensor = output;
    return v4d_run(&request);
}

v4d_status v4d_sparse_conv_backward(const v4d_host *host, const v4d_sparse_conv_inputs *inputs,
                                    const DLTensor *grad_output, DLTensor *grad_features,
                                    DLTensor *grad_weight, DLTensor *grad_bias) {
    v4d_request request;
    start(&request, BACKWARD, host, inputs);
    request.values[GRAD_OUTPUT].tensor = grad_output;
    request.values[GRAD_FEATURES].tensor = grad_features;
    request.values[GRAD_WEIGHT].tensor = grad_weight;
    request.values[GRAD_BIAS].tensor = grad_bias;
    return v4d_run(&request);
}
