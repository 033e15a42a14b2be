// torch's allocator and matrix product, as the host of a request on a GPU.
#pragma once

#include "bindings/torch/tensors.h"
#include "vis4d_ops_cuda.h"

#include <vector>

/// For the Python package. Defines vis4d_cuda::<name>, which runs the CUDA kernel of the operator
/// with this schema. The stable ABI can't see torch's settings or keep the type of an exception, so
/// Python remains the dispatcher's CUDA kernel. It decides how to run a call, and passes on the
/// stream.
extern "C" V4D_API v4d_status v4d_torch_define_for_gpu(const char *schema);

namespace v4d {

class Gpu {
  public:
    /// The arguments that come before an operator's own, in torch's notation.
    static constexpr const char *SCHEMA = "int cuda_kernels, int cuda_device, int cuda_stream, "
                                          "bool multiplies_float16, bool multiplies_bfloat16, ";
    static constexpr int ARGUMENTS = 5;

    /// Reads those arguments from the start of the stack.
    explicit Gpu(const StableIValue *stack);
    Gpu(const Gpu &) = delete;
    Gpu &operator=(const Gpu &) = delete;

    /// DLPack's name for a tensor's device.
    [[nodiscard]] DLDevice describe(Device tensors) const;

    v4d_cuda_host host{};
    /// torch's name for the GPU. The call sets it from its first tensor.
    Device device;

  private:
    static void *allocate_scratch(void *context, size_t bytes);

    /// torch reuses memory in stream order, so these may be freed while their work is still queued.
    std::vector<Tensor> scratch;
};

} // namespace v4d
