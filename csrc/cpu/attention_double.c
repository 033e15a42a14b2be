// Attention in double precision.

#include "cpu/attention_backward.h"
#include "cpu/attention_forward.h"
#include "cpu/kernels.h"

void V4D_CPU(attention_forward_double)(v4d_call *call, const v4d_attention_problem *problem) {
    attention_forward(call, problem);
}

void V4D_CPU(attention_backward_double)(v4d_call *call, const v4d_attention_problem *problem) {
    attention_backward(call, problem);
}
