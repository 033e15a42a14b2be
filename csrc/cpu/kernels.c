#include "cpu/kernels.h"

// NOLINTNEXTLINE(misc-use-internal-linkage): core/instruction_set.c declares one for each build.
const v4d_kernels V4D_CPU(kernels) = {
    .overlap_forward = {V4D_CPU(pairwise_forward), V4D_CPU(aligned_forward)},
    .overlap_backward = {V4D_CPU(pairwise_backward), V4D_CPU(aligned_backward)},
    .corners = V4D_CPU(corners),
    .join = V4D_CPU(join),
    .nms = V4D_CPU(nms),
    .attention_forward = {V4D_CPU(attention_forward_single), V4D_CPU(attention_forward_double)},
    .attention_backward = {V4D_CPU(attention_backward_single), V4D_CPU(attention_backward_double)},
    .conv_forward = {V4D_CPU(conv_forward_single), V4D_CPU(conv_forward_double)},
    .conv_backward = {V4D_CPU(conv_backward_single), V4D_CPU(conv_backward_double)},
    .ceiling = V4D_CPU(ceiling),
};
