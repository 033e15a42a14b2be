// What a kernel knows of its call: the host, the first error and the scratch memory.
#pragma once

#include "runtime/view.h"
#include "vis4d_ops_cuda.h"

#include <stdarg.h>
#include <stdio.h>

typedef struct v4d_call {
    /// The function's name, with which every error message starts.
    const char *name;
    v4d_host host;
    v4d_status status;
    /// For outputs whose number of rows depends on the data. Once a kernel knows that number, this
    /// gets the outputs from the caller, in the operator's order. False if the call has failed.
    bool (*reserve)(struct v4d_call *call, int64_t rows, v4d_view *outputs);
    /// Lets scratch memory from the host's allocator be cached for the next call, as malloc's is.
    bool caches_host_memory;
    /// Scratch comes from the arena of an earlier call while that lasts, and then in new blocks.
    struct v4d_scratch_block *arena, *blocks;
    size_t arena_used, scratch_total;
} v4d_call;

/// Runs a family's operators on one device. `problem` is the family's own struct of checked
/// arguments, in which a tensor that is left out has NULL data. A kernel takes all of its scratch
/// memory before it writes, so a call that runs out of memory changes nothing.
typedef void v4d_kernel(v4d_call *call, const void *problem);

/// What the CUDA library hands to the C library.
struct v4d_cuda_kernels {
    /// The layout of the problems is private to a release. This field stays first, so that any
    /// release can recognise another.
    const char *version;
    /// NULL if the family has no kernel for CUDA.
    v4d_kernel *(*find)(const char *family);
};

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
    const size_t used = (size_t)snprintf(message, sizeof call->status.message, "%s: ", call->name);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message + used, sizeof call->status.message - used, format, arguments);
    va_end(arguments);
    return false;
}

/// Fails the call because of a wrong argument.
#define V4D_REFUSE(call, ...) v4d_fail(call, V4D_INVALID_ARGUMENT, __VA_ARGS__)

/// `host` may be NULL. Fills in the defaults.
static inline void v4d_set_host(v4d_call *call, const v4d_host *host) {
    if (host) {
        call->host = *host;
    }
    call->host.threads = call->host.threads < 1 ? 1 : call->host.threads;
    if (!call->host.allocate != !call->host.release) {
        V4D_REFUSE(call, "host must set both allocate and release or neither, got one of them");
    }
}
