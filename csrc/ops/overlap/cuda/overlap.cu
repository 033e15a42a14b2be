#include "geometry/cuda/boxes_3d.cuh"
#include "geometry/cuda/rotated_boxes.cuh"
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
    if (problem.kind == V4D_3D_BOXES) {
        overlap<Box3d>(call, &problem);
    } else {
        overlap<RotatedBox>(call, &problem);
    }
}

const Registration registration("overlap", with_problem<v4d_overlap_problem, run>);

} // namespace
