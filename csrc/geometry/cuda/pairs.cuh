// Visits a matrix of pairs, tile by tile. Bounds in float reject most pairs. The rest are queued in
// shared memory, so that the exact step, in double, has a pair for every thread. Besides what
// hull_pass.cuh lists, a job has skip(row, column) for the rejected pairs, and `items` matrices of
// rows() x columns. Rows are numbered through all of them.
#pragma once

#include "geometry/cuda/hull_pass.cuh"

namespace {

constexpr int TILE_COLUMNS = BOX_THREADS, MAX_TILE_ROWS = 32;

template <typename BoxType, typename Job>
__global__ void __launch_bounds__(BOX_THREADS)
    visit_tiles(Job job, Deferred deferred, int tile_rows) {
    __shared__ Bounds<BoxType::AXES> row_bounds[MAX_TILE_ROWS];
    __shared__ uint16_t queued[MAX_TILE_ROWS * TILE_COLUMNS];
    __shared__ int count;
    const int own = thread_in_block();
    const int64_t rows = job.rows();
    const int64_t across = v4d_divide_up(job.columns, TILE_COLUMNS);
    const int64_t down = v4d_divide_up(rows, tile_rows);
    for (const int64_t tile : block_tasks(job.items * down * across)) {
        const int64_t within_item = tile / across % down * tile_rows;
        const int64_t top = tile / across / down * rows + within_item;
        const int64_t left = tile % across * TILE_COLUMNS;
        const auto height = static_cast<int>(v4d_min(tile_rows, rows - within_item));
        if (own < height) {
            row_bounds[own] = job.first.bounds[job.row_box(top + own)];
        }
        if (own == 0) {
            count = 0;
        }
        __syncthreads();
        if (left + own < job.columns) {
            const auto bounds = job.second.bounds[job.column_box(top, left + own)];
            for (int row = 0; row < height; row++) {
                if (bounds.intersect(row_bounds[row]) && job.wants(top + row, left + own)) {
                    queued[atomicAdd(&count, 1)] = static_cast<uint16_t>(row * TILE_COLUMNS + own);
                } else {
                    job.skip(top + row, left + own);
                }
            }
        }
        __syncthreads();
        for (const int64_t pair : block_items(count)) {
            const int64_t row = top + queued[pair] / TILE_COLUMNS;
            const int64_t column = left + queued[pair] % TILE_COLUMNS;
            const Overlap overlap = BoxType::measure(
                job.first[job.row_box(row)], job.second[job.column_box(row, column)], job.mode);
            job.handle(row, column, overlap);
            if (BoxType::HAS_HULLS && overlap.needs_hulls) {
                deferred.rows.add(row);
                deferred.columns.add(column);
            }
        }
        __syncthreads();
    }
}

/// `max_rows` is an upper bound on job.rows(), which may be known only on the device.
template <typename BoxType, typename Job>
void visit_pairs(Queue &queue, const Job &job, int64_t max_rows, const Deferred &deferred) {
    const int64_t across = v4d_divide_up(job.columns, TILE_COLUMNS);
    if (max_rows * across == 0) {
        return;
    }
    // Tall tiles fill the queue better, but a small matrix needs short ones to fill the GPU.
    const int64_t tile_rows = v4d_min(
        v4d_divide_up(job.items * max_rows * across, queue.per_processor(16)), MAX_TILE_ROWS);
    const int64_t blocks =
        v4d_min(job.items * across * v4d_divide_up(max_rows, tile_rows), queue.per_processor(64));
    deferred.clear(queue);
    queue.launch(visit_tiles<BoxType, Job>, blocks, BOX_THREADS, job, deferred,
                 static_cast<int>(tile_rows));
    finish_hulls<BoxType>(queue, job, deferred, job.items * max_rows * job.columns);
}

} // namespace
