// Every file in this folder is compiled once per instruction set, with V4D_ISA set to its name.
// Whatever is visible across files carries that name.
#ifndef V4D_CPU_NAMES_H
#define V4D_CPU_NAMES_H

#define V4D_PASTE(name, isa) v4d_##name##_##isa
#define V4D_EXPAND_AND_PASTE(name, isa) V4D_PASTE(name, isa)

/// V4D_CPU(nms) is v4d_nms_avx2 in the AVX2 build.
#define V4D_CPU(name) V4D_EXPAND_AND_PASTE(name, V4D_ISA)

#endif
