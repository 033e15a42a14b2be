// Attention in double precision.
#include "ops/attention/cuda/attention.cuh"

void v4d::cuda::attention_double(v4d_call *call, const v4d_attention_problem &problem) {
    attention(call, problem);
}
