// Attention in single precision.
#define V4D_SINGLE_PRECISION

#include "ops/attention/cuda/attention.cuh"

#include <algorithm>

namespace {

/// An image's offset is always computed in 64 bits, so the first stride may be of any size.
bool has_32_bit_strides(const v4d_view &view) {
    return std::all_of(view.strides + 1, std::end(view.strides), fits_32_bits);
}

bool counts_in_32_bits(const v4d_attention_problem &p) {
    return fits_32_bits(p.batch * p.queries * p.heads) && fits_32_bits(p.heads * p.channels) &&
           fits_32_bits(p.level_count * p.points) && has_32_bit_strides(p.value) &&
           has_32_bit_strides(p.locations) && has_32_bit_strides(p.weights) &&
           has_32_bit_strides(p.output);
}

void run(v4d_call *call, const v4d_attention_problem &problem) {
    if (problem.needs_double || !counts_in_32_bits(problem)) {
        attention_double(call, problem);
    } else {
        attention(call, problem);
    }
}

const Registration registration("attention", with_problem<v4d_attention_problem, run>);

} // namespace
