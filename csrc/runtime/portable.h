// Qualifiers for scalar code that is compiled both as C and for a GPU.
#pragma once

#include <stdint.h>

#ifdef __CUDA_ARCH__
#include <cuda_runtime.h>
#endif

// A CUDA compiler has its qualifiers as macros.
#ifdef __device__
#define V4D_PORTABLE static inline __host__ __device__
#define V4D_SCALAR __device__
/// For a large local variable of the hull code, which only one thread of a block may be in at a
/// time. The driver would set a stack of that size aside for every thread that the card can hold.
#define V4D_BULKY __shared__
#else
#define V4D_PORTABLE static inline
#define V4D_SCALAR
#define V4D_BULKY
#endif

/// The place of the lowest bit that is set. There must be one.
V4D_PORTABLE int v4d_lowest_bit(uint64_t bits) {
#ifdef __CUDA_ARCH__
    return __ffsll((long long)bits) - 1;
#else
    return __builtin_ctzll(bits);
#endif
}
