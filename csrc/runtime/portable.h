// Qualifiers for scalar code that is compiled both as C and for a GPU.
#pragma once

#include <stdint.h>

#ifdef __CUDA_ARCH__
#include <cuda_runtime.h>
#endif

// A CUDA compiler defines its qualifiers as macros.
#ifdef __device__
#define V4D_PORTABLE static inline __host__ __device__
#define V4D_SCALAR __device__
/// Puts a large local variable of the hull code in shared memory, so only one thread per block may
/// use it at a time. On the stack, the driver would reserve it for every thread the GPU can hold.
#define V4D_BULKY __shared__
#else
#define V4D_PORTABLE static inline
#define V4D_SCALAR
#define V4D_BULKY
#endif

/// The index of the lowest set bit. `bits` must not be 0.
V4D_PORTABLE int v4d_lowest_bit(uint64_t bits) {
#ifdef __CUDA_ARCH__
    return __ffsll((long long)bits) - 1;
#else
    return __builtin_ctzll(bits);
#endif
}
