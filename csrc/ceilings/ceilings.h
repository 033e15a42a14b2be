// The loops with which the benchmark measures the machine's ceilings, that is, its peak rates.
#pragma once

#include "runtime/instruction_set.h"

/// Runs one task of v4d_run_ceiling.
typedef void v4d_ceiling_loop(v4d_ceiling ceiling, int64_t amount, char *memory);

v4d_ceiling_loop V4D_EACH_ISA(ceiling);
