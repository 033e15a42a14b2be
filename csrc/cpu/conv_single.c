// Deformable convolution in single precision.
#define V4D_SINGLE_PRECISION

#include "cpu/conv_backward.h"
#include "cpu/conv_forward.h"
#include "cpu/kernels.h"

void V4D_CPU(conv_forward_single)(v4d_call *call, const v4d_conv_problem *problem) {
    conv_forward(call, problem);
}

void V4D_CPU(conv_backward_single)(v4d_call *call, const v4d_conv_problem *problem) {
    conv_backward(call, problem);
}
