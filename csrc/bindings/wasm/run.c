// Runs any operator on tensors in the module's memory.
#include "bindings/wasm/exports.h"

#include "ops/list.h"

#include <stdlib.h>
#include <string.h>

typedef struct tensor {
    DLTensor dl;
    int64_t shape[V4D_MAX_RANK], strides[V4D_MAX_RANK];
} tensor;

static void read_input(v4d_request *request, int slot, const v4d_wasm_value *given, tensor *t) {
    v4d_value *value = &request->values[slot];
    const v4d_kind kind = request->op->family->arguments[slot].kind;
    if (kind == V4D_FLOAT) {
        value->number = given->first;
    } else if (kind != V4D_TENSOR) {
        value->pair[0] = (int64_t)given->first;
        value->pair[1] = (int64_t)given->second;
    } else if (given->second >= 0) {
        t->dl = (DLTensor){.data = (void *)(uintptr_t)given->first, // NOLINT(*-no-int-to-ptr)
                           .device = {kDLCPU, 0},
                           .ndim = (int32_t)given->second,
                           .dtype = {(uint8_t)given->code, (uint8_t)given->bits, 1},
                           .shape = t->shape,
                           .strides = t->strides};
        int64_t stride = 1;
        for (int axis = t->dl.ndim - 1; axis >= 0; axis--) {
            const int64_t size = (int64_t)given->shape[axis];
            t->shape[axis] = size < 0 ? -size : size;
            t->strides[axis] = size < 0 ? 0 : stride;
            const bool is_cut = axis == t->dl.ndim - 1 && given->row_length > 0;
            stride *= is_cut ? (int64_t)given->row_length : size < 0 ? 1 : size;
        }
        value->tensor = &t->dl;
    }
}

static bool new_output(v4d_request *request, int position, const DLTensor *outline,
                       const DLTensor **result) {
    tensor *t = (tensor *)request->context + position;
    int64_t bytes = outline->dtype.bits / 8;
    for (int axis = 0; axis < outline->ndim; axis++) {
        t->shape[axis] = outline->shape[axis];
        bytes *= outline->shape[axis];
    }
    t->dl = (DLTensor){.data = bytes < INT32_MAX ? malloc((size_t)bytes + 1) : NULL,
                       .device = {kDLCPU, 0},
                       .ndim = outline->ndim,
                       .dtype = outline->dtype,
                       .shape = t->shape};
    *result = &t->dl;
    return t->dl.data != NULL;
}

const char *v4d_wasm_run(int index, v4d_wasm_value *values) {
    static v4d_status status;
    const v4d_op *op = v4d_op_at(index);
    v4d_request request;
    tensor inputs[V4D_MAX_SLOTS];
    tensor outputs[V4D_MAX_OUTPUTS];
    memset(outputs, 0, sizeof outputs);
    v4d_start(&request, op, NULL);
    request.new_output = new_output;
    request.context = outputs;
    for (int position = 0; op->inputs[position]; position++) {
        read_input(&request, op->inputs[position], values++, &inputs[position]);
    }
    status = v4d_run(&request);
    for (int position = 0; op->outputs[position]; position++) {
        const DLTensor *t = &outputs[position].dl;
        v4d_wasm_value *value = values++;
        *value = (v4d_wasm_value){(double)(uintptr_t)t->data, t->ndim, t->dtype.code,
                                  .bits = t->dtype.bits};
        for (int axis = 0; axis < t->ndim; axis++) {
            value->shape[axis] = (double)t->shape[axis];
        }
        if (status.code != V4D_OK) {
            free(t->data);
        }
    }
    return status.code == V4D_OK ? NULL : status.message;
}
