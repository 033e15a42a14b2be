// The launchers that make up the table of kernels.
#ifndef V4D_CUDA_KERNELS_CUH
#define V4D_CUDA_KERNELS_CUH

#include "cuda/runtime.cuh"

namespace v4d::cuda {

/// Those of one kind of box.
struct BoxKernels {
    v4d_overlap_kernel *forward[2], *backward[2]; ///< pairwise, and aligned
    void (*nms)(v4d_call *call, const v4d_nms_problem *problem);
};

/// Those of one precision.
struct SamplingKernels {
    v4d_attention_kernel *attention_forward, *attention_backward;
    v4d_conv_kernel *conv_forward, *conv_backward;
};

BoxKernels rotated_kernels();
BoxKernels solid_kernels();
SamplingKernels single_kernels();
SamplingKernels double_kernels();
void corners(v4d_call *call, const v4d_corner_problem *problem);

} // namespace v4d::cuda

#endif
