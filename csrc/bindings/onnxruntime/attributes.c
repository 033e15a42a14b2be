// Reads a node's attributes into its request.
#include "bindings/onnxruntime/node.h"

#include <string.h>

/// ONNX Runtime returns the same error code for a missing attribute and for one of the wrong
/// type, so only the message tells them apart.
static bool was_read(node *n, const char *name, const char *type, OrtStatus *status) {
    if (!status) {
        return true;
    }
    if (strstr(n->api->GetErrorMessage(status), "type don't match")) {
        V4D_REFUSE(&n->request.call, "%s must be %s, got another type", name, type);
    }
    n->api->ReleaseStatus(status);
    return false;
}

static void read_pair(node *n, const OrtKernelInfo *info, const char *name, bool repeats,
                      int64_t pair[2]) {
    const size_t expected = repeats ? 4 : 2;
    int64_t values[4] = {0};
    size_t count = 0;
    if (!was_read(n, name, "a list of integers",
                  n->api->KernelInfoGetAttributeArray_int64(info, name, NULL, &count))) {
        return;
    }
    if (count != expected) {
        V4D_REFUSE(&n->request.call, "%s must hold %zu integers, got %zu", name, expected, count);
        return;
    }
    v4d_ort_ok(n, n->api->KernelInfoGetAttributeArray_int64(info, name, values, &count));
    if (repeats && (values[0] != values[2] || values[1] != values[3])) {
        V4D_REFUSE(&n->request.call, "%s must be the same at both ends of an axis", name);
    }
    memcpy(pair, values, sizeof(int64_t[2]));
}

static void read_choice(node *n, const OrtKernelInfo *info, const char *name,
                        const char *const *choices, int64_t *index) {
    char value[64] = "...";
    size_t size = 0;
    if (!was_read(n, name, "a string",
                  n->api->KernelInfoGetAttribute_string(info, name, NULL, &size))) {
        return;
    }
    if (size <= sizeof value) {
        v4d_ort_ok(n, n->api->KernelInfoGetAttribute_string(info, name, value, &size));
    }
    for (*index = 0; choices[*index]; ++*index) {
        if (strcmp(value, choices[*index]) == 0) {
            return;
        }
    }
    V4D_REFUSE(&n->request.call, "vis4d-ops " V4D_VERSION " knows no %s '%s'", name, value);
}

void v4d_ort_read_attributes(node *n, const OrtKernelInfo *attributes) {
    const v4d_op *op = n->request.op;
    for (const uint8_t *slot = op->onnx.attributes; *slot; slot++) {
        const v4d_argument *argument = &op->family->arguments[*slot];
        const char *name = argument->onnx_name ? argument->onnx_name : argument->name;
        v4d_value *value = &n->request.values[*slot];
        int64_t integer = 0;
        if (argument->kind == V4D_PAIR) {
            read_pair(n, attributes, name, argument->onnx_repeats, value->pair);
        } else if (argument->kind == V4D_ENUM) {
            read_choice(n, attributes, name, argument->choices, &value->integer);
        } else if (was_read(n, name, "an integer",
                            n->api->KernelInfoGetAttribute_int64(attributes, name, &integer))) {
            value->integer = argument->kind == V4D_BOOL ? integer != 0 : integer;
        }
    }
}
