// The matrix of all pairs, tile by tile: zero it, find the pairs whose bounds meet, and measure
// those.
#include "cpu/box_set.h"
#include "cpu/convert.h"
#include "cpu/kernels.h"

#include "core/integers.h"
#include "core/threads.h"

// A tile's column bounds stay in L1, and its part of the output in L2.
enum { TILE_COLUMNS = 1024, TILE_PAIRS = 1 << 15, TILES_PER_THREAD = 8 };

typedef struct iou_job {
    const v4d_overlap_problem *problem;
    box_set rows, columns;
    int64_t tile_rows, tile_columns, tiles_across;
} iou_job;

typedef struct tile {
    int64_t row, row_end, column, column_end;
} tile;

static void zero_tile(const v4d_view *matrix, tile t) {
    char *start = matrix->data + t.row * matrix->strides[0] + t.column * matrix->item_bytes;
    int64_t width = (t.column_end - t.column) * matrix->item_bytes;
    if (width == matrix->strides[0]) {
        memset(start, 0, (size_t)(width * (t.row_end - t.row)));
        return;
    }
    for (int64_t row = 0; row < t.row_end - t.row; row++) {
        memset(start + row * matrix->strides[0], 0, (size_t)width);
    }
}

static void scatter(const v4d_view *matrix, const pair_batch *batch, const double *values) {
    const int64_t width = matrix->shape[1];
    const int count = batch->count;
    if (matrix->dtype == V4D_FLOAT32) {
        float *to = (float *)matrix->data;
        for (int pair = 0; pair < count; pair++) {
            to[batch->first[pair] * width + batch->second[pair]] = (float)values[pair];
        }
    } else {
        double *to = (double *)matrix->data;
        for (int pair = 0; pair < count; pair++) {
            to[batch->first[pair] * width + batch->second[pair]] = values[pair];
        }
    }
}

static void flush(const iou_job *job, pair_batch *batch) {
    job->rows.family->measure(&job->rows, &job->columns, batch);
    scatter(&job->problem->result, batch, batch->value);
    if (job->problem->volume.data) {
        scatter(&job->problem->volume, batch, batch->volume);
    }
    batch->count = 0;
}

/// Measures a stretch of a row without the queue. Where most pairs meet, that is quicker.
static void measure_run(const iou_job *job, int64_t row, int64_t column, int64_t count,
                        uint64_t hits) {
    const box_family *family = job->rows.family;
    double iou[RUN_PAIRS];
    family->measure_run(job->rows.records + row * family->record_doubles,
                        job->columns.records + column * family->record_doubles, count, iou);
    for (uint64_t misses = ~hits; misses; misses &= misses - 1) {
        iou[__builtin_ctzll(misses)] = 0;
    }
    const v4d_view *matrix = &job->problem->result;
    store_reals(matrix->data + row * matrix->strides[0] + column * matrix->item_bytes,
                matrix->dtype, iou, count);
}

V4D_INLINE void measure_tile(const iou_job *job, int axes, tile t) {
    const bounds_list columns = job->columns.bounds;
    pair_batch batch;
    batch.count = 0;
    batch.wanted = (pair_value)job->problem->mode;
    const bool has_runs = job->rows.family->measure_run && batch.wanted == PAIR_IOU;
    for (int64_t row = t.row; row < t.row_end; row++) {
        probe box = probe_of(&job->rows, axes, row);
        for (int64_t column = t.column; column < t.column_end; column += RUN_PAIRS) {
            int64_t length = v4d_min(t.column_end - column, RUN_PAIRS);
            uint64_t hits = length == RUN_PAIRS
                                ? scan_bounds(&columns, axes, &box, column, RUN_PAIRS)
                                : scan_bounds(&columns, axes, &box, column, length);
            if (__builtin_popcountll(hits) >= RUN_PAIRS * 3 / 4 && has_runs) {
                measure_run(job, row, column, length, hits);
                continue;
            }
            int count = batch.count;
            for (; hits; hits &= hits - 1) {
                batch.first[count] = row;
                batch.second[count++] = column + __builtin_ctzll(hits);
            }
            batch.count = count;
            if (count > BATCH_PAIRS - RUN_PAIRS) {
                flush(job, &batch);
            }
        }
    }
    flush(job, &batch);
}

static void run_tile(const void *argument, int64_t task, int worker) {
    (void)worker;
    const iou_job *job = argument;
    tile t = {.row = task / job->tiles_across * job->tile_rows,
              .column = task % job->tiles_across * job->tile_columns};
    t.row_end = v4d_min(t.row + job->tile_rows, job->rows.count);
    t.column_end = v4d_min(t.column + job->tile_columns, job->columns.count);
    zero_tile(&job->problem->result, t);
    if (job->problem->volume.data) {
        zero_tile(&job->problem->volume, t);
    }
    if (job->rows.family->axes == 2) {
        measure_tile(job, 2, t);
    } else {
        measure_tile(job, 3, t);
    }
}

void V4D_CPU(pairwise_forward)(v4d_call *call, const v4d_overlap_problem *problem) {
    const box_family *family = family_of(problem->kind);
    iou_job job = {
        .problem = problem,
        .rows = {.family = family, .source = &problem->boxes[0]},
        .columns = {.family = family, .source = &problem->boxes[1]},
    };
    const int64_t pairs = problem->result.shape[0] * problem->result.shape[1];
    if (pairs == 0) {
        return;
    }
    if (!V4D_CPU(prepare_boxes)(call, &job.rows) || !V4D_CPU(prepare_boxes)(call, &job.columns)) {
        return;
    }
    int64_t fair_share = pairs / TILES_PER_THREAD / call->host.threads;
    int64_t tile_pairs = v4d_min(v4d_max(fair_share, family->task_pairs), TILE_PAIRS);
    // Whole scans, so that none reaches into the next tile.
    job.tile_columns = v4d_round_up(v4d_min(tile_pairs, TILE_COLUMNS), RUN_PAIRS);
    job.tile_rows = v4d_divide_up(tile_pairs, v4d_min(job.tile_columns, job.columns.count));
    job.tiles_across = v4d_divide_up(job.columns.count, job.tile_columns);
    int64_t tasks = job.tiles_across * v4d_divide_up(job.rows.count, job.tile_rows);
    v4d_parallel_for(call, v4d_workers(call, tasks), tasks, run_tile, &job);
}
