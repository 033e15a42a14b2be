// The gradients of the weight and the bias. Each tap's pairs are cut into segments, whose length
// depends only on the number of pairs. A task sums one segment, and the sums are added in order.
#pragma once

#include "ops/sparse_conv/cpu/tiles.h"

/// The rows of a chunk of pairs stay in L1 while all tiles of the gradient are computed from them.
enum { CHUNK = 64, SHORTEST_SEGMENT = 1024, WHOLE_SEGMENTS = 48 };

typedef struct segment {
    int64_t begin, end;
} segment;

typedef struct weight_job {
    const v4d_sparse_conv_problem *problem;
    matrix_rows features, gradients;
    int64_t outs, width; ///< `width` is the number of channels, rounded up to whole vectors
    segment *segments;
    /// Each tap has the segments from its entry to the next one, and at least one.
    int64_t *first_segments;
    real *sums; ///< by segment, out channel and channel
} weight_job;

typedef struct chunk {
    const real *features[CHUNK], *gradients[CHUNK];
    int64_t count;
} chunk;

V4D_INLINE void sum_tile(const chunk *c, int64_t out, int64_t column, real *to, int64_t width,
                         int count, int vectors) {
    tile_sums sums;
    clear_tile(sums, count, vectors);
    V4D_UNROLL(2)
    for (int64_t pair = 0; pair < c->count; pair++) {
        const real *factors[PRODUCT_ROWS];
        V4D_UNROLL(6)
        for (int row = 0; row < count; row++) {
            factors[row] = c->gradients[pair] + out + row;
        }
        add_outer_product(sums, count, vectors, factors, 0, c->features[pair] + column,
                          ADJACENT_PAIRS);
    }
    V4D_UNROLL(6)
    for (int row = 0; row < count; row++) {
        store_tile_row(to + (out + row) * width + column, sums[row], vectors, true);
    }
}

V4D_INLINE void sum_panel(const weight_job *job, const chunk *c, int64_t column, real *to,
                          int vectors) {
    int64_t out = 0;
    // The last 8 rows are split as 4 + 4, because fewer rows can't hide the FMA's latency.
    for (; job->outs - out >= PRODUCT_ROWS && job->outs - out != 8; out += PRODUCT_ROWS) {
        sum_tile(c, out, column, to, job->width, PRODUCT_ROWS, vectors);
    }
    for (; job->outs - out >= 4; out += 4) {
        sum_tile(c, out, column, to, job->width, 4, vectors);
    }
    for (; out < job->outs; out++) {
        sum_tile(c, out, column, to, job->width, 1, vectors);
    }
}

static void sum_segment(const void *argument, int64_t task, int worker) {
    (void)worker;
    const weight_job *job = argument;
    const v4d_view pairs = job->problem->pairs;
    const segment own = job->segments[task];
    real *to = job->sums + task * job->outs * job->width;
    memset(to, 0, (size_t)(job->outs * job->width) * sizeof(real));
    for (int64_t first = own.begin; first < own.end; first += CHUNK) {
        chunk c;
        c.count = v4d_min(own.end - first, CHUNK);
        for (int64_t i = 0; i < c.count; i++) {
            c.features[i] =
                job->features.data + v4d_index_at(&pairs, first + i, 0) * job->features.stride;
            c.gradients[i] =
                job->gradients.data + v4d_index_at(&pairs, first + i, 1) * job->gradients.stride;
        }
        for (int64_t column = 0; column < job->width;) {
            const int vectors = panel_vectors(job->width - column);
            if (vectors == MOST_VECTORS) {
                sum_panel(job, &c, column, to, MOST_VECTORS);
            } else if (MOST_VECTORS > 2 && vectors == 2) {
                sum_panel(job, &c, column, to, 2);
            } else {
                sum_panel(job, &c, column, to, 1);
            }
            column += (int64_t)vectors * LANES;
        }
    }
}

static void store_tap(const void *argument, int64_t tap, int worker) {
    (void)worker;
    const weight_job *job = argument;
    const int64_t size = job->outs * job->width;
    real *total = job->sums + job->first_segments[tap] * size;
    for (int64_t later = job->first_segments[tap] + 1; later < job->first_segments[tap + 1];
         later++) {
        for (int64_t at = 0; at < size; at += LANES) {
            v_store(total + at, v_load(total + at) + v_load(job->sums + later * size + at));
        }
    }
    const v4d_view *to = &job->problem->grad_weight;
    for (int64_t out = 0; out < job->outs; out++) {
        store_reals(to->data + (out * to->shape[1] + tap) * to->shape[2] * to->item_bytes,
                    to->dtype, total + out * job->width, to->shape[2]);
    }
}

/// The pairs and their counts must have been checked.
static void prepare_weight_gradient(v4d_call *call, weight_job *job) {
    const v4d_sparse_conv_problem *p = job->problem;
    const int64_t taps = p->counts.shape[0];
    const int64_t length =
        v4d_max(v4d_divide_up(p->pairs.shape[0], WHOLE_SEGMENTS), SHORTEST_SEGMENT);
    job->features = read_rows(call, &p->features, true);
    job->outs = p->weight.shape[0];
    job->width = v4d_round_up(p->weight.shape[2], LANES);
    job->segments = v4d_scratch(call, taps + WHOLE_SEGMENTS, sizeof(segment));
    job->first_segments = v4d_scratch(call, taps + 1, sizeof(int64_t));
    if (v4d_failed(call)) {
        return;
    }
    int64_t count = 0;
    for (int64_t tap = 0, begin = 0; tap < taps; tap++) {
        const int64_t end = begin + v4d_index_at(&p->counts, tap, 0);
        job->first_segments[tap] = count;
        do {
            job->segments[count] = (segment){begin, v4d_min(begin + length, end)};
            begin = job->segments[count++].end;
        } while (begin < end);
    }
    job->first_segments[taps] = count;
    job->sums = v4d_scratch(call, count * job->outs, job->width * (int64_t)sizeof(real));
}

static void run_weight_gradient(const v4d_call *call, const weight_job *job) {
    const int64_t taps = job->problem->counts.shape[0];
    const int64_t segments = job->first_segments[taps];
    const int workers =
        count_workers(call, segments, job->problem->pairs.shape[0], job->outs * job->width);
    v4d_parallel_for(call, workers, segments, sum_segment, job);
    v4d_parallel_for(call, workers, taps, store_tap, job);
}

/// A task has one vector of out channels. It adds in double, because it has a term for every site.
static void sum_bias_gradient(const void *argument, int64_t task, int worker) {
    (void)worker;
    const weight_job *job = argument;
    const int64_t count = job->problem->output.shape[0];
    double totals[LANES] = {0};
    for (int64_t row = 0; row < count; row++) {
        const real *gradients = job->gradients.data + row * job->gradients.stride + task * LANES;
        for (int lane = 0; lane < LANES; lane++) {
            totals[lane] += gradients[lane];
        }
    }
    const v4d_view *to = &job->problem->grad_bias;
    for (int64_t out = task * LANES; out < v4d_min((task + 1) * LANES, to->shape[0]); out++) {
        v4d_write_float(to->data + out * to->item_bytes, to->dtype, totals[out % LANES]);
    }
}
