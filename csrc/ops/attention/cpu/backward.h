// Attention's backward pass. A task is one head of one image, or one part of a head (see parts.h).
#pragma once

#include "ops/attention/cpu/parts.h"
#include "ops/attention/cpu/rows.h"
#include "runtime/threads.h"

enum { BACKWARD_TASK_SAMPLES = 1024, ZERO_TASK_BYTES = 1 << 19 };

typedef struct backward_worker {
    real *buffer;      ///< packed or gathered rows of `value`
    real *grad_output; ///< the output's gradient for one query
    real *discard;     ///< a row for each tap that is off the map
} backward_worker;

typedef struct backward_job {
    sample_plan samples;
    row_plan rows;
    head_split split;
    /// The gradient of `value`, in packed rows. It holds one head per worker, or every head if
    /// heads are split into parts. NULL if the gradient is summed in place.
    real *sums;
    backward_worker *workers;
} backward_job;

V4D_INLINE void write_samples(const v4d_view *view, int64_t per_sample, block_span span,
                              const real *from) {
    const int64_t count = span.samples * per_sample;
    char *to = samples_of(view, span, span.query) + span.sample * per_sample * view->item_bytes;
    for (int64_t q = 0; q < span.queries; q++) {
        store_reals(to + q * view->strides[1], view->dtype, from + q * count, count);
    }
}

/// Writes the gradients of a block's locations and weights, which follow from the dot products.
V4D_INLINE void write_sample_gradients(const sample_plan *plan, block_span span,
                                       const sample_block *block, const tap_gradients *gradients) {
    real grad_locations[2 * BLOCK_SAMPLES];
    real grad_weights[BLOCK_SAMPLES];
    for (int64_t v = 0, at = 0; v < vectors_in(span); v++, at += LANES) {
        v4d_interpolation grad =
            gradients_from_dots(&block->taps, gradients, v, v_load(block->weights + at));
        v_store(grad_weights + at, grad.value);
        v_store_zipped(grad_locations + 2 * at, grad.d_dx * v_load(plan->widths + span.sample + at),
                       grad.d_dy * v_load(plan->heights + span.sample + at));
    }
    write_samples(&plan->problem->grad_locations, 2, span, grad_locations);
    write_samples(&plan->problem->grad_weights, 1, span, grad_weights);
}

/// The address of a part's first pixel and channel in the gradient of `value`.
V4D_INLINE char *grad_value_of(const v4d_view *grad, const head_part *part, block_span span) {
    return head_of(grad, span) + part->pixel * grad->strides[1] + part->channel * grad->item_bytes;
}

static void unpack_sums(const v4d_view *target, const head_part *part, block_span span,
                        const real *sums) {
    const v4d_view grad = *target;
    const int64_t channels = v4d_min(grad.shape[3] - part->channel, part->length);
    char *first = grad_value_of(&grad, part, span);
    for (int64_t pixel = 0; pixel < part->pixels; pixel++) {
        if (pixel + PREFETCH_ROWS < part->pixels) {
            prefetch_run(first + (pixel + PREFETCH_ROWS) * grad.strides[1],
                         channels * grad.item_bytes);
        }
        store_reals(first + pixel * grad.strides[1], grad.dtype, sums + pixel * part->length,
                    channels);
    }
}

/// Backpropagates the output's gradient for each of a block's queries through that query's samples.
V4D_INLINE void backprop_block(const head_part *part, tap_outputs wanted, block_span span,
                               const sample_block *block, tap_gradients *gradients, real *row) {
    const v4d_attention_problem *problem = part->samples->problem;
    const v4d_view *grad_output = &problem->output;
    const int64_t stride = grad_output->strides[2];
    const int64_t skipped = part->channel * stride;
    const int64_t length = part->length;
    const int64_t channels = v4d_min(problem->channels - part->channel, length);
    for (int64_t q = 0; q < span.queries; q++) {
        int64_t ahead = v4d_min(span.query + q + PREFETCH_QUERIES, part->query_end - 1);
        prefetch_samples(&problem->locations, &problem->weights, span, ahead);
        if (wanted & TAP_DOTS) {
            prefetch_samples(&problem->grad_locations, &problem->grad_weights, span, ahead);
        }
        prefetch_run(output_of(problem, span, ahead) + skipped, channels * stride);
        load_row(row, length, output_of(problem, span, span.query + q) + skipped, grad_output,
                 stride, channels);
        backprop_rows(&block->taps, gradients, wanted, q * span.samples, (q + 1) * span.samples,
                      length, row);
    }
}

static void run_part(const backward_job *job, const head_part *part, block_span span,
                     const backward_worker *worker, row_table sums) {
    const v4d_view *value = &job->samples.problem->value;
    const tap_outputs wanted = part->wanted;
    if (wanted & TAP_DOTS && job->rows.source == ROWS_PACKED) {
        pack_head(value, &job->rows, span, worker->buffer);
    }
    const row_table values = value_table(value, &job->rows, span, worker->buffer);
    sample_block block = {0};
    tap_gradients gradients = {0};
    while (next_block(part->samples, &span, part->query_end)) {
        locate_samples(part->samples, span, &block);
        if (wanted & TAP_DOTS) {
            find_value_rows(value, &job->rows, values, &block, span, worker->buffer,
                            &gradients.map_rows);
        }
        if (wanted & TAP_SCATTER) {
            address_taps(&block.taps, vectors_in(span), sums, &gradients.grad_rows);
        }
        // Each branch passes a constant, so that the inlined loops are specialised for it.
        if (wanted == TAP_SCATTER) {
            backprop_block(part, TAP_SCATTER, span, &block, &gradients, worker->grad_output);
        } else if (wanted == TAP_DOTS) {
            backprop_block(part, TAP_DOTS, span, &block, &gradients, worker->grad_output);
        } else {
            backprop_block(part, TAP_SCATTER_AND_DOTS, span, &block, &gradients,
                           worker->grad_output);
        }
        if (wanted & TAP_DOTS) {
            write_sample_gradients(part->samples, span, &block, &gradients);
        }
    }
}

static void run_backward_task(const void *argument, int64_t task, int worker_index) {
    const backward_job *job = argument;
    const v4d_attention_problem *problem = job->samples.problem;
    const v4d_view *grad_value = &problem->grad_value;
    const backward_worker *worker = &job->workers[worker_index];
    const head_part *part = &job->split.parts[task % job->split.count];
    const int64_t head = task / job->split.count;
    const block_span span = {head / problem->heads, head % problem->heads, .query = part->query};
    if (!job->sums || part->wanted == TAP_DOTS) {
        run_part(job, part, span, worker,
                 gradient_table(grad_value_of(grad_value, part, span), grad_value->strides[1],
                                worker->discard, part->length));
        return;
    }
    const int64_t slot = job->split.count > 1 ? head : worker_index;
    real *sums = job->sums + (slot * problem->pixels + part->pixel) * job->rows.length +
                 part->channel * part->pixels;
    const int64_t stride = part->length * (int64_t)sizeof(real);
    memset(sums, 0, (size_t)(part->pixels * stride));
    run_part(job, part, span, worker, gradient_table(sums, stride, worker->discard, part->length));
    unpack_sums(grad_value, part, span, sums);
}

static void run_zero_task(const void *argument, int64_t task, int worker) {
    (void)worker;
    const v4d_view *view = argument;
    int64_t remaining = view->shape[0] * view->strides[0] - task * ZERO_TASK_BYTES;
    memset(view->data + task * ZERO_TASK_BYTES, 0, (size_t)v4d_min(remaining, ZERO_TASK_BYTES));
}

/// Returns the number of workers, or 0 if there is no memory.
static int plan_backward(v4d_call *call, const v4d_attention_problem *problem, backward_job *job) {
    const int64_t heads = problem->batch * problem->heads;
    const int64_t head_samples = problem->queries * problem->level_count * problem->points;
    const int64_t work = heads * (head_samples + problem->pixels / V4D_TAPS);
    const int threads = v4d_workers(call, work / BACKWARD_TASK_SAMPLES);
    // Splitting a head locates each sample at least twice, so it needs twice the threads to pay.
    const int64_t parts =
        v4d_max(v4d_min(threads / heads, head_samples / BACKWARD_TASK_SAMPLES), 1);
    if (!plan_samples(call, problem, &job->samples) ||
        !split_head(call, &job->samples, parts, &job->split) ||
        !plan_rows(call, problem, head_samples / v4d_divide_up(parts, 2), &job->rows)) {
        return 0;
    }
    const int workers = (int)v4d_min(threads, heads * job->split.count);
    const int64_t row_bytes = job->rows.length * (int64_t)sizeof(real);
    const bool in_place =
        usable_in_place(&problem->grad_value) && !worth_packing(&problem->value, head_samples);
    const int64_t slots = job->split.count > 1 ? heads : workers;
    job->sums = in_place ? NULL : v4d_scratch(call, slots * problem->pixels, row_bytes);
    job->workers = v4d_scratch(call, workers, sizeof(backward_worker));
    for (int worker = 0; worker < workers && !v4d_failed(call); worker++) {
        job->workers[worker] = (backward_worker){
            .buffer = v4d_scratch(call, job->rows.buffer_rows, row_bytes),
            .grad_output = v4d_scratch(call, 1, row_bytes),
            .discard = v4d_scratch(call, V4D_TAPS, row_bytes),
        };
    }
    return v4d_failed(call) ? 0 : workers;
}

static void attention_backward(v4d_call *call, const v4d_attention_problem *problem) {
    const int64_t heads = problem->batch * problem->heads;
    const int64_t head_samples = problem->queries * problem->level_count * problem->points;
    if (heads * head_samples == 0 || problem->channels * problem->pixels == 0) {
        zero_tensor(&problem->grad_value);
        zero_tensor(&problem->grad_locations);
        zero_tensor(&problem->grad_weights);
        return;
    }
    backward_job job;
    const int workers = plan_backward(call, problem, &job);
    if (workers == 0) {
        return;
    }
    if (!job.sums) {
        int64_t tasks =
            v4d_divide_up(problem->batch * problem->grad_value.strides[0], ZERO_TASK_BYTES);
        v4d_parallel_for(call, v4d_workers(call, tasks), tasks, run_zero_task,
                         &problem->grad_value);
    }
    v4d_parallel_for(call, workers, heads * job.split.count, run_backward_task, &job);
}
