// A node of a graph, and one run of it: from ONNX Runtime's values to the C API's, and back.
#ifndef V4D_ONNXRUNTIME_NODE_H
#define V4D_ONNXRUNTIME_NODE_H

#include "onnxruntime/abi.h"

#include "vis4d_ops.h"

/// As the ONNX standard numbers them.
typedef enum onnx_type {
    ONNX_ANY = 0,
    ONNX_FLOAT32 = 1,
    ONNX_INT64 = 7,
    ONNX_FLOAT16 = 10,
    ONNX_FLOAT64 = 11,
    ONNX_BFLOAT16 = 16,
} onnx_type;

enum { MAX_TENSORS = 7, MAX_RANK = 8 };

/// After an error, each function here does nothing and gives NULL or its default.
typedef struct node {
    const OrtApi *api;
    OrtStatus *error;
    const struct node_kind *kind;
    const OrtKernelInfo *attributes; ///< only while they are being read
    int threads;
    /// What the attributes say: a mode or a form of rotation, or a convolution's geometry.
    int choice;
    bool aligned;
    v4d_conv_inputs conv;
} node;

typedef struct node_run {
    node node; ///< a copy, as runs may share the node
    OrtKernelContext *context;
    v4d_host host;
    int tensor_count;
    DLTensor tensors[MAX_TENSORS];
    int64_t shapes[MAX_TENSORS][MAX_RANK];
} node_run;

typedef struct node_kind {
    const char *name;
    size_t required_inputs, inputs, outputs;
    v4d_box_kind boxes;
    /// The first output holds indices. Any other has the type of the first input.
    bool gives_indices;
    void (*read_attributes)(node *);
    void (*run)(node_run *);
} node_kind;

/// Keeps the first error, and tells whether there is none.
bool v4d_ort_ok(node *n, OrtStatus *status);
bool v4d_ort_succeeded(node *n, v4d_status status);
void v4d_ort_fail(node *n, OrtErrorCode code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/// 0 if the node lacks the attribute.
int64_t v4d_ort_integer(node *n, const char *name);
/// Leaves `values` alone if the node lacks it.
void v4d_ort_integers(node *n, const char *name, int64_t *values, size_t count);
/// The place of its value among `choices`, which end in NULL. 0 if the node lacks it.
int v4d_ort_choice(node *n, const char *name, const char *const *choices);

/// NULL if it is left out.
const DLTensor *v4d_ort_input(node_run *run, size_t index);
/// A float64 input of one element. An attribute could hold only a float32.
double v4d_ort_number(node_run *run, size_t index, const char *name);
DLTensor *v4d_ort_output(node_run *run, size_t index, int rank, const int64_t *shape);

#endif
