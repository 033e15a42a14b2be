// A matrix's rows in the working precision.
#pragma once

#include "runtime/integers.h"
#include "runtime/threads.h"
#include "simd/cpu/convert.h"

/// About how many multiply-adds, or numbers copied, make another thread worth waking.
enum { FMAS_FOR_A_THREAD = 1 << 18, NUMBERS_FOR_A_THREAD = 1 << 14 };

typedef struct matrix_rows {
    const real *data;
    int64_t stride;
} matrix_rows;

typedef struct row_copy {
    const v4d_view *from;
    real *to;
    int64_t stride, tasks;
} row_copy;

static void copy_rows(const void *argument, int64_t task, int worker) {
    (void)worker;
    const row_copy *job = argument;
    const v4d_view from = *job->from;
    const int64_t end = from.shape[0] * (task + 1) / job->tasks;
    for (int64_t row = from.shape[0] * task / job->tasks; row < end; row++) {
        real *to = job->to + row * job->stride;
        v_store(to + job->stride - LANES, v_splat(0));
        load_reals(to, from.data + row * from.strides[0], from.dtype, from.strides[1],
                   from.shape[1]);
    }
}

/// Copies the matrix only if it must. With `as_vectors`, rows can be read up to a whole vector.
static matrix_rows read_rows(v4d_call *call, const v4d_view *matrix, bool as_vectors) {
    const int64_t channels = matrix->shape[1];
    if (matrix->dtype == REAL_DTYPE && matrix->strides[1] == sizeof(real) && channels > 0 &&
        !(as_vectors && channels % LANES)) {
        return (matrix_rows){(const real *)matrix->data,
                             matrix->strides[0] / (int64_t)sizeof(real)};
    }
    row_copy job = {.from = matrix, .stride = v4d_round_up(channels, LANES)};
    job.to = v4d_scratch(call, matrix->shape[0], job.stride * (int64_t)sizeof(real));
    if (job.to && channels > 0) {
        job.tasks = v4d_workers(call, matrix->shape[0] * job.stride / NUMBERS_FOR_A_THREAD);
        v4d_parallel_for(call, (int)job.tasks, job.tasks, copy_rows, &job);
    }
    return (matrix_rows){job.to, job.stride};
}

/// How many workers to use for tasks that together multiply each pair by a matrix of this size.
static int count_workers(const v4d_call *call, int64_t tasks, int64_t pairs, int64_t numbers) {
    const double worthwhile = (double)pairs * (double)numbers / FMAS_FOR_A_THREAD;
    return v4d_workers(call, worthwhile < (double)tasks ? (int64_t)worthwhile : tasks);
}
