// Holds a request's arguments to their descriptions. A function that returns false has recorded
// the error in the request's call.
#pragma once

#include "runtime/request.h"

/// Checks every argument that is given or required, and sets the symbols.
bool v4d_check_arguments(v4d_request *request);

/// Checks the shape and the dtype of one tensor.
bool v4d_check_tensor(v4d_request *request, int slot);

/// Writes the sizes that a tensor must have, once its symbols are known. Returns its rank.
int v4d_expected_sizes(const v4d_request *request, int slot, int64_t sizes[V4D_MAX_RANK]);

/// The dtype of an output.
DLDataType v4d_expected_dtype(const v4d_request *request, int slot);

v4d_dtype v4d_dtype_of(const DLTensor *tensor);

/// False for sizes whose product is 2^60 or more, which the kernels' offsets in bytes can't hold.
bool v4d_is_countable(int rank, const int64_t *sizes);

typedef struct v4d_phrase {
    char text[96];
} v4d_phrase;

/// As Python prints a tuple.
v4d_phrase v4d_describe_sizes(int rank, const int64_t *sizes);
