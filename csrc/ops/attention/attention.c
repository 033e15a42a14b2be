// Multi-scale deformable attention: the description, and the functions of the C API.
#include "ops/attention/attention.h"

#include "ops/list.h"
#include "runtime/placement.h"
#include "runtime/scratch.h"
#include "sampling/precision.h"

enum { VALUE = 1, SHAPES, LOCATIONS, WEIGHTS, STARTS, OUTPUT };
enum { GRAD_OUTPUT = OUTPUT + 1, GRAD_VALUE, GRAD_LOCATIONS, GRAD_WEIGHTS };
enum { FORWARD, BACKWARD };

static const v4d_op ops[] = {
    {.name = "ms_deform_attn",
     .family = &v4d_attention_family,
     .inputs = {VALUE, SHAPES, STARTS, LOCATIONS, WEIGHTS},
     .outputs = {OUTPUT},
     .backward = &ops[BACKWARD],
     .onnx = {"MultiScaleDeformableAttention",
              .inputs = {VALUE, SHAPES, LOCATIONS, WEIGHTS, STARTS}}},
    {.name = "ms_deform_attn_backward",
     .family = &v4d_attention_family,
     .inputs = {VALUE, SHAPES, STARTS, LOCATIONS, WEIGHTS, GRAD_OUTPUT},
     .outputs = {GRAD_VALUE, GRAD_LOCATIONS, GRAD_WEIGHTS}},
    {0},
};

/// Views a table of the levels, if it can be read here. One that is left out needs no reading.
static bool view_if_readable(v4d_request *request, int slot) {
    const DLTensor *table = request->values[slot].tensor;
    return !table || (v4d_is_on_cpu(table) && (table->data || table->shape[0] == 0) &&
                      v4d_view_tensor(request, slot));
}

/// The kernels get a copy of the levels, so that they use the very numbers that were checked.
static void read_levels(v4d_request *request) {
    if (!view_if_readable(request, SHAPES) || !view_if_readable(request, STARTS)) {
        return;
    }
    const v4d_view shapes = request->views[SHAPES];
    const v4d_view starts = request->views[STARTS];
    v4d_level *levels = v4d_scratch(&request->call, shapes.shape[0], sizeof(v4d_level));
    int64_t end = 0;
    for (int64_t index = 0; levels && index < shapes.shape[0]; index++) {
        const char *shape = shapes.data + index * shapes.strides[0];
        v4d_level level = {
            .height = v4d_read_integer(shape, shapes.dtype),
            .width = v4d_read_integer(shape + shapes.strides[1], shapes.dtype),
            .start = end,
        };
        if (starts.data) {
            level.start = v4d_read_integer(starts.data + index * starts.strides[0], starts.dtype);
        }
        if (!v4d_level_fits(level, V4D_SIZE(request, 'S'))) {
            const v4d_misfit misfit = {level, index, V4D_SIZE(request, 'S'), starts.data != NULL};
            v4d_refuse_misfit(&request->call, misfit, "");
            return;
        }
        if (level.height == 0 || level.width == 0) {
            level.height = level.width = 0;
        }
        levels[index] = level;
        end = level.start + level.height * level.width;
    }
    request->notes = levels;
}

static bool needs_double(const v4d_attention_problem *problem) {
    bool wide = problem->value.dtype == V4D_FLOAT64 || problem->locations.dtype == V4D_FLOAT64 ||
                problem->weights.dtype == V4D_FLOAT64 || problem->pixels > V4D_SINGLE_PIXEL_LIMIT;
    // If the levels are on the GPU, any one of them might have all the pixels in one row.
    wide |= !problem->levels && problem->pixels >= V4D_SINGLE_SIDE_LIMIT;
    for (int64_t index = 0; problem->levels && index < problem->level_count; index++) {
        wide |= problem->levels[index].height >= V4D_SINGLE_SIDE_LIMIT ||
                problem->levels[index].width >= V4D_SINGLE_SIDE_LIMIT;
    }
    return wide;
}

static void run(v4d_request *request) {
    const v4d_view *views = request->views;
    const DLTensor *starts = request->values[STARTS].tensor;
    const bool backward = request->op == &ops[BACKWARD];
    v4d_attention_problem problem = {
        .backward = backward,
        .batch = V4D_SIZE(request, 'B'),
        .pixels = V4D_SIZE(request, 'S'),
        .heads = V4D_SIZE(request, 'H'),
        .channels = V4D_SIZE(request, 'C'),
        .queries = V4D_SIZE(request, 'Q'),
        .level_count = V4D_SIZE(request, 'L'),
        .points = V4D_SIZE(request, 'P'),
        .levels = request->notes,
        .shapes = views[SHAPES],
        .starts = views[STARTS],
        .shapes_on_cpu = v4d_is_on_cpu(request->values[SHAPES].tensor),
        .starts_on_cpu = !starts || v4d_is_on_cpu(starts),
        .value = views[VALUE],
        .locations = views[LOCATIONS],
        .weights = views[WEIGHTS],
        .output = views[backward ? GRAD_OUTPUT : OUTPUT],
        .grad_value = views[GRAD_VALUE],
        .grad_locations = views[GRAD_LOCATIONS],
        .grad_weights = views[GRAD_WEIGHTS],
    };
    problem.needs_double = needs_double(&problem);
    request->kernel(&request->call, &problem);
}

const v4d_family v4d_attention_family = {
    .name = "attention",
    .arguments =
        {
            [VALUE] = {"value", .shape = {"B, S, H, C", "as (batch, pixels, heads, channels)"}},
            [SHAPES] = {"spatial_shapes", .dtypes = V4D_INT32_OR_INT64, .may_stay_on_cpu = true,
                        .shape = {"L, 2", "as (height, width) of each level"}},
            [LOCATIONS] =
                {"sampling_locations",
                 .shape = {"B, Q, H, L, P, 2",
                           "as (batch, queries, heads, levels, points, xy) to match value "
                           "and spatial_shapes"}},
            [WEIGHTS] = {"attention_weights", .shape = {.sizes = "B, Q, H, L, P"}},
            [STARTS] = {"level_start_index", .dtypes = V4D_INT32_OR_INT64, .may_stay_on_cpu = true,
                        .shape = {.sizes = "L"}, .optional = true, .check = read_levels},
            [OUTPUT] = {"output", .dtypes = V4D_SAME_DTYPE, .like = VALUE, .written = true,
                        .shape = {"B, Q, H*C", "as (batch, queries, heads * channels)"}},
            [GRAD_OUTPUT] = {"grad_output", .like = OUTPUT},
            [GRAD_VALUE] = {"grad_value", V4D_GRADIENT_OF(VALUE)},
            [GRAD_LOCATIONS] = {"grad_sampling_locations", V4D_GRADIENT_OF(LOCATIONS)},
            [GRAD_WEIGHTS] = {"grad_attention_weights", V4D_GRADIENT_OF(WEIGHTS)},
        },
    .ops = ops,
    .run = run,
    .cpu = {V4D_EACH_ISA(attention)},
    .cuda = true,
};

static void start(v4d_request *request, int op, const v4d_host *host,
                  const v4d_attention_inputs *in) {
    v4d_start(request, &ops[op], host);
    if (v4d_is_given(request, "inputs", in)) {
        request->values[VALUE].tensor = in->value;
        request->values[SHAPES].tensor = in->spatial_shapes;
        request->values[STARTS].tensor = in->level_start_index;
        request->values[LOCATIONS].tensor = in->sampling_locations;
        request->values[WEIGHTS].tensor = in->attention_weights;
    }
}

v4d_status v4d_ms_deform_attn_forward(const v4d_host *host, const v4d_attention_inputs *inputs,
                                      DLTensor *output) {
    v4d_request request;
    start(&request, FORWARD, host, inputs);
    request.values[OUTPUT].tensor = output;
    return v4d_run(&request);
}

v4d_status v4d_ms_deform_attn_backward(const v4d_host *host, const v4d_attention_inputs *inputs,
                                       const DLTensor *grad_output, DLTensor *grad_value,
                                       DLTensor *grad_sampling_locations,
                                       DLTensor *grad_attention_weights) {
    v4d_request request;
    start(&request, BACKWARD, host, inputs);
    request.values[GRAD_OUTPUT].tensor = grad_output;
    request.values[GRAD_VALUE].tensor = grad_value;
    request.values[GRAD_LOCATIONS].tensor = grad_sampling_locations;
    request.values[GRAD_WEIGHTS].tensor = grad_attention_weights;
    return v4d_run(&request);
}

v4d_status v4d_check_ms_deform_attn(const v4d_attention_inputs *inputs,
                                    const DLTensor *grad_output) {
    v4d_request request;
    start(&request, FORWARD, NULL, inputs);
    request.values[GRAD_OUTPUT].tensor = grad_output;
    return v4d_check(&request);
}
