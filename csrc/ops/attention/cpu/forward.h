// Attention's forward pass. A task is a range of the queries of one image and head.
#pragma once

#include "ops/attention/cpu/rows.h"
#include "runtime/threads.h"

enum { FORWARD_TASK_SAMPLES = 2048, FORWARD_TASKS_PER_THREAD = 2 };

typedef struct forward_worker {
    real *buffer; ///< packed or gathered rows of `value`
    real *sums;   ///< the output of one query
    int64_t packed_head;
} forward_worker;

typedef struct forward_job {
    sample_plan samples;
    row_plan rows;
    int64_t task_queries, tasks_per_head;
    forward_worker *workers;
} forward_job;

static void run_forward_task(const void *argument, int64_t task, int worker_index) {
    const forward_job *job = argument;
    const v4d_attention_problem *problem = job->samples.problem;
    forward_worker *worker = &job->workers[worker_index];
    const int64_t head = task / job->tasks_per_head;
    block_span span = {.image = head / problem->heads,
                       .head = head % problem->heads,
                       .query = task % job->tasks_per_head * job->task_queries};
    const int64_t query_end = v4d_min(span.query + job->task_queries, problem->queries);
    if (job->rows.source == ROWS_PACKED && worker->packed_head != head) {
        pack_head(&problem->value, &job->rows, span, worker->buffer);
        worker->packed_head = head;
    }
    const row_table table = value_table(&problem->value, &job->rows, span, worker->buffer);
    const bool direct = problem->output.dtype == REAL_DTYPE && problem->channels % LANES == 0;

    sample_block block = {0};
    tap_rows rows;
    while (next_block(&job->samples, &span, query_end)) {
        locate_samples(&job->samples, span, &block);
        find_value_rows(&problem->value, &job->rows, table, &block, span, worker->buffer, &rows);
        for (int64_t q = 0; q < span.queries; q++) {
            int64_t ahead = v4d_min(span.query + q + PREFETCH_QUERIES, query_end - 1);
            prefetch_samples(&problem->locations, &problem->weights, span, ahead);
            prefetch_run(output_of(problem, span, ahead),
                         problem->channels * problem->output.item_bytes);
            char *output = output_of(problem, span, span.query + q);
            sum_rows(&block.taps, &rows, q * span.samples, (q + 1) * span.samples, job->rows.length,
                     span.sample > 0, direct ? (real *)output : worker->sums);
            if (!direct) {
                store_reals(output, problem->output.dtype, worker->sums, problem->channels);
            }
        }
    }
}

static void attention_forward(v4d_call *call, const v4d_attention_problem *problem) {
    const int64_t heads = problem->batch * problem->heads;
    if (heads * problem->channels == 0 || problem->queries == 0) {
        return;
    }
    if (problem->level_count * problem->points == 0 || problem->pixels == 0) {
        zero_tensor(&problem->output);
        return;
    }
    forward_job job;
    if (!plan_samples(call, problem, &job.samples)) {
        return;
    }
    // Split a head into only as many tasks as the threads need, since each may copy the whole head.
    int64_t parts = v4d_divide_up((int64_t)call->host.threads * FORWARD_TASKS_PER_THREAD, heads);
    job.task_queries = v4d_max(v4d_divide_up(problem->queries, parts),
                               v4d_divide_up(FORWARD_TASK_SAMPLES, job.samples.samples));
    job.task_queries = v4d_min(job.task_queries, problem->queries);
    job.tasks_per_head = v4d_divide_up(problem->queries, job.task_queries);
    const int64_t tasks = heads * job.tasks_per_head;
    const int64_t samples = heads * problem->queries * job.samples.samples;
    const int workers = v4d_workers(call, v4d_min(tasks, samples / FORWARD_TASK_SAMPLES));

    job.workers = v4d_scratch(call, workers, sizeof(forward_worker));
    if (!plan_rows(call, problem, job.task_queries * job.samples.samples, &job.rows)) {
        return;
    }
    const int64_t row_bytes = job.rows.length * (int64_t)sizeof(real);
    for (int worker = 0; worker < workers; worker++) {
        job.workers[worker] = (forward_worker){
            .buffer = v4d_scratch(call, job.rows.buffer_rows, row_bytes),
            .sums = v4d_scratch(call, 1, row_bytes),
            .packed_head = -1,
        };
    }
    if (!v4d_failed(call)) {
        v4d_parallel_for(call, workers, tasks, run_forward_task, &job);
    }
}
