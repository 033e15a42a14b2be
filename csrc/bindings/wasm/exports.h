// What the WebAssembly module exports, beside malloc and free. web/module is the other side.
#pragma once

#include "runtime/view.h"

/// An argument. All its fields are doubles, so that JavaScript needs one view and no BigInt.
typedef struct v4d_wasm_value {
    /// A number, a pair, or a tensor's address and rank. An absent tensor has a rank of -1.
    double first, second;
    double code, bits; ///< of the tensor's DLPack dtype
    /// If not 0, an input's rows are this far apart, and their further columns are not read.
    double row_length;
    /// A negative size marks an axis along which an input is broadcast.
    double shape[V4D_MAX_RANK];
} v4d_wasm_value;

/// The version and the operators' descriptions, as JSON that the caller frees. NULL without memory.
char *v4d_wasm_describe(void);

/// Runs an operator. `values` has its inputs, and after them room for its outputs, whose data the
/// caller frees. Returns NULL, or else an error's message, which lasts until the next call.
const char *v4d_wasm_run(int index, v4d_wasm_value *values);
