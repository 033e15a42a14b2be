// The passes for the matrix of all pairs, and for its gradients.
#pragma once

#include "ops/overlap/cuda/penalties.cuh"

namespace {

template <typename BoxType>
void pairwise_forward(v4d_call *call, const v4d_overlap_problem *problem) {
    const int64_t *sizes = problem->result.shape;
    if (sizes[0] == 0 || sizes[1] == 0) {
        return;
    }
    Queue queue(call);
    const MatrixForward<BoxType> job{{queue, *problem}, problem->volume};
    const Deferred deferred = Deferred::take<BoxType>(queue, job.first.count(), sizes[1]);
    const Outlines outlines = Outlines::take(queue, job, *problem);
    prepare(queue, job.first, job.second);
    visit_pairs<BoxType>(queue, job, sizes[0], deferred);
    finish_penalties<BoxType>(queue, job, outlines);
}

template <typename BoxType>
void pairwise_backward(v4d_call *call, const v4d_overlap_problem *problem) {
    const int64_t *sizes = problem->result.shape;
    const v4d_view *gradients = problem->grad_boxes;
    const int64_t numbers = problem->items * problem->format.numbers;
    Queue queue(call);
    const MatrixBackward<BoxType> job{{queue, *problem},
                                      problem->result_axes,
                                      {Sums::take(queue, gradients[0], sizes[0] * numbers),
                                       Sums::take(queue, gradients[1], sizes[1] * numbers)}};
    const Deferred deferred = Deferred::take<BoxType>(queue, job.first.count(), sizes[1]);
    const Outlines outlines = Outlines::take(queue, job, *problem);
    for (const Sums &sums : job.sums) {
        queue.zero(sums.data, sums.count);
    }
    prepare(queue, job.first, job.second);
    visit_pairs<BoxType>(queue, job, sizes[0], deferred);
    finish_penalty_gradients(queue, job, outlines);
    for (int i = 0; i < 2; i++) {
        store_sums(queue, job.sums[i], gradients[i]);
    }
}

} // namespace
