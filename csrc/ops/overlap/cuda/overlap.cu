#include "ops/overlap/cuda/aligned.cuh"
#include "ops/overlap/cuda/pairwise.cuh"

namespace {

template <typename BoxType> void overlap(v4d_call *call, const v4d_overlap_problem *problem) {
    if (problem->aligned) {
        aligned<BoxType>(call, problem);
    } else if (problem->backward) {
        pairwise_backward<BoxType>(call, problem);
    } else {
        pairwise_forward<BoxType>(call, problem);
    }
}

void run(v4d_call *call, const v4d_overlap_problem &problem) {
    with_box_type(problem.format, [&](auto type) { overlap<decltype(type)>(call, &problem); });
}

const Registration registration("overlap", with_problem<v4d_overlap_problem, run>);

} // namespace
