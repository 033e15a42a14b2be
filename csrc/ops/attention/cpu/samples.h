// Splits attention's samples into blocks, reads their locations and weights, and finds their taps.
#pragma once

#include "ops/attention/attention.h"
#include "sampling/cpu/taps.h"
#include "simd/cpu/convert.h"

/// The samples in one block. They are those of several whole queries of one head or, if a query has
/// more than BLOCK_SAMPLES, some of that query's.
typedef struct block_span {
    int64_t image, head, query, queries;
    int64_t sample, samples; ///< the range of samples within each query
} block_span;

typedef struct sample_block {
    tap_block taps;
    real locations[2 * BLOCK_SAMPLES], weights[BLOCK_SAMPLES];
} sample_block;

typedef struct sample_plan {
    const v4d_attention_problem *problem;
    int64_t samples; ///< per query and head
    int64_t block_queries;
    bool dense; ///< whether one query's locations and weights are contiguous
    /// The size and first pixel of each sample's level, for one query. The arrays repeat that
    /// sequence to fill whole blocks.
    real *widths, *heights;
    lane_int *starts;
} sample_plan;

/// The problem must have at least one sample. Returns false if memory runs out.
static bool plan_samples(v4d_call *call, const v4d_attention_problem *problem, sample_plan *plan) {
    const int64_t samples = problem->level_count * problem->points;
    const int64_t length = v4d_round_up(samples, BLOCK_SAMPLES);
    *plan = (sample_plan){
        .problem = problem,
        .samples = samples,
        .block_queries = v4d_max(BLOCK_SAMPLES / samples, 1),
        .dense = v4d_is_dense(&problem->locations, 3, 6) && v4d_is_dense(&problem->weights, 3, 5),
        .widths = v4d_scratch(call, length, sizeof(real)),
        .heights = v4d_scratch(call, length, sizeof(real)),
        .starts = v4d_scratch(call, length, sizeof(lane_int)),
    };
    if (v4d_failed(call)) {
        return false;
    }
    for (int64_t i = 0; i < length; i++) {
        v4d_level level = problem->levels[i % samples / problem->points];
        plan->widths[i] = (real)level.width;
        plan->heights[i] = (real)level.height;
        plan->starts[i] = (lane_int)level.start;
    }
    return true;
}

/// Advances to the next block before `query_end`. Start with `queries` and `samples` at 0.
V4D_INLINE bool next_block(const sample_plan *plan, block_span *span, int64_t query_end) {
    span->sample += span->samples;
    if (span->sample == plan->samples) {
        span->sample = 0;
        span->query += span->queries;
    }
    span->queries = v4d_min(plan->block_queries, query_end - span->query);
    span->samples = v4d_min(BLOCK_SAMPLES, plan->samples - span->sample);
    return span->queries > 0;
}

/// The start of one query and head in a tensor of (batch, queries, heads, ...).
V4D_INLINE char *samples_of(const v4d_view *view, block_span span, int64_t query) {
    return view->data + span.image * view->strides[0] + query * view->strides[1] +
           span.head * view->strides[2];
}

/// The start of one query and head in the output or its gradient, which merge heads and channels.
V4D_INLINE char *output_of(const v4d_attention_problem *problem, block_span span, int64_t query) {
    const v4d_view *view = &problem->output;
    return view->data + span.image * view->strides[0] + query * view->strides[1] +
           span.head * problem->channels * view->strides[2];
}

static void read_strided_samples(const v4d_attention_problem *problem, block_span span,
                                 sample_block *block) {
    const v4d_view *locations = &problem->locations;
    const v4d_view *weights = &problem->weights;
    for (int64_t q = 0, at = 0; q < span.queries; q++) {
        const char *xy = samples_of(locations, span, span.query + q);
        const char *weight = samples_of(weights, span, span.query + q);
        int64_t level = span.sample / problem->points;
        int64_t point = span.sample % problem->points;
        for (int64_t end = at + span.samples; at < end; at++) {
            const char *x = xy + level * locations->strides[3] + point * locations->strides[4];
            block->locations[2 * at] = (real)v4d_read_float(x, locations->dtype);
            block->locations[2 * at + 1] =
                (real)v4d_read_float(x + locations->strides[5], locations->dtype);
            block->weights[at] = (real)v4d_read_float(
                weight + level * weights->strides[3] + point * weights->strides[4], weights->dtype);
            if (++point == problem->points) {
                point = 0;
                level++;
            }
        }
    }
}

V4D_INLINE void read_dense_samples(const v4d_view *view, int64_t per_sample, block_span span,
                                   real *to) {
    const v4d_dtype dtype = view->dtype;
    const int64_t item_bytes = view->item_bytes;
    const int64_t stride = view->strides[1];
    const int64_t count = span.samples * per_sample;
    const char *from = samples_of(view, span, span.query) + span.sample * per_sample * item_bytes;
    for (int64_t q = 0; q < span.queries; q++) {
        load_reals(to + q * count, from + q * stride, dtype, item_bytes, count);
    }
}

V4D_INLINE int64_t vectors_in(block_span span) {
    return v4d_divide_up(span.queries * span.samples, LANES);
}

/// Lanes past the span keep old numbers, which is harmless if `block` was zeroed before first use.
V4D_INLINE void locate_samples(const sample_plan *plan, block_span span, sample_block *block) {
    if (plan->dense) {
        read_dense_samples(&plan->problem->locations, 2, span, block->locations);
        read_dense_samples(&plan->problem->weights, 1, span, block->weights);
    } else {
        read_strided_samples(plan->problem, span, block);
    }
    const real *widths = plan->widths + span.sample;
    const real *heights = plan->heights + span.sample;
    const lane_int *starts = plan->starts + span.sample;
    for (int64_t v = 0, at = 0; v < vectors_in(span); v++, at += LANES) {
        lane_maps maps = {.width = v_load(widths + at), .height = v_load(heights + at)};
        memcpy(&maps.start, starts + at, sizeof maps.start);
        vreal x;
        vreal y;
        v_unzip(v_load(block->locations + 2 * at), v_load(block->locations + 2 * at + LANES), &x,
                &y);
        set_taps(&block->taps, v, maps, v4d_locate(x, maps.width), v4d_locate(y, maps.height),
                 v_load(block->weights + at));
    }
}

/// Prefetches one query's locations and weights, or their gradients.
V4D_INLINE void prefetch_samples(const v4d_view *locations, const v4d_view *weights,
                                 block_span span, int64_t query) {
    prefetch_run(samples_of(locations, span, query), 2 * span.samples * locations->item_bytes);
    prefetch_run(samples_of(weights, span, query), span.samples * weights->item_bytes);
}
