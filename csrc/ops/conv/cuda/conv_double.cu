// Deformable convolution in double precision.
#include "ops/conv/cuda/conv.cuh"

void v4d::cuda::conv_double(v4d_call *call, const v4d_conv_problem &problem) {
    conv(call, problem);
}
