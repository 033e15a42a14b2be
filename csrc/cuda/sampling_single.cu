// Attention and convolution in single precision.
#define V4D_SINGLE_PRECISION

#include "cuda/attention.cuh"
#include "cuda/conv.cuh"
#include "cuda/kernels.cuh"

SamplingKernels v4d::cuda::single_kernels() {
    return {attention_forward, attention_backward, conv_forward, conv_backward};
}
