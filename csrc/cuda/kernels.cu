// The library's entry points, which hand out its table of kernels.
#include "cuda/kernels.cuh"

namespace {

using namespace v4d::cuda;

BoxKernels kernels_for(v4d_box_kind kind) {
    return kind == V4D_3D_BOXES ? solid_kernels() : rotated_kernels();
}

template <bool aligned> void overlap_forward(v4d_call *call, const v4d_overlap_problem *problem) {
    kernels_for(problem->kind).forward[aligned](call, problem);
}

template <bool aligned> void overlap_backward(v4d_call *call, const v4d_overlap_problem *problem) {
    kernels_for(problem->kind).backward[aligned](call, problem);
}

void nms(v4d_call *call, const v4d_nms_problem *problem) {
    kernels_for(problem->kind).nms(call, problem);
}

v4d_cuda_kernels gather_kernels() {
    const SamplingKernels narrow = single_kernels();
    const SamplingKernels wide = double_kernels();
    return {V4D_VERSION,
            {{overlap_forward<false>, overlap_forward<true>},
             {overlap_backward<false>, overlap_backward<true>},
             corners,
             nullptr,
             nms,
             {narrow.attention_forward, wide.attention_forward},
             {narrow.attention_backward, wide.attention_backward},
             {narrow.conv_forward, wide.conv_forward},
             {narrow.conv_backward, wide.conv_backward},
             nullptr}};
}

/// Every file is built for the same cards, so one that can run this can run them all.
__global__ void probe() {}

} // namespace

const char *v4d_cuda_version(void) {
    return V4D_VERSION;
}

v4d_status v4d_cuda_open(int device, const v4d_cuda_kernels **kernels) {
    v4d_cuda_host cuda{};
    cuda.device = device;
    v4d_call call{};
    call.name = "cuda_open";
    call.host.cuda = &cuda;
    if (!kernels) {
        v4d_fail(&call, V4D_INVALID_ARGUMENT, "kernels must point to a pointer, got NULL");
        return call.status;
    }
    Queue(&call).load(probe);
    static const v4d_cuda_kernels all = gather_kernels();
    *kernels = v4d_failed(&call) ? nullptr : &all;
    return call.status;
}
