// Rotated RoIAlign with sums in single precision.
#define V4D_SINGLE_PRECISION

#include "ops/roi_align/cpu/tasks.h"

void V4D_CPU(roi_align)(v4d_call *call, const void *argument) {
    const v4d_roi_align_problem *problem = argument;
    if (problem->needs_double) {
        V4D_CPU(roi_align_double)(call, problem);
    } else {
        run_tasks(call, problem);
    }
}
