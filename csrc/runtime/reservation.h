// For the functions of the C API whose outputs' sizes depend on the data.
#pragma once

#include "runtime/request.h"

/// Runs a request whose outputs all come from one call of `reserve`.
v4d_status v4d_run_reserving(v4d_request *request, v4d_reserve_rows *reserve, void *context);
