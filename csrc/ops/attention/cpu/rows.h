// Provides the rows of `value`, each of which is one pixel's channels in one head. The inner loops
// see only whole vectors in the working precision, whatever the dtype, strides and channel count.
#pragma once

#include "ops/attention/cpu/samples.h"

typedef enum row_source {
    /// The rows are read directly from `value`.
    ROWS_IN_PLACE,
    /// A worker first copies its whole head to contiguous rows. In `value`, a head's row stride is
    /// a multiple of a large power of two, so the rows would use only a few of the cache's sets.
    ROWS_PACKED,
    /// Each tap's row is copied when needed. This is for few samples that can't be read in place.
    ROWS_GATHERED,
} row_source;

typedef struct row_plan {
    row_source source;
    int64_t length; ///< the channels, padded with zeros to whole vectors
    int64_t buffer_rows;
    const real *zeros;
} row_plan;

static bool usable_in_place(const v4d_view *value) {
    return value->dtype == REAL_DTYPE && value->strides[3] == sizeof(real) &&
           value->shape[3] % LANES == 0;
}

/// Whether there are enough samples to pay for copying the whole head.
static bool worth_packing(const v4d_view *value, int64_t samples) {
    const int64_t pixels = value->shape[1];
    return samples > (usable_in_place(value) ? 2 * pixels : pixels / V4D_TAPS);
}

/// `samples` is how many samples one worker takes from one head. Returns false if memory runs out.
static bool plan_rows(v4d_call *call, const v4d_attention_problem *problem, int64_t samples,
                      row_plan *plan) {
    bool in_place = usable_in_place(&problem->value);
    plan->length = v4d_round_up(problem->channels, LANES);
    if (worth_packing(&problem->value, samples)) {
        plan->source = ROWS_PACKED;
        plan->buffer_rows = problem->pixels;
    } else {
        plan->source = in_place ? ROWS_IN_PLACE : ROWS_GATHERED;
        plan->buffer_rows = in_place ? 0 : V4D_TAPS * BLOCK_SAMPLES;
    }
    real *zeros = v4d_scratch(call, plan->length, sizeof(real));
    if (zeros) {
        memset(zeros, 0, (size_t)plan->length * sizeof(real));
    }
    plan->zeros = zeros;
    return zeros != NULL;
}

/// The first pixel of a head in `value` or its gradient.
V4D_INLINE char *head_of(const v4d_view *value, block_span span) {
    return value->data + span.image * value->strides[0] + span.head * value->strides[2];
}

V4D_INLINE void load_row(real *to, int64_t length, const char *from, const v4d_view *view,
                         int64_t stride, int64_t channels) {
    if (channels < length) {
        v_store(to + length - LANES, v_splat(0));
    }
    load_reals(to, from, view->dtype, stride, channels);
}

enum { PREFETCH_ROWS = 48, PREFETCH_QUERIES = 8 };

static void pack_head(const v4d_view *source, const row_plan *plan, block_span span, real *buffer) {
    const v4d_view value = *source;
    const char *head = head_of(&value, span);
    for (int64_t pixel = 0; pixel < value.shape[1]; pixel++) {
        if (pixel + PREFETCH_ROWS < value.shape[1]) {
            prefetch_run(head + (pixel + PREFETCH_ROWS) * value.strides[1],
                         value.shape[3] * value.strides[3]);
        }
        load_row(buffer + pixel * plan->length, plan->length, head + pixel * value.strides[1],
                 &value, value.strides[3], value.shape[3]);
    }
}

/// The table of a head's rows. With ROWS_PACKED, pack_head must have put them in `buffer`.
static row_table value_table(const v4d_view *value, const row_plan *plan, block_span span,
                             const real *buffer) {
    bool packed = plan->source == ROWS_PACKED;
    return (row_table){
        .first = packed ? (const char *)buffer : head_of(value, span),
        .stride = packed ? plan->length * (int64_t)sizeof(real) : value->strides[1],
        .off_map = {plan->zeros, plan->zeros, plan->zeros, plan->zeros},
    };
}

static void gather_rows(const v4d_view *source, const row_plan *plan, int64_t samples, real *buffer,
                        tap_rows *rows) {
    const v4d_view value = *source;
    for (int64_t sample = 0; sample < samples; sample++) {
        for (int tap = 0; tap < V4D_TAPS; tap++) {
            const real *row = row_of(rows, tap, sample);
            if (row != plan->zeros) {
                load_row(buffer, plan->length, (const char *)row, &value, value.strides[3],
                         value.shape[3]);
                rows->at[tap][sample] = (uintptr_t)buffer;
                buffer += plan->length;
            }
        }
    }
}

V4D_INLINE void find_value_rows(const v4d_view *value, const row_plan *plan, row_table table,
                                const sample_block *block, block_span span, real *buffer,
                                tap_rows *rows) {
    address_taps(&block->taps, vectors_in(span), table, rows);
    if (plan->source == ROWS_GATHERED) {
        gather_rows(value, plan, span.queries * span.samples, buffer, rows);
    }
}

/// Zeroes a contiguous tensor.
static void zero_tensor(const v4d_view *view) {
    memset(view->data, 0, (size_t)(view->shape[0] * view->strides[0]));
}
