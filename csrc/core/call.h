// The state of one operator call: its host, its tensors, its first error and its scratch memory.
#ifndef V4D_CORE_CALL_H
#define V4D_CORE_CALL_H

#include "vis4d_ops_cuda.h"

#include <stdarg.h>
#include <stdio.h>

/// A tensor that the call reads or writes.
typedef struct v4d_argument {
    const char *name;
    const DLTensor *tensor;
    bool written;
} v4d_argument;

enum { V4D_MAX_ARGUMENTS = 12 };

typedef struct v4d_call {
    const char *name;
    v4d_host host;
    v4d_status status;
    /// Scratch comes from the arena of an earlier call while that lasts, and then in new blocks.
    struct v4d_scratch_block *arena, *blocks;
    size_t arena_used, scratch_total;
    v4d_argument arguments[V4D_MAX_ARGUMENTS];
    int noted; ///< of the arguments
} v4d_call;

/// Starts a call, with the host's defaults filled in.
v4d_call v4d_begin(const char *name, const v4d_host *host);

/// Releases the scratch memory and gives the outcome.
v4d_status v4d_end(v4d_call *call);

static inline bool v4d_failed(const v4d_call *call) {
    return call->status.code != V4D_OK;
}

/// Records the error, unless there is one already. Returns false, so that checks chain with &&.
/// It is inline because the CUDA library needs it too.
__attribute__((format(printf, 3, 4))) static inline bool v4d_fail(v4d_call *call, v4d_code code,
                                                                  const char *format, ...) {
    if (v4d_failed(call)) {
        return false;
    }
    call->status.code = code;
    char *message = call->status.message;
    size_t used = (size_t)snprintf(message, sizeof call->status.message, "%s: ", call->name);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message + used, sizeof call->status.message - used, format, arguments);
    va_end(arguments);
    return false;
}

#endif
