#include "onnxruntime/node.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

bool v4d_ort_ok(node *n, OrtStatus *status) {
    if (!n->error) {
        n->error = status;
    } else if (status) {
        n->api->ReleaseStatus(status);
    }
    return !n->error;
}

bool v4d_ort_succeeded(node *n, v4d_status status) {
    const OrtErrorCode code = status.code == V4D_INVALID_ARGUMENT ? ORT_INVALID_ARGUMENT : ORT_FAIL;
    return v4d_ort_ok(n, status.code == V4D_OK ? NULL : n->api->CreateStatus(code, status.message));
}

void v4d_ort_fail(node *n, OrtErrorCode code, const char *format, ...) {
    char message[256];
    const int used = snprintf(message, sizeof message, "%s: ", n->kind->name);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message + used, sizeof message - (size_t)used, format, arguments);
    va_end(arguments);
    v4d_ort_ok(n, n->api->CreateStatus(code, message));
}

/// ONNX Runtime answers with one error code where an attribute is absent and where it has another
/// type, so only the message tells them apart.
static bool was_read(node *n, const char *name, const char *type, OrtStatus *status) {
    if (!status) {
        return true;
    }
    if (strstr(n->api->GetErrorMessage(status), "type don't match")) {
        v4d_ort_fail(n, ORT_INVALID_ARGUMENT, "%s must be %s, got another type", name, type);
    }
    n->api->ReleaseStatus(status);
    return false;
}

int64_t v4d_ort_integer(node *n, const char *name) {
    int64_t value = 0;
    OrtStatus *status = n->api->KernelInfoGetAttribute_int64(n->attributes, name, &value);
    return was_read(n, name, "an integer", status) ? value : 0;
}

void v4d_ort_integers(node *n, const char *name, int64_t *values, size_t count) {
    size_t found = 0;
    if (!was_read(n, name, "a list of integers",
                  n->api->KernelInfoGetAttributeArray_int64(n->attributes, name, NULL, &found))) {
        return;
    }
    if (found != count) {
        v4d_ort_fail(n, ORT_INVALID_ARGUMENT, "%s must hold %zu integers, got %zu", name, count,
                     found);
        return;
    }
    v4d_ort_ok(n, n->api->KernelInfoGetAttributeArray_int64(n->attributes, name, values, &found));
}

int v4d_ort_choice(node *n, const char *name, const char *const *choices) {
    char value[64] = "...";
    size_t size = 0;
    if (!was_read(n, name, "a string",
                  n->api->KernelInfoGetAttribute_string(n->attributes, name, NULL, &size))) {
        return 0;
    }
    if (size <= sizeof value) {
        v4d_ort_ok(n, n->api->KernelInfoGetAttribute_string(n->attributes, name, value, &size));
    }
    for (int index = 0; choices[index]; index++) {
        if (strcmp(value, choices[index]) == 0) {
            return index;
        }
    }
    v4d_ort_fail(n, ORT_INVALID_ARGUMENT, "vis4d-ops " V4D_VERSION " knows no %s '%s'", name,
                 value);
    return 0;
}

/// A type that no kernel takes has no bits, and gets the C library's own error.
static DLDataType dtype_of(ONNXTensorElementDataType type) {
    static const DLDataType by_number[] = {
        [1] = {kDLFloat, 32, 1}, [2] = {kDLUInt, 8, 1},    [3] = {kDLInt, 8, 1},
        [4] = {kDLUInt, 16, 1},  [5] = {kDLInt, 16, 1},    [6] = {kDLInt, 32, 1},
        [7] = {kDLInt, 64, 1},   [10] = {kDLFloat, 16, 1}, [11] = {kDLFloat, 64, 1},
        [12] = {kDLUInt, 32, 1}, [13] = {kDLUInt, 64, 1},  [16] = {kDLBfloat, 16, 1},
    };
    return (size_t)type < sizeof by_number / sizeof *by_number ? by_number[type] : (DLDataType){0};
}

static DLTensor *describe(node_run *run, OrtValue *value) {
    node *n = &run->node;
    OrtTensorTypeAndShapeInfo *facts = NULL;
    if (!value || !v4d_ort_ok(n, n->api->GetTensorTypeAndShape(value, &facts))) {
        return NULL;
    }
    int64_t *shape = run->shapes[run->tensor_count];
    DLTensor *tensor = &run->tensors[run->tensor_count++];
    ONNXTensorElementDataType type = 0;
    size_t rank = 0;
    void *data = NULL;
    v4d_ort_ok(n, n->api->GetTensorElementType(facts, &type));
    v4d_ort_ok(n, n->api->GetDimensionsCount(facts, &rank));
    if (rank > MAX_RANK) {
        v4d_ort_fail(n, ORT_INVALID_ARGUMENT, "got an input of %zu dimensions", rank);
    } else {
        v4d_ort_ok(n, n->api->GetDimensions(facts, shape, rank));
    }
    v4d_ort_ok(n, n->api->GetTensorMutableData(value, &data));
    n->api->ReleaseTensorTypeAndShapeInfo(facts);
    *tensor = (DLTensor){.data = data,
                         .device = {kDLCPU, 0},
                         .ndim = (int32_t)rank,
                         .dtype = dtype_of(type),
                         .shape = shape};
    return n->error ? NULL : tensor;
}

const DLTensor *v4d_ort_input(node_run *run, size_t index) {
    node *n = &run->node;
    size_t count = 0;
    const OrtValue *value = NULL;
    if (!v4d_ort_ok(n, n->api->KernelContext_GetInputCount(run->context, &count)) ||
        index >= count ||
        !v4d_ort_ok(n, n->api->KernelContext_GetInput(run->context, index, &value))) {
        return NULL;
    }
    return describe(run, (OrtValue *)value);
}

double v4d_ort_number(node_run *run, size_t index, const char *name) {
    const DLTensor *tensor = v4d_ort_input(run, index);
    if (tensor && tensor->dtype.code == kDLFloat && tensor->dtype.bits == 64 &&
        (tensor->ndim == 0 || (tensor->ndim == 1 && tensor->shape[0] == 1))) {
        return *(const double *)tensor->data;
    }
    v4d_ort_fail(&run->node, ORT_INVALID_ARGUMENT, "%s must be one float64", name);
    return 0;
}

DLTensor *v4d_ort_output(node_run *run, size_t index, int rank, const int64_t *shape) {
    node *n = &run->node;
    OrtValue *value = NULL;
    if (n->error || !v4d_ort_ok(n, n->api->KernelContext_GetOutput(run->context, index, shape,
                                                                   (size_t)rank, &value))) {
        return NULL;
    }
    if (!value) {
        v4d_ort_fail(n, ORT_INVALID_ARGUMENT, "output %zu must not be left out", index);
    }
    return describe(run, value);
}
