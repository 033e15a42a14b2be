// The CUDA library's entry points, which hand out its kernels.
#include "runtime/cuda/queue.cuh"

#include <cstring>

namespace {

using namespace v4d::cuda;

const Registration *registrations = nullptr;

v4d_kernel *find_kernel(const char *family) {
    for (const Registration *each = registrations; each; each = each->next) {
        if (std::strcmp(each->family, family) == 0) {
            return each->kernel;
        }
    }
    return nullptr;
}

/// Every file is built for the same cards, so one that can run this can run them all.
__global__ void probe() {}

} // namespace

Registration::Registration(const char *family_name, v4d_kernel *its_kernel) noexcept
    : family(family_name), kernel(its_kernel), next(registrations) {
    registrations = this;
}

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
    static const v4d_cuda_kernels all = {V4D_VERSION, find_kernel};
    *kernels = v4d_failed(&call) ? nullptr : &all;
    return call.status;
}
