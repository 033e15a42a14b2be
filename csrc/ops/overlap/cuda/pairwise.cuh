// The matrix of all pairs, and its gradients.
#pragma once

#include "geometry/cuda/pairs.cuh"
#include "ops/overlap/overlap.h"
#include "simd/cuda/sums.cuh"

namespace {

template <typename BoxType> struct Matrix {
    static __device__ bool is_aligned() {
        return false;
    }
    BoxSet<BoxType> first, second;
    v4d_overlap_mode mode;
    int64_t columns;
    v4d_view result; ///< in the backward pass, its gradient

    Matrix(Queue &queue, const v4d_overlap_problem &problem)
        : first(BoxSet<BoxType>::take(queue, problem.boxes[0])),
          second(BoxSet<BoxType>::take(queue, problem.boxes[1])), mode(problem.mode),
          columns(second.count()), result(problem.result) {}

    [[nodiscard]] __device__ int64_t rows() const {
        return first.count();
    }
    static __device__ int64_t row_box(int64_t row) {
        return row;
    }
    static __device__ int64_t column_box(int64_t column) {
        return column;
    }
};

template <typename BoxType> struct MatrixForward : Matrix<BoxType> {
    v4d_view volume;

    static __device__ bool wants(int64_t /*row*/, int64_t /*column*/) {
        return true;
    }

    __device__ void skip(int64_t row, int64_t column) const {
        handle(row, column, {});
    }

    __device__ void handle(int64_t row, int64_t column, const Overlap &overlap) const {
        write_element(this->result, row * this->columns + column, overlap.value);
        if (BoxType::AXES == 3 && volume.data) {
            write_element(volume, row * this->columns + column, overlap.volume);
        }
    }

    __device__ void handle_hulls(int64_t row, int64_t column) const {
        handle(row, column,
               BoxType::measure_hulls(this->first[row], this->second[column], this->mode));
    }
};

template <typename BoxType> struct MatrixBackward : Matrix<BoxType> {
    Sums sums[2];

    /// When a loss uses only matched pairs, most incoming gradients are 0 and can be skipped.
    [[nodiscard]] __device__ bool wants(int64_t row, int64_t column) const {
        return grad_result(row, column) != 0;
    }

    static __device__ void skip(int64_t /*row*/, int64_t /*column*/) {}

    __device__ void handle(int64_t row, int64_t column, const Overlap &overlap) const {
        if (overlap.ios != 0) {
            double gradients[2][BoxType::NUMBERS] = {};
            BoxType::differentiate(this->first[row], this->second[column], this->mode, overlap.ios,
                                   grad_result(row, column), gradients);
            add(sums[0], row, gradients[0]);
            add(sums[1], column, gradients[1]);
        }
    }

    __device__ void handle_hulls(int64_t row, int64_t column) const {
        double gradients[2][BoxType::NUMBERS] = {};
        BoxType::differentiate_hulls(this->first[row], this->second[column], this->mode,
                                     grad_result(row, column), gradients);
        add(sums[0], row, gradients[0]);
        add(sums[1], column, gradients[1]);
    }

  private:
    [[nodiscard]] __device__ double grad_result(int64_t row, int64_t column) const {
        const v4d_view &grad = this->result;
        return read_real(grad.data + row * grad.strides[0] + column * grad.strides[1], grad.dtype);
    }

    static __device__ void add(Sums to, int64_t box, const double *gradient) {
        for (int i = 0; to.data && i < BoxType::NUMBERS; i++) {
            atomicAdd(to.data + box * BoxType::NUMBERS + i, gradient[i]);
        }
    }
};

template <typename BoxType>
void pairwise_forward(v4d_call *call, const v4d_overlap_problem *problem) {
    const int64_t *sizes = problem->result.shape;
    if (sizes[0] == 0 || sizes[1] == 0) {
        return;
    }
    Queue queue(call);
    const MatrixForward<BoxType> job{{queue, *problem}, problem->volume};
    const Deferred deferred = Deferred::take<BoxType>(queue, sizes[0], sizes[1]);
    prepare(queue, job.first, job.second);
    visit_pairs<BoxType>(queue, job, sizes[0], deferred);
}

template <typename BoxType>
void pairwise_backward(v4d_call *call, const v4d_overlap_problem *problem) {
    const int64_t *sizes = problem->result.shape;
    const v4d_view *gradients = problem->grad_boxes;
    Queue queue(call);
    const MatrixBackward<BoxType> job{
        {queue, *problem},
        {Sums::take(queue, gradients[0], sizes[0] * BoxType::NUMBERS),
         Sums::take(queue, gradients[1], sizes[1] * BoxType::NUMBERS)}};
    const Deferred deferred = Deferred::take<BoxType>(queue, sizes[0], sizes[1]);
    for (const Sums &sums : job.sums) {
        queue.zero(sums.data, sums.count);
    }
    prepare(queue, job.first, job.second);
    visit_pairs<BoxType>(queue, job, sizes[0], deferred);
    for (int i = 0; i < 2; i++) {
        store_sums(queue, job.sums[i], gradients[i]);
    }
}

} // namespace
