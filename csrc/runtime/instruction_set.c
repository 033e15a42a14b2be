// Picks one build of the kernels, and reports on it.
#include "runtime/instruction_set.h"

#include "runtime/threads.h"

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
} instruction_set;

// In the order of V4D_EACH_ISA. A machine that runs one runs those before it.
#ifdef __x86_64__
static const instruction_set sets[] = {
    {"baseline", "baseline"},
    {"avx2", "baseline avx2"},
    {"avx512", "baseline avx2 avx512"},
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
static const instruction_set sets[] = {{"neon", "neon"}};
#else
static const instruction_set sets[] = {{"baseline", "baseline"}};
#endif

static int count_runnable(void) {
    return 1;
}
#endif

static const instruction_set *widest_runnable(void) {
    return &sets[count_runnable() - 1];
}

static const instruction_set *choose(v4d_call *call) {
#ifdef __wasm__
    const char *wanted = NULL; // A browser has no environment.
#else
    const char *wanted = getenv("VIS4D_OPS_ISA");
#endif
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

int v4d_instruction_set(v4d_call *call) {
    const instruction_set *set = chosen(call);
    return set ? (int)(set - sets) : 0;
}

v4d_status v4d_get_info(v4d_info *info) {
    v4d_call call = {.name = "info"};
    const instruction_set *set = chosen(&call);
    if (!info) {
        V4D_REFUSE(&call, "info must point to a v4d_info, got NULL");
    } else if (set) {
        *info = (v4d_info){
            .version = V4D_VERSION,
            .instruction_set = set->name,
            .instruction_sets = widest_runnable()->names_up_to_here,
            .openmp = v4d_has_openmp(),
        };
    }
    return call.status;
}
