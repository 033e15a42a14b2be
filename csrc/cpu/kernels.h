// The kernels of one instruction set.
#ifndef V4D_CPU_KERNELS_H
#define V4D_CPU_KERNELS_H

#include "core/kernels.h"
#include "cpu/names.h"

void V4D_CPU(box_iou)(v4d_call *call, const v4d_iou_problem *problem);
void V4D_CPU(nms)(v4d_call *call, const v4d_nms_problem *problem);
v4d_attention_kernel V4D_CPU(attention_forward_single), V4D_CPU(attention_forward_double);
v4d_attention_kernel V4D_CPU(attention_backward_single), V4D_CPU(attention_backward_double);
v4d_conv_kernel V4D_CPU(conv_forward_single), V4D_CPU(conv_forward_double);
v4d_conv_kernel V4D_CPU(conv_backward_single), V4D_CPU(conv_backward_double);

#endif
