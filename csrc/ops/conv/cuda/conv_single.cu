// Deformable convolution in single precision.
#define V4D_SINGLE_PRECISION

#include "ops/conv/cuda/conv.cuh"

namespace {

/// The positions in the input fit too, or else `needs_double` is set.
bool counts_in_32_bits(const v4d_conv_problem &p) {
    return fits_32_bits(p.batch * p.out_size[0] * p.out_size[1] * p.offset_groups) &&
           fits_32_bits(p.out_channels) && fits_32_bits(p.kernel[0] * p.kernel[1]) &&
           fits_32_bits(p.channels * int64_t{sizeof(real)}) &&
           fits_32_bits(p.channels * p.kernel[0] * p.kernel[1]);
}

void run(v4d_call *call, const v4d_conv_problem &problem) {
    if (problem.needs_double || !counts_in_32_bits(problem)) {
        conv_double(call, problem);
    } else {
        conv(call, problem);
    }
}

const Registration registration("conv", with_problem<v4d_conv_problem, run>);

} // namespace
