// The life of a request. The caller starts it, sets its values, and then checks or runs it.
#pragma once

#include "runtime/request.h"

/// Starts a request, with the operator's presets and the host's defaults filled in.
V4D_API void v4d_start(v4d_request *request, const v4d_op *op, const v4d_host *host);

/// Checks the arguments, runs the operator and ends the request.
V4D_API v4d_status v4d_run(v4d_request *request);

/// Only checks them, and ends the request. Tensors may be on any device, and need no data. Among
/// those that have an address, an output that overlaps another tensor is refused.
V4D_API v4d_status v4d_check(v4d_request *request);
