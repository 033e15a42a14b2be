// Every source file in a folder named cpu is compiled once for each instruction set that
// instruction_sets.json lists, with V4D_ISA set to the set's name. Whatever is visible outside such
// a file carries that name.
#pragma once

#include "runtime/call.h"

#define V4D_PASTE(name, isa) v4d_##name##_##isa
#define V4D_FOR_ISA(name, isa) V4D_PASTE(name, isa)

/// V4D_CPU(sort) is v4d_sort_avx2 in the AVX2 build.
#define V4D_CPU(name) V4D_FOR_ISA(name, V4D_ISA)

enum { V4D_MAX_INSTRUCTION_SETS = 3 };

/// The names of all builds of a function, narrowest first.
#ifdef V4D_ONLY_ISA
#define V4D_EACH_ISA(name)                                                                         \
    V4D_FOR_ISA(name, V4D_ONLY_ISA), V4D_FOR_ISA(name, V4D_ONLY_ISA),                              \
        V4D_FOR_ISA(name, V4D_ONLY_ISA)
#elif defined(__x86_64__)
#define V4D_EACH_ISA(name) v4d_##name##_baseline, v4d_##name##_avx2, v4d_##name##_avx512
#elif defined(__aarch64__)
#define V4D_EACH_ISA(name) v4d_##name##_neon
#else
#define V4D_EACH_ISA(name) v4d_##name##_baseline
#endif

/// The place in V4D_EACH_ISA of the build to use. If VIS4D_OPS_ISA names one that can't run here,
/// the call fails.
int v4d_instruction_set(v4d_call *call);
