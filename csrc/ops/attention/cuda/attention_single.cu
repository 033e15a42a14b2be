// Attention in single precision.
#define V4D_SINGLE_PRECISION

#include "ops/attention/cuda/attention.cuh"

namespace {

void run(v4d_call *call, const v4d_attention_problem &problem) {
    if (problem.needs_double) {
        attention_double(call, problem);
    } else {
        attention(call, problem);
    }
}

const Registration registration("attention", with_problem<v4d_attention_problem, run>);

} // namespace
