// Attention's backward pass. A task is one image and head, so nothing else adds to its part of
// value's gradient: no atomics, and the sums' order doesn't depend on the threads.
#ifndef V4D_CPU_ATTENTION_BACKWARD_H
#define V4D_CPU_ATTENTION_BACKWARD_H

#include "core/threads.h"
#include "cpu/attention_rows.h"
#include "cpu/tap_gradients.h"

enum { BACKWARD_TASK_SAMPLES = 1024, BACKWARD_PREFETCH_QUERIES = 8 };

typedef struct backward_worker {
    real *buffer;      ///< for value's rows
    real *grad_head;   ///< unless the gradient is summed in place
    real *grad_output; ///< of one query
    real *discard;     ///< a row for each tap that is off the map
} backward_worker;

typedef struct backward_job {
    sample_plan samples;
    row_plan rows;
    bool sums_in_place;
    backward_worker *workers;
} backward_job;

V4D_INLINE void write_samples(const v4d_view *view, int64_t numbers, block_span span,
                              const real *from) {
    const int64_t count = span.samples * numbers;
    char *to = samples_of(view, span, span.query) + span.sample * numbers * view->item_bytes;
    for (int64_t q = 0; q < span.queries; q++) {
        store_reals(to + q * view->strides[1], view->dtype, from + q * count, count);
    }
}

/// The gradients of the locations and weights, from the dot products.
V4D_INLINE void finish_samples(const sample_plan *plan, block_span span, const sample_block *block,
                               const tap_gradients *gradients) {
    real grad_locations[2 * BLOCK_SAMPLES];
    real grad_weights[BLOCK_SAMPLES];
    for (int64_t v = 0, at = 0; v < vectors_in(span); v++, at += LANES) {
        v4d_interpolation grad =
            place_gradients(&block->taps, gradients, v, v_load(block->weights + at));
        v_store(grad_weights + at, grad.value);
        v_store_zipped(grad_locations + 2 * at,
                       grad.along_x * v_load(plan->widths + span.sample + at),
                       grad.along_y * v_load(plan->heights + span.sample + at));
    }
    write_samples(&plan->problem->grad_locations, 2, span, grad_locations);
    write_samples(&plan->problem->grad_weights, 1, span, grad_weights);
}

/// Zeroes the rows in which a head's gradient is summed, and says where they are.
static row_table start_sums(const backward_job *job, const backward_worker *worker,
                            block_span span) {
    const v4d_view *grad_value = &job->samples.problem->grad_value;
    const int64_t length = job->rows.length;
    if (job->sums_in_place) {
        return table_of_sums(head_of(grad_value, span), grad_value->strides[1], worker->discard,
                             length);
    }
    const int64_t stride = length * (int64_t)sizeof(real);
    memset(worker->grad_head, 0, (size_t)(grad_value->shape[1] * stride));
    return table_of_sums(worker->grad_head, stride, worker->discard, length);
}

static void unpack_head(const v4d_view *target, int64_t length, block_span span, const real *sums) {
    const v4d_view grad = *target;
    char *head = head_of(&grad, span);
    for (int64_t pixel = 0; pixel < grad.shape[1]; pixel++) {
        if (pixel + PREFETCH_ROWS < grad.shape[1]) {
            prefetch_run(head + (pixel + PREFETCH_ROWS) * grad.strides[1], grad.strides[2]);
        }
        store_reals(head + pixel * grad.strides[1], grad.dtype, sums + pixel * length,
                    grad.shape[3]);
    }
}

static void run_backward_task(const void *argument, int64_t task, int worker_index) {
    const backward_job *job = argument;
    const v4d_attention_problem *problem = job->samples.problem;
    const backward_worker *worker = &job->workers[worker_index];
    const v4d_view *grad_output = &problem->output;
    block_span span = {.image = task / problem->heads, .head = task % problem->heads};
    if (job->rows.source == ROWS_PACKED) {
        pack_head(&problem->value, &job->rows, span, worker->buffer);
    }
    const row_table values = value_table(&problem->value, &job->rows, span, worker->buffer);
    const row_table grads = start_sums(job, worker, span);

    sample_block block = {0};
    tap_gradients gradients = {0};
    while (next_block(&job->samples, &span, problem->queries)) {
        place_samples(&job->samples, span, &block);
        find_value_rows(&problem->value, &job->rows, values, &block, span, worker->buffer,
                        &gradients.values);
        address_taps(&block.taps, vectors_in(span), grads, &gradients.sums);
        for (int64_t q = 0; q < span.queries; q++) {
            int64_t ahead =
                v4d_min(span.query + q + BACKWARD_PREFETCH_QUERIES, problem->queries - 1);
            prefetch_samples(&problem->locations, &problem->weights, span, ahead);
            prefetch_samples(&problem->grad_locations, &problem->grad_weights, span, ahead);
            prefetch_run(output_of(problem, span, ahead),
                         problem->channels * grad_output->strides[2]);
            load_row(worker->grad_output, job->rows.length,
                     output_of(problem, span, span.query + q), grad_output, grad_output->strides[2],
                     problem->channels);
            spread_rows(&block.taps, &gradients, TAP_SUMS_AND_DOTS, q * span.samples,
                        (q + 1) * span.samples, job->rows.length, worker->grad_output);
        }
        finish_samples(&job->samples, span, &block, &gradients);
    }
    if (!job->sums_in_place) {
        unpack_head(&problem->grad_value, job->rows.length, span, worker->grad_head);
    }
}

enum { ZERO_TASK_BYTES = 1 << 19 };

static void zero_part(const void *argument, int64_t task, int worker) {
    (void)worker;
    const v4d_view *view = argument;
    int64_t remaining = view->shape[0] * view->strides[0] - task * ZERO_TASK_BYTES;
    memset(view->data + task * ZERO_TASK_BYTES, 0, (size_t)v4d_min(remaining, ZERO_TASK_BYTES));
}

static void attention_backward(v4d_call *call, const v4d_attention_problem *problem) {
    const int64_t tasks = problem->batch * problem->heads;
    const int64_t head_samples = problem->queries * problem->level_count * problem->points;
    if (tasks * head_samples == 0 || problem->channels * problem->pixels == 0) {
        zero_tensor(&problem->grad_value);
        zero_tensor(&problem->grad_locations);
        zero_tensor(&problem->grad_weights);
        return;
    }
    backward_job job;
    const int64_t effort = tasks * (head_samples + problem->pixels / V4D_TAPS);
    const int workers = v4d_workers(call, v4d_min(tasks, effort / BACKWARD_TASK_SAMPLES));
    job.workers = v4d_scratch(call, workers, sizeof(backward_worker));
    if (!plan_samples(call, problem, &job.samples) ||
        !plan_rows(call, problem, head_samples, &job.rows)) {
        return;
    }
    job.sums_in_place = job.rows.source != ROWS_PACKED && usable_in_place(&problem->grad_value);
    const int64_t row_bytes = job.rows.length * (int64_t)sizeof(real);
    for (int worker = 0; worker < workers; worker++) {
        job.workers[worker] = (backward_worker){
            .buffer = v4d_scratch(call, job.rows.buffer_rows, row_bytes),
            .grad_head = v4d_scratch(call, job.sums_in_place ? 0 : problem->pixels, row_bytes),
            .grad_output = v4d_scratch(call, 1, row_bytes),
            .discard = v4d_scratch(call, V4D_TAPS, row_bytes),
        };
    }
    if (v4d_failed(call)) {
        return;
    }
    if (job.sums_in_place) {
        int64_t parts =
            v4d_divide_up(problem->batch * problem->grad_value.strides[0], ZERO_TASK_BYTES);
        v4d_parallel_for(call, v4d_workers(call, parts), parts, zero_part, &problem->grad_value);
    }
    v4d_parallel_for(call, workers, tasks, run_backward_task, &job);
}

#endif
