// To run a function of vis4d_ops.h on a GPU, get the kernels from v4d_cuda_open, fill in a
// v4d_cuda_host, and point `host->cuda` at it. The kernels are a separate library, which has the
// CUDA runtime linked in and loads even without a driver.
//
// When `host->cuda` is set:
// - Every tensor must be on that device, except that attention's `spatial_shapes` and
//   `level_start_index` may be on the CPU.
// - The call queues its work on the stream and returns without waiting. Only NMS waits, to get the
//   number of kept boxes.
// - A call that fails with V4D_DEVICE_ERROR may have written part of its outputs.
// - Attention's levels are checked before any work only if `spatial_shapes` and any
//   `level_start_index` are on the CPU. Otherwise the GPU checks them. A level that reaches outside
//   `value` is then not read, the output and the gradients of that level's samples become NaN, and
//   the next call of attention after the GPU has found it fails with V4D_INVALID_ARGUMENT. That
//   report is kept in pinned memory, so don't call attention after cudaDeviceReset.
// - Three gradients are summed with atomic additions, so their last bits vary from run to run:
//   those of attention's value, of convolution's input, and of the boxes of an overlap that is not
//   `aligned`.
// - v4d_overlapping_pairs is not supported.
#ifndef VIS4D_OPS_CUDA_H
#define VIS4D_OPS_CUDA_H

#include "vis4d_ops.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct v4d_cuda_kernels v4d_cuda_kernels;

/// Returns the release of the CUDA kernels. The operators refuse kernels from a different release.
V4D_API const char *v4d_cuda_version(void);

/// Sets `*kernels`, or returns why the kernels can't run on this device or driver. The pointer is
/// the same for every device, and stays valid as long as the library is loaded.
V4D_API v4d_status v4d_cuda_open(int device, const v4d_cuda_kernels **kernels);

/// The device, stream and memory for a call. Zero-initialise it and set what you need. The
/// callbacks run on the calling thread.
typedef struct v4d_cuda_host {
    const v4d_cuda_kernels *kernels;
    int device;
    /// A cudaStream_t.
    void *stream;
    /// Passed to the callbacks.
    void *context;
    /// `allocate` returns device memory for use on the stream, aligned to 16 bytes, or NULL if it
    /// is out of memory. Sizes are multiples of 16. `release` is called while work that uses the
    /// memory is still queued, so the memory may then be reused only on the same stream. Set both
    /// callbacks or neither. Default: cudaMallocAsync.
    void *(*allocate)(void *context, size_t bytes);
    void (*release)(void *context, void *memory);
    /// Queues a batched matrix product, which convolution requires: c = a b, or c += a b if `add`
    /// is true. a is (g, m, k), b is (g, k, n) and c is (g, m, n). They are all float32 or all
    /// float64, unless a flag below is set, and never empty. Each has a stride of 1 along its rows
    /// or its columns, and starts at the beginning of an allocation. Returns false on failure.
    bool (*multiply)(void *context, const DLTensor *a, const DLTensor *b, DLTensor *c, bool add);
    /// The size limit of each of convolution's scratch buffers. It is exceeded only if a single
    /// image or pixel needs more. Default: 128 MiB.
    int64_t chunk_bytes;
    /// Set these if `multiply` also takes a and b of that dtype with a float32 c, and sums in
    /// float32, as cublasGemmStridedBatchedEx can. Convolution of 16-bit input then uses tensor
    /// cores.
    bool multiplies_float16, multiplies_bfloat16;
} v4d_cuda_host;

#ifdef __cplusplus
}
#endif

#endif
