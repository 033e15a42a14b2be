// Runs the functions of vis4d_ops.h on a GPU. The kernels are a library of their own, which has the
// CUDA runtime built in and loads without a driver.
//
// When a call's host has `cuda` set:
// - Every tensor is on that device, except that attention's level tables may be on the CPU.
// - The work is queued on the stream, and the call returns without waiting. Only NMS waits, for its
//   count. A call that fails with V4D_DEVICE_ERROR may have written part of its outputs.
// - The levels can be checked only if their tables are all on the CPU. Otherwise one that leaves
//   `value` is not read, and makes the output and its own samples' gradients NaN.
// - Three gradients are summed by atomic additions, so their last bits vary from run to run: those
//   of attention's value, of convolution's input, and of the boxes of a matrix of pairs.
// - v4d_overlapping_pairs is not supported.
#ifndef VIS4D_OPS_CUDA_H
#define VIS4D_OPS_CUDA_H

#include "vis4d_ops.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct v4d_cuda_kernels v4d_cuda_kernels;

/// The release that the kernels are of. Calls refuse those of another.
V4D_API const char *v4d_cuda_version(void);

/// Gets the kernels, or says why they can't run on this device or driver. The result is the same
/// for every device, and lasts as long as the library is loaded.
V4D_API v4d_status v4d_cuda_open(int device, const v4d_cuda_kernels **kernels);

/// Zero-initialise it and set what you need. The callbacks run on the calling thread.
typedef struct v4d_cuda_host {
    const v4d_cuda_kernels *kernels;
    int device;
    /// A cudaStream_t.
    void *stream;
    /// Passed to the callbacks.
    void *context;
    /// Device memory for use on the stream, aligned to 16 bytes, or NULL if there is none. Sizes
    /// are multiples of 16. It is released while its work is still queued, and may then be reused
    /// on that stream only. Set both or neither. Default: cudaMallocAsync.
    void *(*allocate)(void *context, size_t bytes);
    void (*release)(void *context, void *memory);
    /// Queues c = a b, or with `add` c += a b, for a batch of matrices: (g, m, k) and (g, k, n)
    /// give (g, m, n). All are float32 or all float64. None is empty, each has a stride of 1 along
    /// its rows or columns, and each starts where an allocation does. False on failure.
    /// Convolution needs it.
    bool (*multiply)(void *context, const DLTensor *a, const DLTensor *b, DLTensor *c, bool add);
    /// The most that convolution puts in one buffer, unless a single image or pixel takes more.
    /// Default: 128 MiB.
    int64_t chunk_bytes;
} v4d_cuda_host;

#ifdef __cplusplus
}
#endif

#endif
