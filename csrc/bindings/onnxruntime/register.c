// The library's entry point, and the callbacks that describe each operator to ONNX Runtime.
#define _GNU_SOURCE // NOLINT(bugprone-reserved-identifier): for sched_getaffinity

#include "bindings/onnxruntime/node.h"

#include <stdlib.h>

#ifdef __linux__
#include <sched.h>
#elif defined(_WIN32)
#include <windows.h>
#else
#include <unistd.h>
#endif

enum { DOMAIN_VERSION = 1, MOST_WORKERS = 64 };

/// ONNX Runtime infers an output's type only from inputs of fixed type, so each type of the first
/// input has its own kernel. The other inputs may have any type, and the C library checks them.
typedef struct typed_kernel {
    OrtCustomOp callbacks;
    const v4d_op *op;
    onnx_type type;
} typed_kernel;

static const typed_kernel *kernel_of(const OrtCustomOp *op) {
    return (const typed_kernel *)op;
}

static const char *name(const OrtCustomOp *op) {
    return kernel_of(op)->op->onnx.name;
}

static const char *provider(const OrtCustomOp *op) {
    (void)op;
    return "CPUExecutionProvider";
}

static size_t input_count(const OrtCustomOp *op) {
    return (size_t)v4d_count_slots(kernel_of(op)->op->onnx.inputs);
}

static size_t output_count(const OrtCustomOp *op) {
    return (size_t)v4d_count_slots(kernel_of(op)->op->outputs);
}

static ONNXTensorElementDataType input_type(const OrtCustomOp *op, size_t index) {
    return (ONNXTensorElementDataType)(index == 0 ? kernel_of(op)->type : ONNX_ANY);
}

static ONNXTensorElementDataType output_type(const OrtCustomOp *op, size_t index) {
    const v4d_op *of = kernel_of(op)->op;
    const v4d_dtypes dtypes = of->family->arguments[of->outputs[index]].dtypes;
    const onnx_type other = dtypes == V4D_INT32_INDICES ? ONNX_INT32 : kernel_of(op)->type;
    return (ONNXTensorElementDataType)(dtypes == V4D_INDICES ? ONNX_INT64 : other);
}

static OrtCustomOpInputOutputCharacteristic input_need(const OrtCustomOp *op, size_t index) {
    const v4d_op *of = kernel_of(op)->op;
    const bool optional = of->family->arguments[of->onnx.inputs[index]].optional;
    return optional ? INPUT_OUTPUT_OPTIONAL : INPUT_OUTPUT_REQUIRED;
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

/// A kernel can't ask for the session's thread count. Surplus workers just find no task left.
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
    const v4d_host host = {.threads = processors < MOST_WORKERS ? processors : MOST_WORKERS};
    node fresh = {.api = api};
    v4d_start(&fresh.request, kernel_of(op)->op, &host);
    v4d_ort_read_attributes(&fresh, attributes);
    node *kept = v4d_failed(&fresh.request.call) ? NULL : malloc(sizeof fresh);
    if (kept) {
        *kept = fresh;
    } else {
        v4d_fail(&fresh.request.call, V4D_OUT_OF_MEMORY, "out of memory");
    }
    *result = kept;
    return v4d_ort_outcome(&fresh);
}

static const OrtCustomOp callbacks = {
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
    .KernelComputeV2 = v4d_ort_compute,
    .KernelDestroy = free,
};

static const onnx_type floats[] = {ONNX_FLOAT32, ONNX_FLOAT64, ONNX_FLOAT16, ONNX_BFLOAT16};
static const onnx_type integers[] = {ONNX_INT32, ONNX_INT64};
static typed_kernel *kernels;
static int kernel_count;

/// A float result has the first input's type, so only operators with 16-bit results take 16 bits.
static int count_types(const v4d_op *op) {
    if (!op->onnx.name) {
        return 0;
    }
    return op->family->arguments[op->outputs[0]].dtypes == V4D_SAME_DTYPE ? 4 : 2;
}

__attribute__((constructor)) static void list_kernels(void) {
    size_t total = 1;
    for (int index = 0; v4d_op_at(index); index++) {
        total += (size_t)count_types(v4d_op_at(index));
    }
    kernels = calloc(total, sizeof *kernels);
    for (int index = 0; kernels && v4d_op_at(index); index++) {
        const v4d_op *op = v4d_op_at(index);
        const bool takes_floats = op->family->arguments[op->onnx.inputs[0]].dtypes == V4D_ANY_FLOAT;
        for (int type = 0; type < count_types(op); type++) {
            kernels[kernel_count++] =
                (typed_kernel){callbacks, op, takes_floats ? floats[type] : integers[type % 2]};
        }
    }
}

/// ONNX Runtime unloads the library with the last session that uses it.
__attribute__((destructor)) static void free_memory(void) {
    v4d_free_idle_memory();
    free(kernels);
}

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED V4D_API
#endif

// NOLINTNEXTLINE(misc-use-internal-linkage)
EXPORTED OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    const OrtApi *api = base->GetApi(V4D_ORT_VERSION);
    if (!api) {
        return base->GetApi(1)->CreateStatus(ORT_FAIL,
                                             "vis4d-ops needs ONNX Runtime 1.17 or later");
    }
    if (!kernels) {
        return api->CreateStatus(ORT_FAIL, "vis4d-ops ran out of memory as it was loaded");
    }
    // The domain's few hundred bytes are never freed, because nothing tells us when the last
    // session with these options has ended.
    OrtCustomOpDomain *domain = NULL;
    OrtStatus *error = api->CreateCustomOpDomain("vis4d", &domain);
    for (int index = 0; index < kernel_count && !error; index++) {
        error = api->CustomOpDomain_Add(domain, &kernels[index].callbacks);
    }
    return error ? error : api->AddCustomOpDomain(options, domain);
}
