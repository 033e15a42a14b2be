// Registers the operators with libtorch's dispatcher, as vis4d::*. They have CPU kernels that use
// torch's threads and allocator. One build works with libtorch 2.10 and every later release.
#ifndef VIS4D_OPS_TORCH_H
#define VIS4D_OPS_TORCH_H

#include "vis4d_ops.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Defines the operators and registers their kernels. Use it in a program without Python. Calling
/// it again does nothing. There are no autograd rules: each backward pass is a separate operator.
V4D_API v4d_status v4d_torch_register(void);

/// Registers the kernel for one operator that the caller defines itself, as the Python package
/// does. Fails unless `schema` is exactly the text of one of this build's schemas.
V4D_API v4d_status v4d_torch_implement(const char *schema);

/// Limits each call to `most` threads. Call this before any operator. torch wakes all of its
/// threads for every parallel step. So while torch has more than `most` threads, the steps run
/// through `parallel_for` instead, unless that is NULL.
V4D_API void v4d_torch_limit_threads(int most, v4d_parallel_for_function *parallel_for);

/// Frees the scratch memory that is being kept for the next call.
V4D_API void v4d_torch_free_idle_memory(void);

#ifdef __cplusplus
}
#endif

#endif
