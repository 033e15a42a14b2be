// Picks one build of the kernels. cpu/instruction_sets.json lists the builds and their flags.
#include "core/kernels.h"
#include "core/threads.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#endif

typedef struct instruction_set {
    const char *name;
    const char *names_up_to_here;
    const v4d_kernels *kernels;
} instruction_set;

// Narrowest first. A machine that runs one runs those before it.
#ifdef __x86_64__
extern const v4d_kernels v4d_kernels_baseline, v4d_kernels_avx2, v4d_kernels_avx512;
static const instruction_set sets[] = {
    {"baseline", "baseline", &v4d_kernels_baseline},
    {"avx2", "baseline avx2", &v4d_kernels_avx2},
    {"avx512", "baseline avx2 avx512", &v4d_kernels_avx512},
};

static bool has_all(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

/// Not __builtin_cpu_supports, which needs a runtime library that Windows toolchains lack.
__attribute__((target("xsave"))) static int count_runnable(void) {
    unsigned unused = 0, basic = 0, extended = 0;
    if (!__get_cpuid(1, &unused, &unused, &basic, &unused) ||
        !__get_cpuid_count(7, 0, &unused, &extended, &unused, &unused) ||
        !has_all(basic, bit_OSXSAVE | bit_FMA | bit_F16C) || !has_all(extended, bit_AVX2)) {
        return 1;
    }
    // The system must save the registers, too.
    const unsigned saved = (unsigned)_xgetbv(0), ymm = 0x06, zmm = 0xe0;
    if (!has_all(saved, ymm)) {
        return 1;
    }
    bool avx512 = has_all(saved, zmm) &&
                  has_all(extended, bit_AVX512F | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL);
#ifdef V4D_EMULATE_AVX512
    avx512 = true;
#endif
    return avx512 ? 3 : 2;
}
#else
#ifdef __aarch64__
extern const v4d_kernels v4d_kernels_neon;
static const instruction_set sets[] = {{"neon", "neon", &v4d_kernels_neon}};
#else
extern const v4d_kernels v4d_kernels_baseline;
static const instruction_set sets[] = {{"baseline", "baseline", &v4d_kernels_baseline}};
#endif

static int count_runnable(void) {
    return 1;
}
#endif

static const instruction_set *widest_runnable(void) {
    return &sets[count_runnable() - 1];
}

static const instruction_set *choose(v4d_call *call) {
    const char *wanted = getenv("VIS4D_OPS_ISA");
    if (!wanted || !*wanted) {
        return widest_runnable();
    }
    for (const instruction_set *set = sets; set <= widest_runnable(); set++) {
        if (strcmp(set->name, wanted) == 0) {
            return set;
        }
    }
    v4d_fail(call, V4D_UNSUPPORTED,
             "VIS4D_OPS_ISA must be unset or one that runs here (%s), got '%s'",
             widest_runnable()->names_up_to_here, wanted);
    return NULL;
}

static const instruction_set *chosen(v4d_call *call) {
    static _Atomic(const instruction_set *) choice;
    const instruction_set *set = atomic_load_explicit(&choice, memory_order_relaxed);
    if (!set) {
        set = choose(call);
        atomic_store_explicit(&choice, set, memory_order_relaxed);
    }
    return set;
}

static const v4d_kernels *cuda_kernels(v4d_call *call, const v4d_cuda_host *cuda) {
    if (!cuda->kernels) {
        v4d_fail(call, V4D_INVALID_ARGUMENT, "cuda must have kernels from v4d_cuda_open, got NULL");
    } else if (strcmp(cuda->kernels->version, V4D_VERSION) != 0) {
        v4d_fail(call, V4D_UNSUPPORTED,
                 "the CUDA kernels must be of vis4d-ops " V4D_VERSION ", got %s",
                 cuda->kernels->version);
    } else if (!cuda->allocate != !cuda->release) {
        v4d_fail(call, V4D_INVALID_ARGUMENT,
                 "cuda must set both allocate and release or neither, got one of them");
    }
    return v4d_failed(call) ? NULL : &cuda->kernels->table;
}

const v4d_kernels *v4d_select_kernels(v4d_call *call) {
    if (call->host.cuda) {
        return cuda_kernels(call, call->host.cuda);
    }
    const instruction_set *set = v4d_failed(call) ? NULL : chosen(call);
    return set ? set->kernels : NULL;
}

v4d_status v4d_get_info(v4d_info *info) {
    v4d_call call = v4d_begin("info", NULL);
    const instruction_set *set = chosen(&call);
    if (!info) {
        v4d_fail(&call, V4D_INVALID_ARGUMENT, "info must point to a v4d_info, got NULL");
    } else if (set) {
        *info = (v4d_info){
            .version = V4D_VERSION,
            .instruction_set = set->name,
            .instruction_sets = widest_runnable()->names_up_to_here,
            .openmp = v4d_has_openmp(),
        };
    }
    return v4d_end(&call);
}
