// Deformable convolution in double precision.

#include "cpu/conv_backward.h"
#include "cpu/conv_forward.h"
#include "cpu/kernels.h"

void V4D_CPU(conv_forward_double)(v4d_call *call, const v4d_conv_problem *problem) {
    conv_forward(call, problem);
}

void V4D_CPU(conv_backward_double)(v4d_call *call, const v4d_conv_problem *problem) {
    conv_backward(call, problem);
}
