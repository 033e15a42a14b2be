// Deformable convolution in single precision.
#define V4D_SINGLE_PRECISION

#include "ops/conv/cuda/conv.cuh"

namespace {

void run(v4d_call *call, const v4d_conv_problem &problem) {
    if (problem.needs_double) {
        conv_double(call, problem);
    } else {
        conv(call, problem);
    }
}

const Registration registration("conv", with_problem<v4d_conv_problem, run>);

} // namespace
