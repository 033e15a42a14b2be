// Attention and convolution in double precision.
#include "cuda/attention.cuh"
#include "cuda/conv.cuh"
#include "cuda/kernels.cuh"

SamplingKernels v4d::cuda::double_kernels() {
    return {attention_forward, attention_backward, conv_forward, conv_backward};
}
