// The three passes over pairs of boxes, among which the kernel chooses.
#pragma once

#include "ops/overlap/overlap.h"

void V4D_CPU(pairwise_forward)(v4d_call *call, const v4d_overlap_problem *problem);
void V4D_CPU(pairwise_backward)(v4d_call *call, const v4d_overlap_problem *problem);
void V4D_CPU(aligned)(v4d_call *call, const v4d_overlap_problem *problem);
