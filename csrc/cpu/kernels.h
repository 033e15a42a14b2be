// The kernels of one instruction set.
#ifndef V4D_CPU_KERNELS_H
#define V4D_CPU_KERNELS_H

#include "core/kernels.h"
#include "cpu/names.h"

v4d_overlap_kernel V4D_CPU(pairwise_forward), V4D_CPU(pairwise_backward);
v4d_overlap_kernel V4D_CPU(aligned_forward), V4D_CPU(aligned_backward);
void V4D_CPU(corners)(v4d_call *call, const v4d_corner_problem *problem);
void V4D_CPU(join)(v4d_call *call, const v4d_join_problem *problem);
void V4D_CPU(nms)(v4d_call *call, const v4d_nms_problem *problem);
v4d_attention_kernel V4D_CPU(attention_forward_single), V4D_CPU(attention_forward_double);
v4d_attention_kernel V4D_CPU(attention_backward_single), V4D_CPU(attention_backward_double);
v4d_conv_kernel V4D_CPU(conv_forward_single), V4D_CPU(conv_forward_double);
v4d_conv_kernel V4D_CPU(conv_backward_single), V4D_CPU(conv_backward_double);
void V4D_CPU(ceiling)(v4d_ceiling ceiling, int64_t amount, char *memory);

#endif
