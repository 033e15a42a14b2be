// A node of a graph, which runs one operator.
#pragma once

#include "bindings/onnxruntime/abi.h"
#include "ops/list.h"

/// Element types, numbered as in the ONNX standard.
typedef enum onnx_type {
    ONNX_ANY = 0,
    ONNX_FLOAT32 = 1,
    ONNX_INT32 = 6,
    ONNX_INT64 = 7,
    ONNX_FLOAT16 = 10,
    ONNX_FLOAT64 = 11,
    ONNX_BFLOAT16 = 16,
} onnx_type;

typedef struct node {
    const OrtApi *api;
    /// Holds the attributes' values. Each run works on a copy, because runs may be concurrent.
    v4d_request request;
} node;

/// Records any error in `status` in the node's request. Returns false if the request has failed.
static inline bool v4d_ort_ok(node *n, OrtStatus *status) {
    if (status) {
        v4d_fail(&n->request.call, V4D_UNSUPPORTED, "%s", n->api->GetErrorMessage(status));
        n->api->ReleaseStatus(status);
    }
    return !v4d_failed(&n->request.call);
}

/// The request's error as an OrtStatus, or NULL if there is none.
static inline OrtStatus *v4d_ort_outcome(const node *n) {
    const v4d_status *status = &n->request.call.status;
    const OrtErrorCode code =
        status->code == V4D_INVALID_ARGUMENT ? ORT_INVALID_ARGUMENT : ORT_FAIL;
    return status->code == V4D_OK ? NULL : n->api->CreateStatus(code, status->message);
}

/// An attribute that the node lacks keeps the operator's preset.
void v4d_ort_read_attributes(node *n, const OrtKernelInfo *attributes);

OrtStatus *v4d_ort_compute(void *kernel, OrtKernelContext *context);
