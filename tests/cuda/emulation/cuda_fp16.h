// Stands in for CUDA's header.
#ifndef V4D_EMULATED_CUDA_FP16_H
#define V4D_EMULATED_CUDA_FP16_H

#include "runtime/half.h"

// NOLINTBEGIN(bugprone-reserved-identifier)
enum class __half : uint16_t {};

inline __half __ushort_as_half(uint16_t bits) {
    return static_cast<__half>(bits);
}
inline uint16_t __half_as_ushort(__half x) {
    return static_cast<uint16_t>(x);
}
inline float __half2float(__half x) {
    return v4d_from_float16(__half_as_ushort(x));
}
inline __half __float2half_rn(float x) {
    return __ushort_as_half(v4d_to_float16(x));
}
// NOLINTEND(bugprone-reserved-identifier)

#endif
