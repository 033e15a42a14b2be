// The jobs (see hull_pass.cuh) for the matrix of all pairs, and for its gradients.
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
    int64_t items, columns;
    v4d_view result; ///< in the backward pass, its gradient

    Matrix(Queue &queue, const v4d_overlap_problem &p)
        : first(BoxSet<BoxType>::take(queue, p.format, p.boxes[0], nullptr, p.items,
                                      p.boxes_axes[0])),
          second(BoxSet<BoxType>::take(queue, p.format, p.boxes[1], nullptr, p.items,
                                       p.boxes_axes[1])),
          mode(v4d_overlap_within(p.mode)), items(p.items), columns(p.boxes[1].shape[0]),
          result(p.result) {}

    [[nodiscard]] __host__ __device__ int64_t rows() const {
        return first.source.shape[0];
    }
    static __device__ int64_t row_box(int64_t row) {
        return row;
    }
    [[nodiscard]] __device__ int64_t column_box(int64_t row, int64_t column) const {
        return first.item_of(row) * columns + column;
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
        if (BoxType::HAS_HULLS && volume.data) {
            write_element(volume, row * this->columns + column, overlap.volume);
        }
    }

    __device__ void handle_hulls(int64_t row, int64_t column) const {
        handle(row, column,
               BoxType::measure_hulls(this->first[row], this->second[this->column_box(row, column)],
                                      this->mode));
    }
};

template <typename BoxType> struct MatrixBackward : Matrix<BoxType> {
    v4d_leading_axes result_axes;
    Sums sums[2];

    /// When a loss uses only matched pairs, most incoming gradients are 0 and can be skipped.
    [[nodiscard]] __device__ bool wants(int64_t row, int64_t column) const {
        return grad_result(row, column) != 0;
    }

    static __device__ void skip(int64_t /*row*/, int64_t /*column*/) {}

    __device__ void handle(int64_t row, int64_t column, const Overlap &overlap) const {
        add_gradients(row, column, overlap, grad_result(row, column));
    }

    __device__ void add_gradients(int64_t row, int64_t column, const Overlap &overlap,
                                  double weight) const {
        if (overlap.ios != 0) {
            const int64_t other = this->column_box(row, column);
            double gradients[2][BoxType::NUMBERS] = {};
            BoxType::differentiate(this->first[row], this->second[other], this->mode, overlap.ios,
                                   weight, gradients);
            add(sums[0], row, gradients[0]);
            add(sums[1], other, gradients[1]);
        }
    }

    __device__ void handle_hulls(int64_t row, int64_t column) const {
        const int64_t other = this->column_box(row, column);
        double gradients[2][BoxType::NUMBERS] = {};
        BoxType::differentiate_hulls(this->first[row], this->second[other], this->mode,
                                     grad_result(row, column), gradients);
        add(sums[0], row, gradients[0]);
        add(sums[1], other, gradients[1]);
    }

    [[nodiscard]] __device__ double grad_result(int64_t row, int64_t column) const {
        const v4d_view &grad = this->result;
        const int64_t item = this->first.item_of(row);
        const int64_t offset = v4d_offset_of_item(&result_axes, item) +
                               (row - item * this->rows()) * grad.strides[0] +
                               column * grad.strides[1];
        return read_real(grad.data + offset, grad.dtype);
    }

  private:
    __device__ void add(Sums to, int64_t box, const double *gradient) const {
        const int numbers = this->first.format.numbers;
        for (int i = 0; to.data && i < numbers; i++) {
            atomicAdd(to.data + box * numbers + i, gradient[i]);
        }
    }
};

} // namespace
