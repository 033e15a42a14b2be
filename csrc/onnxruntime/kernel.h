// Answers ONNX Runtime's questions about an operator, and runs it on the session's threads.
#ifndef V4D_ONNXRUNTIME_KERNEL_H
#define V4D_ONNXRUNTIME_KERNEL_H

#include "onnxruntime/node.h"

/// ONNX Runtime works out an output's type only from inputs of a fixed one. So there is a kernel
/// for each type of the first input; the other inputs may have any, and the C library judges them.
typedef struct typed_kernel {
    OrtCustomOp callbacks;
    const node_kind *kind;
    onnx_type type;
} typed_kernel;

typed_kernel v4d_ort_kernel(const node_kind *kind, onnx_type type);

#endif
