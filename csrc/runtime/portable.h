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

/// V4D_SCALAR for a function that few pairs of boxes reach. nvcc would inline it at every call, and
/// then take minutes to compile the result.
#ifdef __CUDACC__
#define V4D_RARE __device__ __noinline__
#else
#define V4D_RARE V4D_SCALAR
#endif

/// V4D_UNROLL unrolls the next loop `count` times. nvcc ignores GCC's pragma. V4D_ROLLED_ON_CPU
/// marks a loop that a GPU should still unroll, because its arrays would otherwise leave the
/// registers.
#define V4D_PRAGMA(text) _Pragma(#text)
#ifdef __CUDACC__
#define V4D_UNROLL(count) V4D_PRAGMA(unroll count)
#define V4D_ROLLED_ON_CPU
#else
#define V4D_UNROLL(count) V4D_PRAGMA(GCC unroll count)
#define V4D_ROLLED_ON_CPU V4D_UNROLL(1)
#endif

/// a * b, rounded before it is used. A compiler can't fuse it with an addition.
V4D_PORTABLE double v4d_rounded_product(double a, double b) {
#ifdef __CUDA_ARCH__
    return __dmul_rn(a, b);
#elif defined(__wasm__) ||                                                                         \
    (defined(__x86_64__) && !defined(__FMA__) && !defined(__FMA4__) && !defined(__AVX512F__))
    return a * b;
#elif defined(__aarch64__)
    double product = a * b;
    __asm__("" : "+w"(product));
    return product;
#else
    const volatile double product = a * b;
    return product;
#endif
}

/// The index of the lowest set bit. `bits` must not be 0.
V4D_PORTABLE int v4d_lowest_bit(uint64_t bits) {
#ifdef __CUDA_ARCH__
    return __ffsll((long long)bits) - 1;
#else
    return __builtin_ctzll(bits);
#endif
}
