#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for sched_getaffinity

#include "onnxruntime/kernel.h"

#include <stdlib.h>

#ifdef __linux__
#include <sched.h>
#elif defined(_WIN32)
#include <windows.h>
#else
#include <unistd.h>
#endif

enum { DOMAIN_VERSION = 1, MOST_WORKERS = 64 };

static const typed_kernel *kernel_of(const OrtCustomOp *op) {
    return (const typed_kernel *)op;
}

static const char *name(const OrtCustomOp *op) {
    return kernel_of(op)->kind->name;
}

static const char *provider(const OrtCustomOp *op) {
    (void)op;
    return "CPUExecutionProvider";
}

static size_t input_count(const OrtCustomOp *op) {
    return kernel_of(op)->kind->inputs;
}

static size_t output_count(const OrtCustomOp *op) {
    return kernel_of(op)->kind->outputs;
}

static ONNXTensorElementDataType input_type(const OrtCustomOp *op, size_t index) {
    return (ONNXTensorElementDataType)(index == 0 ? kernel_of(op)->type : ONNX_ANY);
}

static ONNXTensorElementDataType output_type(const OrtCustomOp *op, size_t index) {
    const bool indices = index == 0 && kernel_of(op)->kind->gives_indices;
    return (ONNXTensorElementDataType)(indices ? ONNX_INT64 : kernel_of(op)->type);
}

static OrtCustomOpInputOutputCharacteristic input_need(const OrtCustomOp *op, size_t index) {
    const bool required = index < kernel_of(op)->kind->required_inputs;
    return required ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
}

static OrtCustomOpInputOutputCharacteristic output_need(const OrtCustomOp *op, size_t index) {
    (void)op;
    (void)index;
    return INPUT_OUTPUT_REQUIRED;
}

static OrtMemType input_memory(const OrtCustomOp *op, size_t index) {
    (void)op;
    (void)index;
    return OrtMemTypeDefault;
}

static int domain_version(const OrtCustomOp *op) {
    (void)op;
    return DOMAIN_VERSION;
}

/// A session doesn't tell how many threads it has. Workers beyond those find no task left.
static int count_processors(void) {
#ifdef __linux__
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : MOST_WORKERS;
#elif defined(_WIN32)
    return (int)GetActiveProcessorCount(ALL_PROCESSOR_GROUPS);
#else
    return (int)sysconf(_SC_NPROCESSORS_ONLN);
#endif
}

static OrtStatus *create(const OrtCustomOp *op, const OrtApi *api, const OrtKernelInfo *attributes,
                         void **result) {
    const int processors = count_processors();
    node fresh = {.api = api,
                  .kind = kernel_of(op)->kind,
                  .attributes = attributes,
                  .threads = processors < MOST_WORKERS ? processors : MOST_WORKERS};
    if (fresh.kind->read_attributes) {
        fresh.kind->read_attributes(&fresh);
    }
    node *kept = fresh.error ? NULL : malloc(sizeof fresh);
    if (kept) {
        *kept = fresh;
    } else {
        v4d_ort_fail(&fresh, ORT_FAIL, "out of memory");
    }
    *result = kept;
    return fresh.error;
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
        work(job, 0); // A worker takes any task that is left, so one can do the work of all.
    }
}

static OrtStatus *compute(void *kernel, OrtKernelContext *context) {
    node_run run = {.node = *(const node *)kernel, .context = context};
    run.host =
        (v4d_host){.context = &run, .threads = run.node.threads, .parallel_for = parallel_for};
    run.node.kind->run(&run);
    return run.node.error;
}

typed_kernel v4d_ort_kernel(const node_kind *kind, onnx_type type) {
    const OrtCustomOp callbacks = {
        .version = V4D_ORT_VERSION,
        .GetName = name,
        .GetExecutionProviderType = provider,
        .GetInputType = input_type,
        .GetInputTypeCount = input_count,
        .GetOutputType = output_type,
        .GetOutputTypeCount = output_count,
        .GetInputCharacteristic = input_need,
        .GetOutputCharacteristic = output_need,
        .GetInputMemoryType = input_memory,
        .GetStartVersion = domain_version,
        .GetEndVersion = domain_version,
        .CreateKernelV2 = create,
        .KernelComputeV2 = compute,
        .KernelDestroy = free,
    };
    return (typed_kernel){callbacks, kind, type};
}
