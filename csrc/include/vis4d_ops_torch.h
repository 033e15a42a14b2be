// The operators in libtorch's dispatcher, as vis4d::*, with CPU kernels that use torch's threads
// and allocator. One build serves libtorch 2.10 and every later release.
#ifndef VIS4D_OPS_TORCH_H
#define VIS4D_OPS_TORCH_H

#include "vis4d_ops.h"

#ifdef __cplusplus
extern "C" {
#endif

/// Defines the operators and registers their kernels, for a program without Python. Later calls do
/// nothing. There are no autograd rules: each backward pass is an operator of its own.
V4D_API v4d_status v4d_torch_register(void);

/// Registers the kernel of one operator that the caller defines, as the Python package does. It
/// refuses a schema that is not, letter for letter, one of this build's.
V4D_API v4d_status v4d_torch_implement(const char *schema);

/// Keeps each call to so many threads. torch wakes all of its own for any step, so while it has
/// more, the steps go to `parallel_for` if that is not NULL. Call this before any operator.
V4D_API void v4d_torch_limit_threads(int most, v4d_parallel_for_function *parallel_for);

/// Gives back the scratch memory that is being kept for the next call.
V4D_API void v4d_torch_free_idle_memory(void);

#ifdef __cplusplus
}
#endif

#endif
