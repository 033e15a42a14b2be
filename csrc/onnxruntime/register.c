// The library's entry point, which ONNX Runtime looks up by name.
#include "onnxruntime/kernel.h"
#include "onnxruntime/operators.h"

#ifdef _WIN32
#define EXPORTED __declspec(dllexport)
#else
#define EXPORTED V4D_API
#endif

enum { MAX_KERNELS = 32 };

static typed_kernel kernels[MAX_KERNELS];
static int kernel_count;

static void list(const node_kind *kinds, const onnx_type *types, int type_count) {
    for (const node_kind *kind = kinds; kind->name; kind++) {
        for (int type = 0; type < type_count && kernel_count < MAX_KERNELS; type++) {
            kernels[kernel_count++] = v4d_ort_kernel(kind, types[type]);
        }
    }
}

__attribute__((constructor)) static void list_kernels(void) {
    // A box operator's result is never of 16 bits.
    const onnx_type types[] = {ONNX_FLOAT32, ONNX_FLOAT64, ONNX_FLOAT16, ONNX_BFLOAT16};
    list(v4d_box_nodes, types, 2);
    list(v4d_sampling_nodes, types, 4);
}

/// ONNX Runtime unloads the library with the last session that uses it.
__attribute__((destructor)) static void free_scratch(void) {
    v4d_free_idle_memory();
}

// NOLINTNEXTLINE(misc-use-internal-linkage)
EXPORTED OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *base) {
    const OrtApi *api = base->GetApi(V4D_ORT_VERSION);
    if (!api) {
        return base->GetApi(1)->CreateStatus(ORT_FAIL,
                                             "vis4d-ops needs ONNX Runtime 1.17 or later");
    }
    // Its few hundred bytes stay: nothing tells when the last session with these options has ended.
    OrtCustomOpDomain *domain = NULL;
    OrtStatus *error = api->CreateCustomOpDomain("vis4d", &domain);
    for (int index = 0; index < kernel_count && !error; index++) {
        error = api->CustomOpDomain_Add(domain, &kernels[index].callbacks);
    }
    return error ? error : api->AddCustomOpDomain(options, domain);
}
