// Rotated RoIAlign with sums in double precision.

#include "ops/roi_align/cpu/tasks.h"

void V4D_CPU(roi_align_double)(v4d_call *call, const void *argument) {
    run_tasks(call, argument);
}
