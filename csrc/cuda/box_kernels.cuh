// Every operator of one family of boxes.
#ifndef V4D_CUDA_BOX_KERNELS_CUH
#define V4D_CUDA_BOX_KERNELS_CUH

#include "cuda/aligned.cuh"
#include "cuda/kernels.cuh"
#include "cuda/nms.cuh"
#include "cuda/pairwise.cuh"

namespace {

template <typename Family> BoxKernels kernels_of() {
    return {{pairwise_forward<Family>, aligned<Family, true>},
            {pairwise_backward<Family>, aligned<Family, false>},
            nms<Family>};
}

} // namespace

#endif
