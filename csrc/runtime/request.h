// A request is one call of an operator: its arguments, and what the checks have found out.
#pragma once

#include "runtime/op.h"

typedef union v4d_value {
    int64_t pair[2];
    int64_t integer; ///< also of a bool, an enum and flags
    double number;
    const DLTensor *tensor; ///< NULL if it is left out
} v4d_value;

/// Sets `*tensor` to a new output that has the dtype, shape and strides of `outline`, overlaps no
/// other tensor, and lasts until the request ends. `position` is its place among the operator's
/// outputs. Returns false if there is no memory.
typedef bool v4d_new_output(struct v4d_request *request, int position, const DLTensor *outline,
                            const DLTensor **tensor);

/// The symbols are '?' and the capital letters, which follow it in ASCII.
enum { V4D_SYMBOLS = 'Z' - '?' + 1, V4D_UNKNOWN_SIZE = -1 };

typedef struct v4d_request {
    v4d_call call; ///< first, so that the request can be found from it
    const v4d_op *op;
    /// By slot, as are the other arrays. Outputs may be given here, or come from `new_output`.
    v4d_value values[V4D_MAX_SLOTS];
    v4d_new_output *new_output;
    void *context; ///< for `new_output`
    /// Even the outputs whose sizes are known are asked for only when the kernel calls `reserve`.
    bool defers_outputs;
    /// What error messages call the arguments. A caller may put its own names here.
    const char *names[V4D_MAX_SLOTS];

    // The rest is for the family's `check` and `run` functions.
    int64_t sizes[V4D_SYMBOLS];
    uint8_t sources[V4D_SYMBOLS]; ///< the slot from which each symbol has its size
    /// The axes that "..." stands for, and the slot that has set them, or 0 if none has yet.
    int leading_axes, leading_source;
    int64_t leading_sizes[V4D_MAX_LEADING_AXES];
    /// An output may overlap an input whose values this call doesn't read.
    bool unread[V4D_MAX_SLOTS];
    void *notes; ///< whatever `check` leaves for `run`
    v4d_view views[V4D_MAX_SLOTS];
    v4d_kernel *kernel; ///< for the call's device
} v4d_request;

/// The value of a symbol, such as 'N', or V4D_UNKNOWN_SIZE.
#define V4D_SIZE(request, symbol) ((request)->sizes[(symbol) - '?'])

/// For the typed functions of the C API: fails the request if a pointer is NULL.
static inline bool v4d_is_given(v4d_request *request, const char *name, const void *pointer) {
    if (!pointer) {
        V4D_REFUSE(&request->call, "%s must be given, got NULL", name);
    }
    return pointer != NULL;
}
