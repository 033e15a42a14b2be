#include "geometry/cuda/rotated_boxes.cuh"
#include "geometry/cuda/solid_boxes.cuh"
#include "ops/overlap/cuda/aligned.cuh"
#include "ops/overlap/cuda/pairwise.cuh"

namespace {

template <typename Family> void overlap(v4d_call *call, const v4d_overlap_problem *problem) {
    if (problem->aligned) {
        aligned<Family>(call, problem);
    } else if (problem->backward) {
        pairwise_backward<Family>(call, problem);
    } else {
        pairwise_forward<Family>(call, problem);
    }
}

void run(v4d_call *call, const v4d_overlap_problem &problem) {
    (problem.kind == V4D_3D_BOXES ? overlap<Solid> : overlap<Rotated>)(call, &problem);
}

const Registration registration("overlap", with_problem<v4d_overlap_problem, run>);

} // namespace
