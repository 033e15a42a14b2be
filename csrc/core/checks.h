// Checks of one tensor argument. Each returns false, with the error in `call`, if it fails.
#ifndef V4D_CORE_CHECKS_H
#define V4D_CORE_CHECKS_H

#include "core/call.h"
#include "core/view.h"

/// Stands for any size in an expected shape.
enum { V4D_ANY = -1 };

typedef struct v4d_shape {
    int rank;
    int64_t sizes[V4D_MAX_RANK];
    /// For the message: a letter for each V4D_ANY, and what follows the shape.
    const char *letters, *meaning;
} v4d_shape;

static inline bool v4d_check_given(v4d_call *call, const char *name, const void *pointer) {
    if (!pointer) {
        v4d_fail(call, V4D_INVALID_ARGUMENT, "%s must be given, got NULL", name);
    }
    return pointer != NULL;
}

bool v4d_check_floats(v4d_call *call, const char *name, const DLTensor *tensor, v4d_shape shape);
bool v4d_check_integers(v4d_call *call, const char *name, const DLTensor *tensor, v4d_shape shape);
bool v4d_check_ids(v4d_call *call, const char *name, const DLTensor *tensor, v4d_shape shape);

bool v4d_check_exactly(v4d_call *call, const char *name, const DLTensor *tensor, v4d_shape shape,
                       v4d_dtype dtype);

v4d_dtype v4d_dtype_of(const DLTensor *tensor);

/// The exact shape of a checked tensor.
v4d_shape v4d_shape_of(const DLTensor *tensor);

bool v4d_is_on_cpu(const DLTensor *tensor);

/// Adds a checked tensor to the call's, unless it is written and overlaps itself, or it overlaps
/// one of them and either is written. The functions below do this too.
bool v4d_note_argument(v4d_call *call, const char *name, const DLTensor *tensor, bool written);

/// Views an input whose shape and dtype are checked, if its memory can be read.
bool v4d_view_input(v4d_call *call, const char *name, const DLTensor *tensor, v4d_view *view);

/// The same for one that may be on the CPU whichever device the call is for.
bool v4d_view_table(v4d_call *call, const char *name, const DLTensor *tensor, v4d_view *view);

/// The same for one whose values the call doesn't use, so that an output may overlap it.
bool v4d_view_unread(v4d_call *call, const char *name, const DLTensor *tensor, v4d_view *view);

/// Views an output whose shape and dtype are checked, if each element has a place of its own.
bool v4d_view_strided_output(v4d_call *call, const char *name, const DLTensor *tensor,
                             v4d_view *view);

/// Checks and views a contiguous output.
bool v4d_view_output(v4d_call *call, const char *name, const DLTensor *tensor, v4d_shape shape,
                     v4d_dtype dtype, v4d_view *view);

/// Checks and views the gradient of a checked input.
static inline bool v4d_view_gradient(v4d_call *call, const char *name, const DLTensor *gradient,
                                     const DLTensor *input, v4d_view *view) {
    return v4d_view_output(call, name, gradient, v4d_shape_of(input), v4d_dtype_of(input), view);
}

#endif
