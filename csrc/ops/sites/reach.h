// The output sites of a strided layer.
#pragma once

#include "ops/sites/sites.h"

/// Reserves the call's output, and writes every site that some input reaches, in ascending order.
void v4d_find_output_sites(v4d_call *call, const v4d_sites_problem *problem);
