// Aligned pairs (box i with box i), one for each thread, forward and backward.
#pragma once

#include "geometry/cuda/hull_pass.cuh"
#include "ops/overlap/overlap.h"

namespace {

template <typename BoxType> struct Aligned {
    static __device__ bool is_aligned() {
        return true;
    }
    using Gradients = double[2][BoxType::NUMBERS];

    BoxSet<BoxType> first, second;
    v4d_overlap_mode mode; ///< V4D_IOU for a loss
    bool loss, with_distance, forward;
    v4d_view result; ///< in the backward pass, its gradient
    v4d_view targets[2];

    static __device__ int64_t row_box(int64_t row) {
        return row;
    }
    static __device__ int64_t column_box(int64_t column) {
        return column;
    }
    static __device__ bool wants(int64_t /*row*/, int64_t /*column*/) {
        return true;
    }

    __device__ void handle(int64_t pair, const Overlap &overlap) const {
        Gradients gradients = {};
        if (has_targets() && overlap.ios != 0) {
            BoxType::differentiate(first[pair], second[pair], mode, overlap.ios, loss ? -1 : 1,
                                   gradients);
        }
        write(pair, overlap.value, gradients);
    }

    __device__ void handle_hulls(int64_t pair, int64_t /*column*/) const {
        Gradients gradients = {};
        if (has_targets()) {
            BoxType::differentiate_hulls(first[pair], second[pair], mode, loss ? -1 : 1, gradients);
        }
        write(pair, forward ? BoxType::measure_hulls(first[pair], second[pair], mode).value : 0,
              gradients);
    }

  private:
    [[nodiscard]] __device__ bool has_targets() const {
        return targets[0].data || targets[1].data;
    }

    __device__ void write(int64_t pair, double value, Gradients gradients) const {
        value = loss ? 1 - value : value;
        if (with_distance) {
            value += BoxType::add_distance(first[pair], second[pair],
                                           has_targets() ? gradients : nullptr);
        }
        if (forward) {
            write_element(result, pair, value);
        }
        write_gradient(targets[0], pair, gradients[0]);
        write_gradient(targets[1], pair, gradients[1]);
    }

    __device__ void write_gradient(const v4d_view &target, int64_t pair,
                                   const double *gradient) const {
        if (!target.data) {
            return;
        }
        const bool wide = first.source.dtype == V4D_FLOAT64 || second.source.dtype == V4D_FLOAT64;
        const double factor =
            forward ? 1 : read_real(result.data + pair * result.strides[0], result.dtype);
#pragma unroll 1
        for (int i = 0; i < BoxType::NUMBERS; i++) {
            write_element(target, pair * BoxType::NUMBERS + i,
                          v4d_scale_gradient(gradient[i], factor, wide));
        }
    }
};

template <typename BoxType>
__global__ void __launch_bounds__(BOX_THREADS)
    visit_aligned(Aligned<BoxType> job, Deferred deferred) {
    for (const int64_t pair : grid_items(job.first.count())) {
        Overlap overlap{};
        if (job.first.bounds[pair].intersect(job.second.bounds[pair])) {
            overlap = BoxType::measure(job.first[pair], job.second[pair], job.mode);
        }
        job.handle(pair, overlap);
        if (BoxType::HAS_HULLS && overlap.needs_hulls) {
            deferred.rows.add(pair);
        }
    }
}

template <typename BoxType> void aligned(v4d_call *call, const v4d_overlap_problem *problem) {
    const int64_t count = problem->result.shape[0];
    const bool loss = v4d_is_loss(problem->mode);
    Queue queue(call);
    const Aligned<BoxType> job{BoxSet<BoxType>::take(queue, problem->boxes[0]),
                               BoxSet<BoxType>::take(queue, problem->boxes[1]),
                               loss ? V4D_IOU : problem->mode,
                               loss,
                               problem->mode == V4D_DIOU_LOSS,
                               !problem->backward,
                               problem->result,
                               {problem->grad_boxes[0], problem->grad_boxes[1]}};
    const Deferred deferred = Deferred::take<BoxType>(queue, count, 0);
    deferred.clear(queue);
    prepare(queue, job.first, job.second);
    queue.launch(visit_aligned<BoxType>, v4d_divide_up(count, BOX_THREADS), BOX_THREADS, job,
                 deferred);
    finish_hulls<BoxType>(queue, job, deferred, count);
}

} // namespace
