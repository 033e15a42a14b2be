// Splits one head's backward pass into parts, which run as separate tasks. Each gradient element
// belongs to one part, which visits the queries in order. So no atomics are needed, and every split
// gives the same bits.
#pragma once

#include "ops/attention/cpu/samples.h"
#include "sampling/cpu/tap_gradients.h"

typedef struct head_part {
    /// TAP_SCATTER gives the gradient of `value`, and TAP_DOTS those of the locations and weights.
    tap_outputs wanted;
    const sample_plan *samples;
    int64_t query, query_end;
    int64_t pixel, pixels;   ///< the range of pixels that the part scatters to
    int64_t channel, length; ///< its range of channels, in whole vectors
} head_part;

/// The list of parts. All heads use the same list.
typedef struct head_split {
    head_part *parts;
    int64_t count;
} head_split;

/// One level, described as a separate problem in which the level starts at pixel 0.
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

/// Whether the levels cover all of `value`, in order and without gaps or overlaps.
static bool levels_are_consecutive(const v4d_attention_problem *problem) {
    int64_t next = 0;
    for (int64_t index = 0; index < problem->level_count; index++) {
        if (problem->levels[index].start != next) {
            return false;
        }
        next += problem->levels[index].height * problem->levels[index].width;
    }
    return next == problem->pixels;
}

/// Appends up to `parts` copies of `whole`, each with a different range of its channels.
static void split_by_channel(head_part whole, int64_t parts, head_split *split) {
    // Each part gets whole cache lines, so that no two threads write to the same line.
    const int64_t step =
        v4d_round_up(v4d_divide_up(whole.length, parts), V4D_CACHE_LINE / sizeof(real));
    for (head_part part = whole; part.channel < whole.length; part.channel += step) {
        part.length = v4d_min(whole.length - part.channel, step);
        split->parts[split->count++] = part;
    }
}

static void split_by_query(head_part whole, int64_t parts, head_split *split) {
    const int64_t step = v4d_divide_up(whole.query_end, parts);
    for (head_part part = whole; part.query < whole.query_end; part.query += step) {
        part.query_end = v4d_min(part.query + step, whole.query_end);
        split->parts[split->count++] = part;
    }
}

/// Makes about `parts` parts. The scatter and the dot products cost about the same, so each gets
/// half. The scatter is split by level and channel, the dots by query. False if memory runs out.
static bool split_head(v4d_call *call, const sample_plan *samples, int64_t parts,
                       head_split *split) {
    const v4d_attention_problem *problem = samples->problem;
    head_part whole = {.wanted = TAP_SCATTER_AND_DOTS,
                       .samples = samples,
                       .query_end = problem->queries,
                       .pixels = problem->pixels,
                       .length = v4d_round_up(problem->channels, LANES)};
    const int64_t half = v4d_divide_up(parts, 2);
    const int64_t levels = half > 1 && levels_are_consecutive(problem) ? problem->level_count : 0;
    *split = (head_split){v4d_scratch(call, 2 * half + levels, sizeof(head_part)), 0};
    level_plan *plans = v4d_scratch(call, levels, sizeof(level_plan));
    if (v4d_failed(call)) {
        return false;
    }
    if (parts == 1) {
        split->parts[split->count++] = whole;
        return true;
    }
    whole.wanted = TAP_SCATTER;
    if (levels == 0) {
        split_by_channel(whole, half, split);
    }
    for (int64_t index = 0; index < levels; index++) {
        if (!plan_level(call, problem, index, &plans[index])) {
            return false;
        }
        head_part part = whole;
        part.samples = &plans[index].samples;
        part.pixel = problem->levels[index].start;
        part.pixels = plans[index].level.height * plans[index].level.width;
        split_by_channel(part, v4d_divide_up(half, levels), split);
    }
    whole.wanted = TAP_DOTS;
    split_by_query(whole, half, split);
    return true;
}
