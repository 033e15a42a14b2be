// Aligned pairs (box i with box i), one for each thread, forward and backward.
#pragma once

#include "geometry/cuda/hull_pass.cuh"
#include "geometry/cuda/outlines.cuh"
#include "ops/overlap/overlap.h"

namespace {

template <typename BoxType> struct Aligned {
    static __device__ bool is_aligned() {
        return true;
    }
    using Gradients = double[2][BoxType::NUMBERS];

    BoxSet<BoxType> first, second;
    v4d_overlap_mode mode; ///< of the overlap alone
    v4d_overlap_mode whole_mode;
    bool forward;
    v4d_view result; ///< in the backward pass, its gradient
    v4d_view targets[2];

    static __device__ int64_t row_box(int64_t row) {
        return row;
    }
    static __device__ int64_t column_box(int64_t /*row*/, int64_t column) {
        return column;
    }
    static __device__ bool wants(int64_t /*row*/, int64_t /*column*/) {
        return true;
    }

    __device__ void handle(int64_t pair, const Overlap &overlap) const {
        Gradients gradients = {};
        const Penalty penalty = add_penalty(pair, overlap.value, gradients);
        if (has_targets() && overlap.ios != 0) {
            BoxType::differentiate(first[pair], second[pair], mode, overlap.ios,
                                   sign() * penalty.by_iou, gradients);
        }
        write(pair, overlap.value, penalty.value, gradients);
    }

    __device__ void handle_hulls(int64_t pair, int64_t /*column*/) const {
        Gradients gradients = {};
        const double value =
            forward ? BoxType::measure_hulls(first[pair], second[pair], mode).value : 0;
        const Penalty penalty = add_penalty(pair, value, gradients);
        if (has_targets()) {
            BoxType::differentiate_hulls(first[pair], second[pair], mode, sign(), gradients);
        }
        write(pair, value, penalty.value, gradients);
    }

  private:
    struct Penalty {
        double value, by_iou;
    };

    [[nodiscard]] __device__ bool has_targets() const {
        return targets[0].data || targets[1].data;
    }

    [[nodiscard]] __device__ double sign() const {
        return v4d_is_loss(whole_mode) ? -1 : 1;
    }

    __device__ Penalty add_penalty(int64_t pair, double iou, Gradients gradients) const {
        if (!v4d_has_penalty(whole_mode)) {
            return {0, 1};
        }
        const Source sources[2] = {first[pair].source, second[pair].source};
        v4d_outline outlines[2];
        for (int i = 0; i < 2; i++) {
            find_outline(sources[i], whole_mode, &outlines[i]);
        }
        v4d_pair_penalty penalty;
        penalise(whole_mode, first.format, &outlines[0], &outlines[1], iou, has_targets(),
                 &penalty);
        if (!has_targets()) {
            return {penalty.value, 1};
        }
        for (int i = 0; i < 2 && v_any(penalty.has_gradient); i++) {
            add_outline_gradient(sources[i], whole_mode, &penalty.grads[i],
                                 -sign() * penalty.magnification, gradients[i]);
        }
        return {penalty.value, penalty.by_iou};
    }

    __device__ void write(int64_t pair, double overlap, double penalty, Gradients gradients) const {
        if (forward) {
            write_element(result, pair,
                          v4d_is_loss(whole_mode) ? (1 - overlap) + penalty : overlap - penalty);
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
        for (int i = 0; i < first.format.numbers; i++) {
            write_element(target, pair * first.format.numbers + i,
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
    Queue queue(call);
    const Aligned<BoxType> job{BoxSet<BoxType>::take(queue, problem->format, problem->boxes[0]),
                               BoxSet<BoxType>::take(queue, problem->format, problem->boxes[1]),
                               v4d_overlap_within(problem->mode),
                               problem->mode,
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
