// The penalties of a matrix of GIoU or DIoU, and their gradients. They follow the pass for the IoU,
// and visit every pair.
#pragma once

#include "geometry/cuda/outlines.cuh"
#include "ops/overlap/cuda/matrix.cuh"

namespace {

/// The outlines of a matrix's two sets, one after the other, and room for their gradients.
struct Outlines {
    v4d_overlap_mode mode;
    int64_t count;
    v4d_outline *of_boxes, *gradients;

    template <typename BoxType>
    static Outlines take(Queue &queue, const Matrix<BoxType> &matrix,
                         const v4d_overlap_problem &problem) {
        if (!v4d_has_penalty(problem.mode)) {
            return {};
        }
        const int64_t count = matrix.first.count() + matrix.second.count();
        return {problem.mode, count, queue.scratch<v4d_outline>(count),
                problem.backward ? queue.scratch<v4d_outline>(count) : nullptr};
    }
};

template <typename BoxType>
__device__ Source source_of(const Matrix<BoxType> &matrix, int64_t outline) {
    const int64_t later = outline - matrix.first.count();
    return later < 0 ? matrix.first[outline].source : matrix.second[later].source;
}

template <typename BoxType>
__global__ void __launch_bounds__(BOX_THREADS)
    find_outlines(Matrix<BoxType> matrix, Outlines outlines) {
    for (const int64_t index : grid_items(outlines.count)) {
        find_outline(source_of(matrix, index), outlines.mode, outlines.of_boxes + index);
    }
}

template <typename BoxType>
__global__ void __launch_bounds__(BOX_THREADS)
    subtract_penalties(Matrix<BoxType> matrix, Outlines outlines) {
    const v4d_view &result = matrix.result;
    const v4d_outline *columns = outlines.of_boxes + matrix.first.count();
    for (const int64_t pair : grid_items(matrix.first.count() * matrix.columns)) {
        const int64_t row = pair / matrix.columns;
        const double iou = read_real(result.data + pair * result.item_bytes, result.dtype);
        v4d_pair_penalty penalty;
        penalise(outlines.mode, matrix.first.format, outlines.of_boxes + row,
                 columns + matrix.column_box(row, pair % matrix.columns), iou, false, &penalty);
        write_element(result, pair, iou - penalty.value);
    }
}

/// The gradients of one pair's outlines. GIoU's penalty depends on the IoU too, and that part goes
/// straight to the boxes.
template <typename BoxType>
__device__ void backprop_pair(const MatrixBackward<BoxType> &job, const Outlines &outlines,
                              int64_t row, int64_t column, v4d_outline gradients[2]) {
    const double weight = job.grad_result(row, column);
    const int64_t other = job.column_box(row, column);
    if (weight == 0) {
        return;
    }
    Overlap overlap{}; // NOLINT(misc-const-correctness): it changes for some box types.
    if constexpr (!BoxType::HAS_HULLS) {
        if (v4d_is_giou(outlines.mode) &&
            job.first.bounds[row].intersect(job.second.bounds[other])) {
            overlap = BoxType::measure(job.first[row], job.second[other], V4D_IOU);
        }
    }
    v4d_pair_penalty penalty;
    penalise(outlines.mode, job.first.format, outlines.of_boxes + row,
             outlines.of_boxes + job.first.count() + other, overlap.value, true, &penalty);
    if (!v_any(penalty.has_gradient)) {
        return;
    }
    if constexpr (!BoxType::HAS_HULLS) {
        job.add_gradients(row, column, overlap, weight * (penalty.by_iou - 1));
    }
    for (int field = 0; field < V4D_OUTLINE_FIELDS; field++) {
        for (int i = 0; i < 2; i++) {
            gradients[i].fields[field] -=
                weight * penalty.magnification * penalty.grads[i].fields[field];
        }
    }
}

constexpr int STRIP_ROWS = 16;

/// A thread has one column and a strip of rows, and a warp has adjacent columns. So a box's
/// gradient is summed over many pairs before each atomic addition.
template <typename BoxType>
__global__ void __launch_bounds__(WARP)
    backprop_penalties(MatrixBackward<BoxType> job, Outlines outlines) {
    const int64_t across = v4d_divide_up(job.columns, WARP);
    const int64_t strips = v4d_divide_up(job.rows(), STRIP_ROWS);
    for (const int64_t task : block_tasks(job.items * strips * across)) {
        const int64_t item = task / across / strips;
        const int64_t top = task / across % strips * STRIP_ROWS;
        const int64_t first_row = item * job.rows() + top;
        const int64_t column = task % across * WARP + thread_in_block();
        v4d_outline gradients[2] = {};
        for (int64_t row = first_row; row < first_row + v4d_min(STRIP_ROWS, job.rows() - top);
             row++) {
            gradients[0] = {};
            if (column < job.columns) {
                backprop_pair(job, outlines, row, column, gradients);
            }
            for (int field = 0; job.sums[0].data && field < V4D_OUTLINE_FIELDS; field++) {
                const double sum = sum_over_lanes(gradients[0].fields[field], WARP);
                if (thread_in_block() == 0) {
                    atomicAdd(&outlines.gradients[row].fields[field], sum);
                }
            }
        }
        for (int field = 0; column < job.columns && field < V4D_OUTLINE_FIELDS; field++) {
            const int64_t index = job.first.count() + job.column_box(first_row, column);
            atomicAdd(&outlines.gradients[index].fields[field], gradients[1].fields[field]);
        }
    }
}

template <typename BoxType>
__global__ void __launch_bounds__(BOX_THREADS)
    add_outline_gradients(MatrixBackward<BoxType> job, Outlines outlines) {
    for (const int64_t index : grid_items(outlines.count)) {
        const bool later = index >= job.first.count();
        double *sums = later ? job.sums[1].data : job.sums[0].data;
        if (sums &&
            v_any(v4d_outline_is_finite(outlines.mode, BoxType::AXES, outlines.of_boxes + index))) {
            const int64_t box = later ? index - job.first.count() : index;
            add_outline_gradient(source_of(job, index), outlines.mode, outlines.gradients + index,
                                 1, sums + box * job.first.format.numbers);
        }
    }
}

template <typename BoxType>
void finish_penalties(Queue &queue, const Matrix<BoxType> &matrix, const Outlines &outlines) {
    if (outlines.count > 0) {
        queue.launch(find_outlines<BoxType>, v4d_divide_up(outlines.count, BOX_THREADS),
                     BOX_THREADS, matrix, outlines);
        queue.launch(subtract_penalties<BoxType>,
                     v4d_divide_up(matrix.first.count() * matrix.columns, BOX_THREADS), BOX_THREADS,
                     matrix, outlines);
    }
}

template <typename BoxType>
void finish_penalty_gradients(Queue &queue, const MatrixBackward<BoxType> &job,
                              const Outlines &outlines) {
    if (outlines.count > 0) {
        const int64_t blocks = v4d_divide_up(outlines.count, BOX_THREADS);
        const int64_t tasks =
            job.items * v4d_divide_up(job.rows(), STRIP_ROWS) * v4d_divide_up(job.columns, WARP);
        queue.zero(outlines.gradients, outlines.count);
        queue.launch(find_outlines<BoxType>, blocks, BOX_THREADS,
                     static_cast<const Matrix<BoxType> &>(job), outlines);
        queue.launch(backprop_penalties<BoxType>, tasks, WARP, job, outlines);
        queue.launch(add_outline_gradients<BoxType>, blocks, BOX_THREADS, job, outlines);
    }
}

} // namespace
