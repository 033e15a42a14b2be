// Cuts attention's backward pass into parts. Every element of a gradient belongs to one part, which
// goes through the queries in order. So there are no atomics, and the cut changes no bit.
#pragma once

#include "ops/attention/cpu/samples.h"
#include "sampling/cpu/tap_gradients.h"

/// Some of the work of one image and head.
typedef struct head_part {
    /// Sums are value's gradient, and dots give those of the locations and weights.
    tap_outputs wanted;
    const sample_plan *samples;
    int64_t query, query_end;
    int64_t pixel, pixels;   ///< of the sums
    int64_t channel, length; ///< in whole vectors
} head_part;

/// The same for every head.
typedef struct head_cut {
    head_part *parts;
    int64_t count;
} head_cut;

/// One level as a problem of its own, whose first pixel is 0.
typedef struct level_plan {
    v4d_attention_problem problem;
    v4d_level level;
    sample_plan samples;
} level_plan;

static bool plan_level(v4d_call *call, const v4d_attention_problem *whole, int64_t index,
                       level_plan *plan) {
    v4d_attention_problem *problem = &plan->problem;
    plan->level = (v4d_level){whole->levels[index].height, whole->levels[index].width, 0};
    *problem = *whole;
    problem->levels = &plan->level;
    problem->level_count = problem->locations.shape[3] = problem->weights.shape[3] = 1;
    problem->locations.data += index * problem->locations.strides[3];
    problem->weights.data += index * problem->weights.strides[3];
    return plan_samples(call, problem, &plan->samples);
}

/// Whether each pixel is in exactly one level.
static bool levels_tile_value(const v4d_attention_problem *problem) {
    int64_t next = 0;
    for (int64_t index = 0; index < problem->level_count; index++) {
        if (problem->levels[index].start != next) {
            return false;
        }
        next += problem->levels[index].height * problem->levels[index].width;
    }
    return next == problem->pixels;
}

/// Adds parts like `whole` that each have some of its channels.
static void cut_by_channel(head_part whole, int64_t parts, head_cut *cut) {
    // Whole cache lines, so that no two threads write to one.
    const int64_t step =
        v4d_round_up(v4d_divide_up(whole.length, parts), V4D_CACHE_LINE / sizeof(real));
    for (head_part part = whole; part.channel < whole.length; part.channel += step) {
        part.length = v4d_min(whole.length - part.channel, step);
        cut->parts[cut->count++] = part;
    }
}

static void cut_by_query(head_part whole, int64_t parts, head_cut *cut) {
    const int64_t step = v4d_divide_up(whole.query_end, parts);
    for (head_part part = whole; part.query < whole.query_end; part.query += step) {
        part.query_end = v4d_min(part.query + step, whole.query_end);
        cut->parts[cut->count++] = part;
    }
}

/// Makes about `parts` parts. Sums and dots cost about the same, so each gets half of them: sums by
/// level and then by channel, and dots by query. False if there is no memory.
static bool cut_head(v4d_call *call, const sample_plan *samples, int64_t parts, head_cut *cut) {
    const v4d_attention_problem *problem = samples->problem;
    head_part whole = {.wanted = TAP_SUMS_AND_DOTS,
                       .samples = samples,
                       .query_end = problem->queries,
                       .pixels = problem->pixels,
                       .length = v4d_round_up(problem->channels, LANES)};
    const int64_t half = v4d_divide_up(parts, 2);
    const int64_t levels = half > 1 && levels_tile_value(problem) ? problem->level_count : 0;
    *cut = (head_cut){v4d_scratch(call, 2 * half + levels, sizeof(head_part)), 0};
    level_plan *plans = v4d_scratch(call, levels, sizeof(level_plan));
    if (v4d_failed(call)) {
        return false;
    }
    if (parts == 1) {
        cut->parts[cut->count++] = whole;
        return true;
    }
    whole.wanted = TAP_SUMS;
    if (levels == 0) {
        cut_by_channel(whole, half, cut);
    }
    for (int64_t index = 0; index < levels; index++) {
        if (!plan_level(call, problem, index, &plans[index])) {
            return false;
        }
        head_part part = whole;
        part.samples = &plans[index].samples;
        part.pixel = problem->levels[index].start;
        part.pixels = plans[index].level.height * plans[index].level.width;
        cut_by_channel(part, v4d_divide_up(half, levels), cut);
    }
    whole.wanted = TAP_DOTS;
    cut_by_query(whole, half, cut);
    return true;
}
