// One run of a node, on ONNX Runtime's tensors and threads.
#include "bindings/onnxruntime/node.h"

enum { MAX_RANK = 8 };

typedef struct node_run {
    node node;
    OrtKernelContext *context;
    DLTensor tensors[V4D_MAX_SLOTS];
    int64_t shapes[V4D_MAX_SLOTS][MAX_RANK];
} node_run;

/// An unsupported type gets a dtype of 0 bits, which the C library then refuses.
static DLDataType dtype_of(ONNXTensorElementDataType type) {
    static const DLDataType by_number[] = {
        [1] = {kDLFloat, 32, 1}, [2] = {kDLUInt, 8, 1},    [3] = {kDLInt, 8, 1},
        [4] = {kDLUInt, 16, 1},  [5] = {kDLInt, 16, 1},    [6] = {kDLInt, 32, 1},
        [7] = {kDLInt, 64, 1},   [10] = {kDLFloat, 16, 1}, [11] = {kDLFloat, 64, 1},
        [12] = {kDLUInt, 32, 1}, [13] = {kDLUInt, 64, 1},  [16] = {kDLBfloat, 16, 1},
    };
    return (size_t)type < sizeof by_number / sizeof *by_number ? by_number[type] : (DLDataType){0};
}

/// Describes `value` as a DLTensor. Returns NULL if the value is absent or the run has failed.
static const DLTensor *borrow(node_run *run, int slot, OrtValue *value) {
    node *n = &run->node;
    OrtTensorTypeAndShapeInfo *facts = NULL;
    if (!value || v4d_failed(&n->request.call) ||
        !v4d_ort_ok(n, n->api->GetTensorTypeAndShape(value, &facts))) {
        return NULL;
    }
    ONNXTensorElementDataType type = 0;
    size_t rank = 0;
    void *data = NULL;
    v4d_ort_ok(n, n->api->GetTensorElementType(facts, &type));
    v4d_ort_ok(n, n->api->GetDimensionsCount(facts, &rank));
    if (rank > MAX_RANK) {
        V4D_REFUSE(&n->request.call, "got an input of %zu dimensions", rank);
    } else {
        v4d_ort_ok(n, n->api->GetDimensions(facts, run->shapes[slot], rank));
    }
    v4d_ort_ok(n, n->api->GetTensorMutableData(value, &data));
    n->api->ReleaseTensorTypeAndShapeInfo(facts);
    run->tensors[slot] = (DLTensor){.data = data,
                                    .device = {kDLCPU, 0},
                                    .ndim = (int32_t)rank,
                                    .dtype = dtype_of(type),
                                    .shape = run->shapes[slot]};
    return v4d_failed(&n->request.call) ? NULL : &run->tensors[slot];
}

static void read_input(node_run *run, size_t index, int slot) {
    node *n = &run->node;
    const OrtValue *value = NULL;
    v4d_ort_ok(n, n->api->KernelContext_GetInput(run->context, index, &value));
    const DLTensor *tensor = borrow(run, slot, (OrtValue *)value);
    if (n->request.op->family->arguments[slot].kind == V4D_TENSOR) {
        n->request.values[slot].tensor = tensor;
    } else if (tensor && tensor->dtype.code == kDLFloat && tensor->dtype.bits == 64 &&
               (tensor->ndim == 0 || (tensor->ndim == 1 && tensor->shape[0] == 1))) {
        n->request.values[slot].number = *(const double *)tensor->data;
    } else {
        V4D_REFUSE(&n->request.call, "%s must be one float64", n->request.names[slot]);
    }
}

static bool new_output(v4d_request *request, int position, const DLTensor *outline,
                       const DLTensor **tensor) {
    node_run *run = request->context;
    OrtValue *value = NULL;
    v4d_ort_ok(&run->node, run->node.api->KernelContext_GetOutput(run->context, (size_t)position,
                                                                  outline->shape,
                                                                  (size_t)outline->ndim, &value));
    *tensor = borrow(run, request->op->outputs[position], value);
    return *tensor || V4D_REFUSE(&request->call, "output %d must not be left out", position);
}

typedef struct step {
    v4d_work *work;
    void *job;
} step;

static void run_worker(void *argument, size_t worker) {
    const step *s = argument;
    s->work(s->job, (int)worker);
}

static void parallel_for(void *context, int workers, v4d_work *work, void *job) {
    node_run *run = context;
    OrtStatus *failure = run->node.api->KernelContext_ParallelFor(
        run->context, run_worker, (size_t)workers, 0, &(step){work, job});
    if (failure) {
        run->node.api->ReleaseStatus(failure);
        work(job, 0); // One worker can finish the step, as it takes whichever tasks are left.
    }
}

OrtStatus *v4d_ort_compute(void *kernel, OrtKernelContext *context) {
    node_run run = {.node = *(const node *)kernel, .context = context};
    v4d_request *request = &run.node.request;
    request->context = request->call.host.context = &run;
    request->call.host.parallel_for = parallel_for;
    request->new_output = new_output;
    size_t count = 0;
    v4d_ort_ok(&run.node, run.node.api->KernelContext_GetInputCount(context, &count));
    for (size_t index = 0; index < count && request->op->onnx.inputs[index]; index++) {
        read_input(&run, index, request->op->onnx.inputs[index]);
    }
    v4d_run(request);
    return v4d_ort_outcome(&run.node);
}
