// Stands in for CUDA's header, so that the .cu files compile as C++ and run on the host. Blocks run
// one after another, and a block's threads take turns: see threads.cpp. The build sets
// __CUDA_ARCH__.
#ifndef V4D_EMULATED_CUDA_RUNTIME_H
#define V4D_EMULATED_CUDA_RUNTIME_H

#include "emulation.h"

#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <utility>

// NOLINTBEGIN(bugprone-reserved-identifier)
#define CUDART_VERSION 13000
#define __host__
#define __device__
#define __global__
#define __shared__ static
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)

struct dim3 {
    unsigned x;
    // NOLINTNEXTLINE(misc-explicit-constructor): as CUDA's
    constexpr dim3(unsigned size = 1) noexcept : x(size) {}
};
inline dim3 threadIdx, blockIdx, blockDim, gridDim;

// UBSan holds these to their alignment, as a GPU does.
struct alignas(16) uint4 {
    unsigned x, y, z, w;
};
struct alignas(16) float4 {
    float x, y, z, w;
};

template <typename To, typename From> To same_bits(From from) {
    To to{};
    std::memcpy(&to, &from, std::min(sizeof to, sizeof from));
    return to;
}

inline int __syncthreads_or(int predicate) {
    return emulation::meet_block(predicate != 0);
}
inline void __syncthreads() {
    emulation::meet_block(false);
}
inline void __syncwarp() {
    emulation::meet_warp(0);
}
template <typename T> T __shfl_xor_sync(unsigned /*mask*/, T x, int lanes) {
    return same_bits<T>(emulation::meet_warp(same_bits<uint64_t>(x)).at(threadIdx.x % 32 ^ lanes));
}
inline unsigned __ballot_sync(unsigned /*mask*/, bool predicate) {
    unsigned bits = 0;
    const auto &all = emulation::meet_warp(predicate);
    for (unsigned lane = 0; lane < 32; lane++) {
        bits |= static_cast<unsigned>(all[lane]) << lane;
    }
    return bits;
}

template <typename T, typename U> T atomicExch(T *at, U x) {
    return std::exchange(*at, static_cast<T>(x));
}
template <typename T, typename U> T atomicAdd(T *at, U x) {
    return atomicExch(at, *at + static_cast<T>(x));
}
inline void atomicAdd(float4 *at, float4 x) {
    *at = {at->x + x.x, at->y + x.y, at->z + x.z, at->w + x.w};
}
template <typename T> T atomicMax(T *at, T x) {
    return atomicExch(at, std::max(*at, x));
}
template <typename T> T atomicOr(T *at, T x) {
    return atomicExch(at, *at | x);
}

inline uint4 __ldg(const uint4 *from) {
    return *from;
}
inline void __stwb(uint4 *to, uint4 bits) {
    *to = bits;
}
inline void __threadfence_system() {}
inline double __dmul_rn(double a, double b) {
    const volatile double product = a * b;
    return product;
}
inline int __ffsll(long long x) {
    return __builtin_ffsll(x);
}
inline int __popcll(unsigned long long x) {
    return __builtin_popcountll(x);
}
inline long long __double_as_longlong(double x) {
    return same_bits<long long>(x);
}
inline double __longlong_as_double(long long x) {
    return same_bits<double>(x);
}
inline float __double2float_rd(double x) {
    const auto nearest = static_cast<float>(x);
    return nearest > x ? std::nextafter(nearest, -INFINITY) : nearest;
}
inline float __double2float_ru(double x) {
    return -__double2float_rd(-x);
}
// NOLINTEND(bugprone-reserved-identifier)

enum cudaError_t { cudaSuccess, cudaErrorMemoryAllocation, cudaErrorRefused };
enum cudaDeviceAttr { cudaDevAttrMaxGridDimX, cudaDevAttrMultiProcessorCount };
enum cudaMemcpyKind { cudaMemcpyDeviceToHost, cudaMemcpyDeviceToDevice };
enum cudaStreamCaptureMode { cudaStreamCaptureModeGlobal, cudaStreamCaptureModeRelaxed };
constexpr unsigned cudaHostAllocPortable = 1, cudaHostAllocMapped = 2;
using cudaStream_t = void *;
struct cudaFuncAttributes {};
struct cudaLaunchConfig_t {
    dim3 gridDim, blockDim;
    cudaStream_t stream;
};

const char *cudaGetErrorString(cudaError_t error);
cudaError_t cudaGetDevice(int *device);
cudaError_t cudaSetDevice(int device);
cudaError_t cudaDeviceGetAttribute(int *value, cudaDeviceAttr attribute, int device);
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, void (*kernel)());
cudaError_t cudaMallocAsync(void **memory, size_t bytes, cudaStream_t stream);
cudaError_t cudaHostAlloc(void **memory, size_t bytes, unsigned flags);
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode);
cudaError_t cudaFreeAsync(void *memory, cudaStream_t stream);
cudaError_t cudaMemsetAsync(void *memory, int byte, size_t bytes, cudaStream_t stream);
cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t stream);
cudaError_t cudaStreamSynchronize(cudaStream_t stream);
cudaError_t launch_emulated(const cudaLaunchConfig_t &config, const std::function<void()> &thread);

template <typename... Parameters, typename... Arguments>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(Parameters...),
                               const Arguments &...arguments) {
    return launch_emulated(*config, [&] { kernel(arguments...); });
}

#endif
