// Deformable attention's entry points.
#include "core/checks.h"
#include "core/kernels.h"
#include "core/scratch.h"

#include <inttypes.h>

static const char *const call_name = "ms_deform_attn";

static bool check_inputs(v4d_call *call, const v4d_attention_inputs *in,
                         v4d_attention_problem *problem) {
    if (!v4d_check_given(call, "inputs", in)) {
        return false;
    }
    v4d_shape value = {
        4, {V4D_ANY, V4D_ANY, V4D_ANY, V4D_ANY}, "BSHC", "as (batch, pixels, heads, channels)"};
    v4d_shape shapes = {2, {V4D_ANY, 2}, "L", "as (height, width) of each level"};
    if (!v4d_check_floats(call, "value", in->value, value) ||
        !v4d_check_integers(call, "spatial_shapes", in->spatial_shapes, shapes)) {
        return false;
    }
    problem->batch = in->value->shape[0];
    problem->pixels = in->value->shape[1];
    problem->heads = in->value->shape[2];
    problem->channels = in->value->shape[3];
    problem->level_count = in->spatial_shapes->shape[0];

    v4d_shape locations = {
        6,
        {problem->batch, V4D_ANY, problem->heads, problem->level_count, V4D_ANY, 2},
        "QP",
        "as (batch, queries, heads, levels, points, xy) to match value and spatial_shapes",
    };
    if (!v4d_check_floats(call, "sampling_locations", in->sampling_locations, locations)) {
        return false;
    }
    problem->queries = in->sampling_locations->shape[1];
    problem->points = in->sampling_locations->shape[4];

    v4d_shape weights = v4d_shape_of(in->sampling_locations);
    weights.rank = 5;
    weights.meaning = "to match sampling_locations";
    v4d_shape starts = {1, {problem->level_count}, NULL, "to match spatial_shapes"};
    return v4d_check_floats(call, "attention_weights", in->attention_weights, weights) &&
           (!in->level_start_index ||
            v4d_check_integers(call, "level_start_index", in->level_start_index, starts));
}

static v4d_shape output_shape(const v4d_attention_problem *problem) {
    return (v4d_shape){
        .rank = 3,
        .sizes = {problem->batch, problem->queries, problem->heads * problem->channels},
        .meaning = "as (batch, queries, heads * channels)",
    };
}

static bool check_level(v4d_call *call, int64_t index, v4d_level level, int64_t pixels,
                        bool start_given) {
    if (level.height < 0 || level.width < 0) {
        return v4d_fail(call, V4D_INVALID_ARGUMENT,
                        "spatial_shapes must not be negative, got (%" PRId64 ", %" PRId64
                        ") for level %" PRId64,
                        level.height, level.width, index);
    }
    if (!v4d_level_fits(level, pixels)) {
        return v4d_fail(call, V4D_INVALID_ARGUMENT,
                        "spatial_shapes%s must keep each level within the %" PRId64
                        " pixels of value, got (%" PRId64 ", %" PRId64 ") from pixel %" PRId64
                        " for level %" PRId64,
                        start_given ? " and level_start_index" : "", pixels, level.height,
                        level.width, level.start, index);
    }
    return true;
}

// The kernels get a copy, so what was checked is what they use.
static bool read_levels(v4d_call *call, const v4d_attention_inputs *in,
                        v4d_attention_problem *problem) {
    const DLTensor *given_starts = in->level_start_index;
    if (!v4d_view_table(call, "spatial_shapes", in->spatial_shapes, &problem->shapes) ||
        (given_starts &&
         !v4d_view_table(call, "level_start_index", given_starts, &problem->starts))) {
        return false;
    }
    problem->shapes_on_cpu = v4d_is_on_cpu(in->spatial_shapes);
    problem->starts_on_cpu = !given_starts || v4d_is_on_cpu(given_starts);
    if (!problem->shapes_on_cpu || !problem->starts_on_cpu) {
        return true;
    }
    const v4d_view shapes = problem->shapes;
    const v4d_view starts = problem->starts;
    v4d_level *levels = v4d_scratch(call, problem->level_count, sizeof(v4d_level));
    if (!levels) {
        return false;
    }
    int64_t end = 0;
    for (int64_t index = 0; index < problem->level_count; index++) {
        const char *shape = shapes.data + index * shapes.strides[0];
        v4d_level level = {
            .height = v4d_read_integer(shape, shapes.dtype),
            .width = v4d_read_integer(shape + shapes.strides[1], shapes.dtype),
            .start = end,
        };
        if (starts.data) {
            level.start = v4d_read_integer(starts.data + index * starts.strides[0], starts.dtype);
        }
        if (!check_level(call, index, level, problem->pixels, starts.data != NULL)) {
            return false;
        }
        if (level.height == 0 || level.width == 0) {
            level.height = level.width = 0;
        }
        levels[index] = level;
        end = level.start + level.height * level.width;
    }
    problem->levels = levels;
    return true;
}

static bool view_inputs(v4d_call *call, const v4d_attention_inputs *in,
                        v4d_attention_problem *problem) {
    return check_inputs(call, in, problem) && read_levels(call, in, problem) &&
           v4d_view_input(call, "value", in->value, &problem->value) &&
           v4d_view_input(call, "sampling_locations", in->sampling_locations,
                          &problem->locations) &&
           v4d_view_input(call, "attention_weights", in->attention_weights, &problem->weights);
}

static v4d_precision precision_for(const v4d_attention_problem *problem) {
    bool wide = problem->value.dtype == V4D_FLOAT64 || problem->locations.dtype == V4D_FLOAT64 ||
                problem->weights.dtype == V4D_FLOAT64 || problem->pixels > V4D_SINGLE_PIXEL_LIMIT;
    // Of levels that can't be seen, only the whole is known.
    wide |= !problem->levels && problem->pixels >= V4D_SINGLE_SIDE_LIMIT;
    for (int64_t index = 0; problem->levels && index < problem->level_count; index++) {
        wide |= problem->levels[index].height >= V4D_SINGLE_SIDE_LIMIT ||
                problem->levels[index].width >= V4D_SINGLE_SIDE_LIMIT;
    }
    return wide ? V4D_DOUBLE : V4D_SINGLE;
}

v4d_status v4d_ms_deform_attn_forward(const v4d_host *host, const v4d_attention_inputs *inputs,
                                      DLTensor *output) {
    v4d_call call = v4d_begin(call_name, host);
    const v4d_kernels *kernels = v4d_select_kernels(&call);
    v4d_attention_problem problem = {0};
    if (kernels && view_inputs(&call, inputs, &problem) &&
        v4d_view_output(&call, "output", output, output_shape(&problem), problem.value.dtype,
                        &problem.output)) {
        kernels->attention_forward[precision_for(&problem)](&call, &problem);
    }
    return v4d_end(&call);
}

v4d_status v4d_ms_deform_attn_backward(const v4d_host *host, const v4d_attention_inputs *inputs,
                                       const DLTensor *grad_output, DLTensor *grad_value,
                                       DLTensor *grad_sampling_locations,
                                       DLTensor *grad_attention_weights) {
    v4d_call call = v4d_begin(call_name, host);
    const v4d_kernels *kernels = v4d_select_kernels(&call);
    v4d_attention_problem problem = {0};
    if (kernels && view_inputs(&call, inputs, &problem) &&
        v4d_check_floats(&call, "grad_output", grad_output, output_shape(&problem)) &&
        v4d_view_input(&call, "grad_output", grad_output, &problem.output) &&
        v4d_view_output(&call, "grad_value", grad_value, v4d_shape_of(inputs->value),
                        problem.value.dtype, &problem.grad_value) &&
        v4d_view_output(&call, "grad_sampling_locations", grad_sampling_locations,
                        v4d_shape_of(inputs->sampling_locations), problem.locations.dtype,
                        &problem.grad_locations) &&
        v4d_view_output(&call, "grad_attention_weights", grad_attention_weights,
                        v4d_shape_of(inputs->attention_weights), problem.weights.dtype,
                        &problem.grad_weights)) {
        kernels->attention_backward[precision_for(&problem)](&call, &problem);
    }
    return v4d_end(&call);
}

static bool is_readable(const DLTensor *tensor) {
    return tensor->data && v4d_is_on_cpu(tensor);
}

v4d_status v4d_check_ms_deform_attn(const v4d_attention_inputs *inputs,
                                    const DLTensor *grad_output) {
    v4d_call call = v4d_begin(call_name, NULL);
    v4d_attention_problem problem = {0};
    if (check_inputs(&call, inputs, &problem) &&
        (!grad_output ||
         v4d_check_floats(&call, "grad_output", grad_output, output_shape(&problem))) &&
        is_readable(inputs->spatial_shapes) &&
        (!inputs->level_start_index || is_readable(inputs->level_start_index))) {
        read_levels(&call, inputs, &problem);
    }
    return v4d_end(&call);
}
